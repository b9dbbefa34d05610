/* SPDX-License-Identifier: MIT */
/* The one way in for every verb that reads records: a file, a running session, or a new one. */
#pragma once

#include "input/stage.h"

struct input;

/*
 * Opens @consumer and the stages, and only then the source, so that nothing is refused after a
 * command has begun. From here on an interrupt ends the input, with an end record.
 */
int input_new(struct input **ret, const struct input_options *options, struct input_stage *consumer,
	      struct error *err);
/* Ends the command if it still runs. The consumer is left to its owner. */
struct input *input_free(struct input *input);
DEFINE_CLEANUP(struct input, input_free)

/*
 * Runs the pipeline to the end of the input. An input that is cut short is no error here: see
 * input_exit_status(). A live input may be run again after an error from a stage's poll().
 */
int input_run(struct input *input, struct error *err);
/* Makes input_run() ask a live input for its end. */
void input_stop(struct input *input);
/* Reprograms a live input's session, as `dsctl set` does. */
int input_set(struct input *input, const struct spec *change, struct error *err);

/* After the end: 1 if the input is incomplete, else the command's status as in a shell, else 0. */
int input_exit_status(const struct input *input);

/* A timeout for poll() that ends at @due, which is at most an hour away. */
static inline int ms_until(uint64_t due)
{
	const uint64_t now = now_ns();

	return (int)((due - MIN(due, now) + NS_PER_MS - 1) / NS_PER_MS);
}
