// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/stat.h>
#include <zstd.h>

#include "base/buf.h"
#include "ui/output.h"

#define ZSTD_LEVEL 1 /* a live stream must not wait for the compressor */
#define LINKS_MAX 40
#define FILE_MODE 0600 /* samples hold addresses and registers */

static int output_error(const struct output *output, int code, struct error *err)
{
	bool full = code == -ENOSPC || code == -EDQUOT || code == -EFBIG;

	return error_set(err, code, REASON_FAILED, "cannot write to %s: %s%s", output->name,
			 strerror(-code), full ? "; make room, or write elsewhere with -o" : "");
}

static size_t folder_length(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? (size_t)(slash + 1 - path) : 0;
}

/* Unlike realpath(), also follows a link to a file that is not there yet. */
static char *follow_links(const char *name)
{
	char *path = strdup(name), *next, target[4096];
	ssize_t len;

	for (int i = 0; i < LINKS_MAX; i++) {
		len = readlink(path, target, sizeof(target));
		if (len <= 0)
			break;
		next = strdup_printf("%.*s%.*s", *target == '/' ? 0 : (int)folder_length(path),
				     path, (int)len, target);
		free(path);
		path = next;
	}
	return path;
}

/* The path of @name in the folder of the file to replace. */
static char *output_sibling(const struct output *output, const char *name)
{
	return strdup_printf("%.*s%s", (int)folder_length(output->path), output->path, name);
}

static int output_open_temporary(struct output *output)
{
	CLEANUP(freep) char *folder = NULL, *temporary = NULL;
	int fd = -1;

	output->path = follow_links(output->name);
	folder = output_sibling(output, ".");
	temporary = output_sibling(output, ".dsctl-XXXXXX");
	if (!access("/proc/self/fd", X_OK))
		fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, FILE_MODE);
	output->unnamed = fd >= 0;
	if (fd < 0) {
		fd = mkostemp(temporary, O_CLOEXEC);
		if (fd < 0)
			return -errno;
		output->temporary = STEAL(temporary);
	}
	(void)fchmod(fd, FILE_MODE); /* some file systems have no modes */
	closep(&output->fd);
	output->fd = fd;
	return 0;
}

/* linkat() cannot replace a file, so an unnamed one first gets a temporary name. */
static int output_name_temporary(struct output *output, struct error *err)
{
	CLEANUP(freep) char *temporary = NULL;
	char self[32], name[64];

	if (!output->unnamed)
		return 0;
	snprintf(self, sizeof(self), "/proc/self/fd/%d", output->fd);
	snprintf(name, sizeof(name), ".dsctl-%d-%" PRIx64, getpid(), now_ns());
	temporary = output_sibling(output, name);
	if (linkat(AT_FDCWD, self, AT_FDCWD, temporary, AT_SYMLINK_FOLLOW) < 0)
		return output_error(output, -errno, err);
	output->temporary = STEAL(temporary);
	output->unnamed = false;
	return 0;
}

static int output_open_stdout(struct output *output)
{
	closep(&output->fd);
	output->is_stdout = true;
	output->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	return output->fd < 0 ? -errno : 0;
}

static int output_open_file(struct output *output)
{
	struct stat file, out;
	int r;

	output->fd = open(output->name, O_WRONLY | O_CLOEXEC | O_NOCTTY);
	if (output->fd < 0)
		return errno == ENOENT ? output_open_temporary(output) : -errno;
	if (fstat(output->fd, &file) < 0)
		return -errno;
	if (!fstat(STDOUT_FILENO, &out) && file.st_dev == out.st_dev && file.st_ino == out.st_ino)
		return output_open_stdout(output);
	if (!S_ISREG(file.st_mode))
		return 0;

	/* Its owner could read what is written to it, and only root can always replace it. */
	if (file.st_uid != geteuid() && geteuid())
		return -EEXIST;

	/* Our own file is written in place if it has no name, or if its folder is read-only. */
	r = file.st_nlink ? output_open_temporary(output) : -EACCES;
	output->overwrite = (r == -EACCES || r == -EROFS) && file.st_uid == geteuid();
	return output->overwrite ? 0 : r;
}

