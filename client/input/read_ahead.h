/* SPDX-License-Identifier: MIT */
/*
 * Reading a large file's symbols can take longer than a short program lives. So a thread reads the
 * daemon's stream ahead of the pipeline, and opens the code that is mapped while /proc still has
 * it.
 */
#pragma once

#include "base/error.h"
#include "symbols/held.h"

struct read_ahead;

/* Takes the socket @fd over, and puts another with the same stream under that number. */
int read_ahead_new(struct read_ahead **ret, int fd, struct held_files *held, bool dumps,
		   struct error *err);
struct read_ahead *read_ahead_free(struct read_ahead *ahead);
