/* SPDX-License-Identifier: MIT */
/*
 * Which programs are given the library. dsctl asks this of the command, and the library of every
 * program that is started after it. Nothing here allocates, so it may run after vfork().
 */
#pragma once

#include <limits.h>

#include "preload/log.h"

/* The bytes that program_find() needs for @name. A signal handler's stack has few to spare. */
size_t program_room(const char *name);
/* The file that execvp() would run for @name: @name itself, or @room, which has @size bytes. */
const char *program_find(const char *name, char *room, size_t size);
/* Why the program at @path must not be given the library, as a clause after its name; or NULL. */
const char *program_obstacle(const char *path, struct file_identity linker);