int output_new(struct output **ret, const char *path, struct error *err)
{
	CLEANUP(output_freep) struct output *output = calloc(1, sizeof(*output));
	bool named = path && !streq(path, "-");
	int r;

	output->fd = -1;
	output->name = named ? path : "stdout";
	r = named ? output_open_file(output) : output_open_stdout(output);
	if (r == -EEXIST)
		return error_set(err, r, REASON_EXISTS,
				 "cannot write to %s: it belongs to another user, who could read "
				 "the samples; remove it, or name another file",
				 path);
	if (r < 0)
		return output_error(output, r, err);

	if (named && streq(strrchr(path, '.') ?: "", ".zst")) {
		output->zstd = ZSTD_createCCtx();
		ZSTD_CCtx_setParameter(output->zstd, ZSTD_c_compressionLevel, ZSTD_LEVEL);
		ZSTD_CCtx_setParameter(output->zstd, ZSTD_c_checksumFlag, 1);
	}
	*ret = STEAL(output);
	return 0;
}

struct output *output_free(struct output *output)
{
	if (!output)
		return NULL;
	if (output->temporary)
		unlink(output->temporary);
	closep(&output->fd);
	ZSTD_freeCCtx(output->zstd);
	free(output->temporary);
	free(output->path);
	free(output);
	return NULL;
}

static int output_put(struct output *output, const char *data, size_t len, struct error *err)
{
	if (output->overwrite &&
	    (fchmod(output->fd, FILE_MODE) < 0 || ftruncate(output->fd, 0) < 0))
		return output_error(output, -errno, err);
	output->overwrite = false;

	while (len) {
		ssize_t n = write(output->fd, data, len);

		if (n >= 0) {
			data += n;
			len -= (size_t)n;
		} else if (errno == EAGAIN) { /* whoever shares stdout made it non-blocking */
			poll(&(struct pollfd){ .fd = output->fd, .events = POLLOUT }, 1, -1);
		} else if (errno != EINTR) {
			return output_error(output, errno == ECONNRESET ? -EPIPE : -errno, err);
		}
	}
	return 0;
}

static int output_compress(struct output *output, const void *data, size_t len,
			   ZSTD_EndDirective how, struct error *err)
{
	ZSTD_inBuffer in = { data, len, 0 };
	size_t pending;
	int r;

	do {
		ZSTD_outBuffer out = { output->packed, sizeof(output->packed), 0 };

		pending = ZSTD_compressStream2(output->zstd, &out, &in, how);
		if (ZSTD_isError(pending))
			return error_set(err, -EIO, REASON_FAILED, "cannot compress %s: %s",
					 output->name, ZSTD_getErrorName(pending));
		r = output_put(output, output->packed, out.pos, err);
	} while (r >= 0 && (how == ZSTD_e_continue ? in.pos < in.size : pending > 0));
	return r;
}

int output_write(struct output *output, const void *data, size_t len, struct error *err)
{
	return output->zstd ? output_compress(output, data, len, ZSTD_e_continue, err)
			    : output_put(output, data, len, err);
}

int output_flush(struct output *output, struct error *err)
{
	return output->zstd ? output_compress(output, NULL, 0, ZSTD_e_flush, err) : 0;
}

static int output_rename(struct output *output, struct error *err)
{
	if (output->temporary && rename(output->temporary, output->path) < 0)
		return output_error(output, -errno, err);
	free(STEAL(output->temporary));
	output->committed = true;
	return 0;
}

int output_commit(struct output *output, struct error *err)
{
	int r;

	if (output->committed)
		return 0;
	r = output_flush(output, err) ?: output_name_temporary(output, err);
	return r < 0 ? r : output_rename(output, err);
}

int output_finish(struct output *output, struct error *err)
{
	int r = output->zstd ? output_compress(output, NULL, 0, ZSTD_e_end, err)
			     : output_put(output, NULL, 0, err);

	if (r >= 0)
		r = output_name_temporary(output, err);
	if (r < 0)
		return r;
	if (close(STEAL_FD(output->fd)) < 0)
		return output_error(output, -errno, err);
	return output_rename(output, err);
}
