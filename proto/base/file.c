/* SPDX-License-Identifier: MIT */
#include "base/file.h"

#include <fcntl.h>
#include <sys/syscall.h>

int file_read(int dir, const char *path, size_t max, struct buf *out)
{
	CLEANUP(closep) int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	if (fd < 0)
		return -errno;

	for (out->len = 0; out->len <= max;) {
		char *to = buf_reserve(out, 4096);
		ssize_t n;

		if (!to)
			return -ENOMEM;
		n = read(fd, to, out->size - out->len - 1);
		if (n == 0)
			return 0;
		if (n < 0 && errno != EINTR)
			return -errno;
		out->len += (size_t)MAX(n, 0);
	}
	return -EFBIG;
}

int file_write_all(int fd, const void *data, size_t len)
{
	for (const char *p = data; len;) {
		ssize_t n = write(fd, p, len);

		if (n < 0 && errno != EINTR)
			return -errno;
		p += MAX(n, 0);
		len -= (size_t)MAX(n, 0);
	}
	return 0;
}

int file_open_temporary(const char *folder)
{
	CLEANUP(freep) char *path = strdup_printf("%s/dsd-XXXXXX", folder);
	const int fd = mkostemp(path, O_CLOEXEC);

	if (fd < 0)
		return -errno;
	unlink(path);
	return fd;
}

int file_open_pidfd(pid_t pid)
{
	return (int)syscall(SYS_pidfd_open, pid, 0);
}
