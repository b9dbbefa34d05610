// SPDX-License-Identifier: MIT
#include "file/byte_reader.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/file.h"

#define READ_SIZE (128 * KIB)

struct unpacker {
	ZSTD_DCtx *zstd;
	size_t wanted; /* bytes to the end of the next block; 0 between frames */
};

struct unpacker *unpacker_new(void)
{
	struct unpacker *unpacker = calloc(1, sizeof(*unpacker));

	if (!unpacker)
		return NULL;
	unpacker->zstd = ZSTD_createDCtx();
	if (!unpacker->zstd)
		return unpacker_free(unpacker);
	ZSTD_DCtx_setParameter(unpacker->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_LOG);
	return unpacker;
}

struct unpacker *unpacker_free(struct unpacker *unpacker)
{
	if (unpacker)
		ZSTD_freeDCtx(unpacker->zstd);
	free(unpacker);
	return NULL;
}

/* A call that fails discards what it had unpacked, so each is given one block only. */
ssize_t unpacker_run(struct unpacker *unpacker, const void *data, size_t len, struct buf *out,
		     const char **ret_why)
{
	ZSTD_inBuffer from = { data, MIN(len, MAX(unpacker->wanted, 1)), 0 };
	ZSTD_outBuffer to = { buf_reserve(out, ZSTD_BLOCKSIZE_MAX), ZSTD_BLOCKSIZE_MAX, 0 };
	size_t wanted;

	if (!to.dst)
		return -ENOMEM;
	if (!len)
		return 0;
	wanted = ZSTD_decompressStream(unpacker->zstd, &to, &from);
	if (ZSTD_isError(wanted)) {
		*ret_why = ZSTD_getErrorCode(wanted) == ZSTD_error_frameParameter_windowTooLarge
				   ? "it needs a window of more than 128 MiB"
				   : ZSTD_getErrorName(wanted);
		return -EBADMSG;
	}
	unpacker->wanted = wanted;
	out->len += to.pos;
	return (ssize_t)from.pos;
}

static int feed_error(const struct feed *feed, int code, struct error *err)
{
	return error_set(err, code, REASON_FAILED, "cannot read %s: %s%s", feed->name,
			 strerror(-code),
			 code == -EISDIR ? "; name a file, or if `perf record` made it, try `perf "
					   "inject -i FOLDER | dsctl decode`"
					 : "");
}

/* Appends what the descriptor has: 1, or 0 at its end. */
static int feed_read(struct feed *feed, struct buf *out, struct error *err)
{
	char *to = buf_reserve(out, READ_SIZE);
	ssize_t n;

	if (!to)
		return error_oom(err);
	if (feed->waiter.until_readable && !feed->total) {
		int r = feed->waiter.until_readable(feed->fd, feed->waiter.context, err);

		if (r < 0)
			return r;
	}
	while ((n = read(feed->fd, to, READ_SIZE)) < 0) {
		if (errno == EAGAIN)
			poll(&(struct pollfd){ .fd = feed->fd, .events = POLLIN }, 1, -1);
		else if (errno != EINTR)
			return feed_error(feed, -errno, err);
	}
	out->len += (size_t)n;
	feed->taken += (uint64_t)n;
	return n > 0;
}

static int feed_unpack(struct feed *feed, struct error *err)
{
	const char *why = NULL;
	ssize_t n;

	if (feed->packed_at == feed->packed.len) {
		int r;

		feed->packed_at = feed->packed.len = 0;
		r = feed_read(feed, &feed->packed, err);
		feed->cut = !r && feed->unpacker->wanted;
		if (r <= 0)
			return r;
	}
	n = unpacker_run(feed->unpacker, feed->packed.data + feed->packed_at,
			 feed->packed.len - feed->packed_at, &feed->window, &why);
	if (n == -ENOMEM)
		return error_oom(err);
	if (n < 0)
		return error_set(err, -EBADMSG, REASON_INVALID,
				 "cannot decompress %s: %s; check it with `zstd -t`", feed->name,
				 why);
	feed->packed_at += (size_t)n;
	return 1;
}

int feed_fill(struct feed *feed, size_t want, struct error *err)
{
	while (feed_len(feed) < want && !feed->ended) {
		int r;

		if (feed->at)
			buf_consume(&feed->window, feed->at);
		feed->at = 0;
		r = feed->unpacker ? feed_unpack(feed, err) : feed_read(feed, &feed->window, err);
		if (r < 0)
			return r;
		feed->ended = !r;
	}
	return feed_len(feed) >= want;
}

