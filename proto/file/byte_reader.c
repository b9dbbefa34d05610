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

static int byte_reader_error(const struct byte_reader *in, int code, struct error *err)
{
	return error_set(err, code, REASON_FAILED, "cannot read %s: %s%s", in->name,
			 strerror(-code),
			 code == -EISDIR ? "; name a file, or if `perf record` made it, try `perf "
					   "inject -i FOLDER | dsctl decode`"
					 : "");
}

/* Appends what the descriptor has: 1, or 0 at its end. */
static int byte_reader_read(struct byte_reader *in, struct buf *out, struct error *err)
{
	char *to = buf_reserve(out, READ_SIZE);
	ssize_t n;

	if (!to)
		return error_oom(err);
	if (in->waiter.until_readable && !in->total) {
		int r = in->waiter.until_readable(in->fd, in->waiter.context, err);

		if (r < 0)
			return r;
	}
	while ((n = read(in->fd, to, READ_SIZE)) < 0) {
		if (errno == EAGAIN)
			poll(&(struct pollfd){ .fd = in->fd, .events = POLLIN }, 1, -1);
		else if (errno != EINTR)
			return byte_reader_error(in, -errno, err);
	}
	out->len += (size_t)n;
	in->taken += (uint64_t)n;
	return n > 0;
}

static int byte_reader_unpack(struct byte_reader *in, struct error *err)
{
	const char *why = NULL;
	ssize_t n;

	if (in->packed_at == in->packed.len) {
		int r;

		in->packed_at = in->packed.len = 0;
		r = byte_reader_read(in, &in->packed, err);
		in->cut = !r && in->unpacker->wanted;
		if (r <= 0)
			return r;
	}
	n = unpacker_run(in->unpacker, in->packed.data + in->packed_at,
			 in->packed.len - in->packed_at, &in->window, &why);
	if (n == -ENOMEM)
		return error_oom(err);
	if (n < 0)
		return error_set(err, -EBADMSG, REASON_INVALID,
				 "cannot decompress %s: %s; check it with `zstd -t`", in->name,
				 why);
	in->packed_at += (size_t)n;
	return 1;
}

int byte_reader_fill(struct byte_reader *in, size_t want, struct error *err)
{
	while (byte_reader_len(in) < want && !in->ended) {
		int r;

		if (in->at)
			buf_consume(&in->window, in->at);
		in->at = 0;
		r = in->unpacker ? byte_reader_unpack(in, err)
				 : byte_reader_read(in, &in->window, err);
		if (r < 0)
			return r;
		in->ended = !r;
	}
	return byte_reader_len(in) >= want;
}

static bool is_zstd(const char *data)
{
	uint32_t magic;

	memcpy(&magic, data, sizeof(magic));
	return magic == ZSTD_MAGICNUMBER ||
	       (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

int byte_reader_init(struct byte_reader *in, int fd, const char *name, struct byte_waiter waiter,
		     struct error *err)
{
	const off_t base = lseek(fd, 0, SEEK_CUR);
	struct stat status;
	int r;

	*in = (struct byte_reader){ .fd = fd, .name = name, .waiter = waiter };
	if (fstat(fd, &status) < 0)
		return byte_reader_error(in, -errno, err);
	if (S_ISREG(status.st_mode) && base >= 0 && status.st_size > base) {
		in->seekable = true;
		in->base = (uint64_t)base;
		in->total = (uint64_t)(status.st_size - base);
	}

	r = byte_reader_fill(in, sizeof(uint32_t), err);
	if (r <= 0 || !is_zstd(byte_reader_data(in)))
		return MIN(r, 0);

	in->unpacker = unpacker_new();
	in->packed = in->window;
	in->window = (struct buf){ 0 };
	in->seekable = false;
	return in->unpacker && buf_reserve(&in->window, 1) ? 0 : error_oom(err);
}

void byte_reader_done(struct byte_reader *in)
{
	closep(&in->fd);
	buf_done(&in->window);
	buf_done(&in->packed);
	in->unpacker = unpacker_free(in->unpacker);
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

static uint64_t byte_reader_unpacked_max(const struct byte_reader *in)
{
	return unpacked_max(in->taken - (in->packed.len - in->packed_at));
}

int byte_reader_make_seekable(struct byte_reader *in, struct error *err)
{
	const char *folder = secure_getenv("TMPDIR");
	CLEANUP(closep) int copy = -1;
	int r;

	if (in->seekable)
		return 0;
	if (!folder || !*folder)
		folder = "/tmp";

	r = copy = open_unnamed(folder);
	while (r >= 0 && byte_reader_len(in)) {
		r = file_write_all(copy, byte_reader_data(in), byte_reader_len(in));
		if (r < 0)
			break;
		byte_reader_consume(in, byte_reader_len(in));
		if (in->unpacker && in->offset > byte_reader_unpacked_max(in))
			return error_set(err, -EFBIG, REASON_QUOTA,
					 "%s unpacks to more than 16 GiB, or than 1,000 times its "
					 "size; run `zstd -d` on it first",
					 in->name);
		r = byte_reader_fill(in, 1, err);
		if (r < 0)
			return r;
	}
	if (r < 0)
		return error_set(err, r, REASON_FAILED,
				 "cannot copy %s to %s: %s; its index is at its end, so name the "
				 "plain file itself, or set TMPDIR",
				 in->name, folder, strerror(-r));

	closep(&in->fd);
	in->fd = STEAL_FD(copy);
	in->unpacker = unpacker_free(in->unpacker);
	in->seekable = true;
	in->base = 0;
	in->total = in->offset;
	byte_reader_seek(in, 0);
	return 0;
}

void byte_reader_seek(struct byte_reader *in, uint64_t offset)
{
	in->offset = in->taken = MIN(offset, in->total);
	in->at = in->window.len = 0;
	in->ended = lseek(in->fd, (off_t)(in->base + in->offset), SEEK_SET) < 0;
}

int byte_reader_read_at(const struct byte_reader *in, uint64_t offset, void *data, size_t len,
			struct error *err)
{
	for (size_t done = 0; done < len;) {
		ssize_t n = pread(in->fd, (char *)data + done, len - done,
				  (off_t)(in->base + offset + done));

		if (n < 0 && errno != EINTR)
			return byte_reader_error(in, -errno, err);
		if (!n)
			return error_set(err, -ENODATA, REASON_INVALID,
					 "%s shrank while it was read; read a copy", in->name);
		done += (size_t)MAX(n, 0);
	}
	return 0;
}
