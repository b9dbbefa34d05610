/* SPDX-License-Identifier: MIT */
/*
 * Programs and libraries of living processes, kept open since they may be gone by the time that a
 * sample needs them: those of containers, deleted ones and memfds. Any thread may call these.
 */
#pragma once

#include "record/record.h"

#define HELD_FILES_MAX 128

struct held_files;

struct held_files *held_files_new(void);
struct held_files *held_files_free(struct held_files *held);

/* Opens the file behind a live stream's record of mapped code. The oldest file makes room. */
void held_files_add(struct held_files *held, const struct map_record *map);
/* Closes those of a process that has ended. */
void held_files_release(struct held_files *held, uint32_t pid);
/*
 * A new descriptor of the next file that was mapped as @path, from *@cursor = 0 on; or -1. Nothing
 * has checked that it is the right file. @held may be NULL.
 */
int held_files_next(struct held_files *held, const char *path, size_t *cursor);