static bool is_zstd(const char *data)
{
	uint32_t magic;

	memcpy(&magic, data, sizeof(magic));
	return magic == ZSTD_MAGICNUMBER ||
	       (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

int feed_init(struct feed *feed, int fd, const char *name, struct error *err)
{
	const off_t base = lseek(fd, 0, SEEK_CUR);
	struct stat status;
	int r;

	*feed = (struct feed){ .fd = fd, .name = name };
	if (fstat(fd, &status) < 0)
		return feed_error(feed, -errno, err);
	if (S_ISREG(status.st_mode) && base >= 0 && status.st_size > base) {
		feed->seekable = true;
		feed->base = (uint64_t)base;
		feed->total = (uint64_t)(status.st_size - base);
	}

	r = feed_fill(feed, sizeof(uint32_t), err);
	if (r <= 0 || !is_zstd(feed_data(feed)))
		return MIN(r, 0);

	feed->unpacker = unpacker_new();
	feed->packed = feed->window;
	feed->window = (struct buf){ 0 };
	feed->seekable = false;
	return feed->unpacker && buf_reserve(&feed->window, 1) ? 0 : error_oom(err);
}

void feed_done(struct feed *feed)
{
	closep(&feed->fd);
	buf_done(&feed->window);
	buf_done(&feed->packed);
	feed->unpacker = unpacker_free(feed->unpacker);
}

static int open_unnamed(const char *folder)
{
	CLEANUP(freep) char *path = NULL;
	int fd;

	if (asprintf(&path, "%s/dsd-XXXXXX", folder) < 0) {
		path = NULL;
		return -ENOMEM;
	}
	fd = mkostemp(path, O_CLOEXEC);
	if (fd < 0)
		return -errno;
	unlink(path);
	return fd;
}

static uint64_t feed_unpacked_max(const struct feed *feed)
{
	return unpacked_max(feed->taken - (feed->packed.len - feed->packed_at));
}

int feed_make_seekable(struct feed *feed, struct error *err)
{
	const char *folder = secure_getenv("TMPDIR");
	CLEANUP(closep) int copy = -1;
	int r;

	if (feed->seekable)
		return 0;
	if (!folder || !*folder)
		folder = "/tmp";

	r = copy = open_unnamed(folder);
	while (r >= 0 && feed_len(feed)) {
		r = file_write_all(copy, feed_data(feed), feed_len(feed));
		if (r < 0)
			break;
		feed_consume(feed, feed_len(feed));
		if (feed->unpacker && feed->offset > feed_unpacked_max(feed))
			return error_set(err, -EFBIG, REASON_QUOTA,
					 "%s unpacks to more than 16 GiB, or than 1,000 times its "
					 "size; run `zstd -d` on it first",
					 feed->name);
		r = feed_fill(feed, 1, err);
		if (r < 0)
			return r;
	}
	if (r < 0)
		return error_set(err, r, REASON_FAILED,
				 "cannot copy %s to %s: %s; its index is at its end, so name the "
				 "plain file itself, or set TMPDIR",
				 feed->name, folder, strerror(-r));

	closep(&feed->fd);
	feed->fd = STEAL_FD(copy);
	feed->unpacker = unpacker_free(feed->unpacker);
	feed->seekable = true;
	feed->base = 0;
	feed->total = feed->offset;
	feed_seek(feed, 0);
	return 0;
}

void feed_seek(struct feed *feed, uint64_t offset)
{
	feed->offset = feed->taken = MIN(offset, feed->total);
	feed->at = feed->window.len = 0;
	feed->ended = lseek(feed->fd, (off_t)(feed->base + feed->offset), SEEK_SET) < 0;
}

int feed_read_at(const struct feed *feed, uint64_t offset, void *data, size_t len,
		 struct error *err)
{
	for (size_t done = 0; done < len;) {
		ssize_t n = pread(feed->fd, (char *)data + done, len - done,
				  (off_t)(feed->base + offset + done));

		if (n < 0 && errno != EINTR)
			return feed_error(feed, -errno, err);
		if (!n)
			return error_set(err, -ENODATA, REASON_INVALID,
					 "%s shrank while it was read; read a copy", feed->name);
		done += (size_t)MAX(n, 0);
	}
	return 0;
}
