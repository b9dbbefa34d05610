/* SPDX-License-Identifier: MIT */
/* What a command needs in order to log its allocations: the log, the library and two variables. */
#pragma once

#include "base/error.h"
#include "preload/log.h"

#define HEAP_LOG_NAME "dsd-heap" /* of its memfd */

struct heap_launch {
	int fd;
	struct heap_log *log; /* NULL if the library is not to be preloaded */
	size_t n_prepared; /* chunks */
	char *environment[3]; /* NAME=VALUE, up to a NULL */
	/* Why it is not: a clause after the command's name. Or NULL. */
	const char *obstacle;
};

/* Fills a zeroed @launch for the command @name. */
int heap_launch_init(struct heap_launch *launch, const char *name, bool use_tsc, struct error *err);
/* Gives the first @n chunks their memory, so that the command need not. */
void heap_launch_prepare(struct heap_launch *launch, size_t n);
/* Tells the processes that still run to stop logging. */
void heap_launch_close(struct heap_launch *launch);
void heap_launch_done(struct heap_launch *launch);
