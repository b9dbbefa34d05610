/* SPDX-License-Identifier: MIT */
/*
 * A stage of the client's pipeline. input.c lists them; the verb's consumer is the last one.
 *
 * - A stage gets every record in order, from the header to the end. The end is there even if the
 *   input broke off.
 * - It hands a record on with stage_pass(), and may change it first. A record is valid only during
 *   the call, so a stage that holds one back copies it, and passes it on before the end.
 * - A `notice` state record that it passes on reaches stderr, the recording and a report's limits.
 * - An error from any stage stops the pipeline, and input_run() returns it.
 */
#pragma once

#include <poll.h>

#include "base/json.h"
#include "file/reader.h"
#include "filter/where.h"
#include "input/options.h"
#include "stream/balance.h"
#include "symbols/symbols.h"

/* What the stages share. */
struct pipeline {
	/* Stages open before the source does, and may change what it is asked for. */
	struct input_options options;
	struct where *where; /* options.where, parsed; or NULL */
	struct reader *reader; /* NULL if the input is live */
	struct tasks *tasks;
	struct symbols *symbols;
	uint64_t names; /* the symbolic fields that a later stage needs in each sample */
	uint64_t added; /* those that were added to the current sample */
	bool passes_through; /* the consumer prints, and only stacks need a stage before it */
	int fault; /* why the source stopped before its own end record: -errno, or 0 */
};

struct input_stage {
	size_t size; /* of the struct that begins with this one; the rest starts zeroed */
	bool skips_samples; /* it gets no samples or branches, and costs them nothing */

	/*
	 * Returns 1 to join the pipeline, or 0 if it has nothing to do. Stages open from the last
	 * to the first, so each knows what the later ones need. Only take() is required.
	 */
	int (*open)(struct input_stage *stage, struct error *err);
	/* After the stage `tasks`, a sample comes with its @process if that is known. */
	int (*take)(struct input_stage *stage, const struct process *process, struct record *record,
		    struct error *err);
	/*
	 * For a consumer that prints. It gets the daemon's whole lines as they are, where no stage
	 * needs to see them or this version cannot parse them.
	 */
	int (*take_lines)(struct input_stage *stage, const char *lines, size_t size,
			  struct error *err);
	/* Runs after each batch of records, when `wake` has events, and at `due`. */
	int (*poll)(struct input_stage *stage, struct error *err);
	void (*done)(struct input_stage *stage);

	struct pollfd *wake; /* a descriptor of the stage's own to wait for; or NULL */
	uint64_t due; /* a time on now_ns()'s clock; or 0 */

	struct pipeline *pipeline;
	struct input_stage *next, *next_for_samples;
};

static inline int stage_pass(struct input_stage *stage, const struct process *process,
			     struct record *record, struct error *err)
{
	stage = likely(record_is_sample(record)) ? stage->next_for_samples : stage->next;
	return stage->take(stage, process, record, err);
}

extern const struct input_stage stage_build_ids, stage_tasks, stage_unwind, stage_symbols,
	stage_heap, stage_filter, stage_warnings, stage_window;

static inline bool fault_is_truncation(int fault)
{
	return fault == -ENODATA || fault == -ECONNRESET;
}

/* Whether the reason of the record @end means that the stream is incomplete. */
bool end_is_failure(struct json_object *end);
/* Says on stderr which files gave no names, and why. */
void warn_of_symbols(struct symbols *symbols);

/* Passes on a `notice` about the command line, which it takes. Even `decode` prints these. */
int stage_pass_notice(struct input_stage *stage, struct json_object *notice, struct error *err);
