/* SPDX-License-Identifier: MIT */
/*
 * Calls that may block for any time, such as getpwuid() or a read of /proc/PID/maps, run on threads
 * of their own. Nothing can interrupt one, so its owner may give it up and go on.
 *
 * A thread has the capabilities of its creator: start no call before privilege_drop().
 */
#pragma once

#include "base/error.h"
#include "base/list.h"

#define BLOCKING_PER_KEY 4 /* calls of one key that run at a time; the others wait their turn */
#define BLOCKING_HELD_MAX (16 * MIB) /* they also wait while results of that size are not freed */

/* A member of the struct that holds the call's arguments and results. */
struct blocking {
	/* On another thread. It may touch only that struct, and must not log. */
	void (*run)(struct blocking *call);
	/* Optional. On the loop, once @finished is set. It may free the call. */
	void (*done)(struct blocking *call);
	/* On the loop. Frees that struct. */
	void (*free)(struct blocking *call);
	/* Who can make it block, such as a uid. A call never waits for one with another key. */
	uint64_t key;

	size_t held; /* the bytes of its results; @run may set it */

	bool finished; /* the results may be read */
	bool running, abandoned;
	struct list in_queue;
};

/* After loop_open(). */
int blocking_open(struct error *err);
/* Never calls @done before it has returned. */
void blocking_start(struct blocking *call);
/* Takes a started call, or NULL. @done is not called any more, and @free as soon as it can be. */
struct blocking *blocking_free(struct blocking *call);
/* Whether a started call waits for the results of others to be freed. */
bool blocking_is_held_up(const struct blocking *call);
/* Before loop_close(), when all calls are freed. It waits for those that run, but only a moment. */
void blocking_close(void);
