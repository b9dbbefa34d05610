/* SPDX-License-Identifier: MIT */
/* A stream from the daemon, and the command that it samples. */
#pragma once

#include "input/options.h"

struct held_files;
struct live;

/* On success the command runs, and interrupts are caught. With symbols, it fills @held. */
int live_new(struct live **ret, const struct input_options *options, struct held_files *held,
	     struct error *err);
/* Hangs up, and ends the command if it still runs. */
struct live *live_free(struct live *live);
DEFINE_CLEANUP(struct live, live_free)

/* Readable when live_read() has work. */
int live_fd(const struct live *live);
/*
 * Never waits for records. Returns 1 with whole lines, none if there are none yet, that are valid
 * until the next call; or 0 after the `end`.
 */
int live_read(struct live *live, const char **ret_lines, size_t *ret_size, struct error *err);
/* Asks for the `end`, unless that was done before. */
int live_stop(struct live *live, struct error *err);
int live_set(struct live *live, const struct spec *change, struct error *err);

/*
 * After the stream, which ended for @reason: waits for the command or ends it, depending on the
 * reason. Returns the exit status for dsctl.
 */
int live_finish(struct live *live, const char *reason);
