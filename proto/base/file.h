/* SPDX-License-Identifier: MIT */
#pragma once

#include "base/buf.h"

/* Replaces @out by the file's content; -EFBIG past @max bytes. @dir may be AT_FDCWD. */
int file_read(int dir, const char *path, size_t max, struct buf *out);
/* Writes all of @data to a blocking descriptor. */
int file_write_all(int fd, const void *data, size_t len);
/* Opens a new file in @folder that has no name. Returns its descriptor. */
int file_open_temporary(const char *folder);
/* As pidfd_open(), which glibc has only from 2.36 on. */
int file_open_pidfd(pid_t pid);
