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

/* A zstd call that fails discards its output, so each call gets only one block. */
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

static int byte_reader_error(const struct byte_reader *reader, int code, struct error *err)
{
	return error_set(err, code, REASON_FAILED, "cannot read %s: %s%s", reader->name,
			 strerror(-code),
			 code == -EISDIR ? "; name a file, or if `perf record` made it, try `perf "
					   "inject -i FOLDER | dsctl decode`"
					 : "");
}

/* Appends what the descriptor has: 1, or 0 at its end. */
static int byte_reader_read(struct byte_reader *reader, struct buf *out, struct error *err)
{
	char *to = buf_reserve(out, READ_SIZE);
	ssize_t n;

	if (!to)
		return error_oom(err);
	if (reader->waiter.until_readable && !reader->total) {
		int r = reader->waiter.until_readable(reader->fd, reader->waiter.context, err);

		if (r < 0)
			return r;
	}
	while ((n = read(reader->fd, to, READ_SIZE)) < 0) {
		if (errno == EAGAIN)
			poll(&(struct pollfd){ .fd = reader->fd, .events = POLLIN }, 1, -1);
		else if (errno != EINTR)
			return byte_reader_error(reader, -errno, err);
	}
	out->len += (size_t)n;
	reader->taken += (uint64_t)n;
	return n > 0;
}

static int byte_reader_unpack(struct byte_reader *reader, struct error *err)
{
	const char *why = NULL;
	ssize_t n;

	if (reader->packed_at == reader->packed.len) {
		int r;

		reader->packed_at = reader->packed.len = 0;
		r = byte_reader_read(reader, &reader->packed, err);
		reader->cut = !r && reader->unpacker->wanted;
		if (r <= 0)
			return r;
	}
	n = unpacker_run(reader->unpacker, reader->packed.data + reader->packed_at,
			 reader->packed.len - reader->packed_at, &reader->window, &why);
	if (n == -ENOMEM)
		return error_oom(err);
	if (n < 0)
		return error_set(err, -EBADMSG, REASON_INVALID,
				 "cannot decompress %s: %s; check it with `zstd -t`", reader->name,
				 why);
	reader->packed_at += (size_t)n;
	return 1;
}

int byte_reader_fill(struct byte_reader *reader, size_t want, struct error *err)
{
	while (byte_reader_len(reader) < want && !reader->ended) {
		int r;

		if (reader->at)
			buf_consume(&reader->window, reader->at);
		reader->at = 0;
		r = reader->unpacker ? byte_reader_unpack(reader, err)
				     : byte_reader_read(reader, &reader->window, err);
		if (r < 0)
			return r;
		reader->ended = !r;
	}
	return byte_reader_len(reader) >= want;
}

static bool is_zstd(const char *data)
{
	uint32_t magic;

	memcpy(&magic, data, sizeof(magic));
	return magic == ZSTD_MAGICNUMBER ||
	       (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

int byte_reader_init(struct byte_reader *reader, int fd, const char *name,
		     struct byte_waiter waiter, struct error *err)
{
	const off_t base = lseek(fd, 0, SEEK_CUR);
	struct stat status;
	int r;

	*reader = (struct byte_reader){ .fd = fd, .name = name, .waiter = waiter };
	if (fstat(fd, &status) < 0)
		return byte_reader_error(reader, -errno, err);
	if (S_ISREG(status.st_mode) && base >= 0 && status.st_size > base) {
		reader->seekable = true;
		reader->base = (uint64_t)base;
		reader->total = (uint64_t)(status.st_size - base);
	}

	r = byte_reader_fill(reader, sizeof(uint32_t), err);
	if (r <= 0 || !is_zstd(byte_reader_data(reader)))
		return MIN(r, 0);

	reader->unpacker = unpacker_new();
	reader->packed = reader->window;
	reader->window = (struct buf){ 0 };
	reader->seekable = false;
	return reader->unpacker && buf_reserve(&reader->window, 1) ? 0 : error_oom(err);
}

void byte_reader_done(struct byte_reader *reader)
{
	closep(&reader->fd);
	buf_done(&reader->window);
	buf_done(&reader->packed);
	reader->unpacker = unpacker_free(reader->unpacker);
}

static uint64_t byte_reader_unpacked_max(const struct byte_reader *reader)
{
	return unpacked_max(reader->taken - (reader->packed.len - reader->packed_at));
}

int byte_reader_make_seekable(struct byte_reader *reader, struct error *err)
{
	const char *folder = secure_getenv("TMPDIR");
	CLEANUP(closep) int copy = -1;
	int r;

	if (reader->seekable)
		return 0;
	if (!folder || !*folder)
		folder = "/tmp";

	r = copy = file_open_temporary(folder);
	while (r >= 0 && byte_reader_len(reader)) {
		r = file_write_all(copy, byte_reader_data(reader), byte_reader_len(reader));
		if (r < 0)
			break;
		byte_reader_consume(reader, byte_reader_len(reader));
		if (reader->unpacker && reader->offset > byte_reader_unpacked_max(reader))
			return error_set(err, -EFBIG, REASON_QUOTA,
					 "%s unpacks to more than 16 GiB, or than 1,000 times its "
					 "size; run `zstd -d` on it first",
					 reader->name);
		r = byte_reader_fill(reader, 1, err);
		if (r < 0)
			return r;
	}
	if (r < 0)
		return error_set(err, r, REASON_FAILED,
				 "cannot copy %s to %s: %s; its index is at its end, so name the "
				 "plain file itself, or set TMPDIR",
				 reader->name, folder, strerror(-r));

	closep(&reader->fd);
	reader->fd = STEAL_FD(copy);
	reader->unpacker = unpacker_free(reader->unpacker);
	reader->seekable = true;
	reader->base = 0;
	reader->total = reader->offset;
	byte_reader_seek(reader, 0);
	return 0;
}

void byte_reader_seek(struct byte_reader *reader, uint64_t offset)
{
	reader->offset = reader->taken = MIN(offset, reader->total);
	reader->at = reader->window.len = 0;
	reader->ended = lseek(reader->fd, (off_t)(reader->base + reader->offset), SEEK_SET) < 0;
}

int byte_reader_read_at(const struct byte_reader *reader, uint64_t offset, void *data, size_t len,
			struct error *err)
{
	for (size_t done = 0; done < len;) {
		ssize_t n = pread(reader->fd, (char *)data + done, len - done,
				  (off_t)(reader->base + offset + done));

		if (n < 0 && errno != EINTR)
			return byte_reader_error(reader, -errno, err);
		if (!n)
			return error_set(err, -ENODATA, REASON_INVALID,
					 "%s shrank while it was read; read a copy", reader->name);
		done += (size_t)MAX(n, 0);
	}
	return 0;
}
