/* SPDX-License-Identifier: MIT */
/* Whose branch it is, on either route of BTS. The kernel names a task only for a whole batch. */
#pragma once

#include "source/sampler.h"

/* What the BTS rings of one sampler have in common. Zeroed is ready. */
struct bts_shared {
	struct bts_reader {
		uint32_t pid;
		uint64_t serial; /* of its process; 0 until that is known */
	} * readers; /* of a system-wide trace: the daemon and its watchers */
	size_t n_readers;
	int *fds; /* of bts_part_children() */
	size_t n_fds;
	struct table parted; /* threads that were parted from their relatives lately */
	uint64_t blind_ns; /* for how long other tasks ran while their CPU was not traced */
};

/* One CPU's trace. Zeroed is ready. */
struct bts_trace {
	bool no_prediction; /* an E-core */
	bool through_aux; /* intel_bts, and not the older route */

	/* For tasks. The fields are HAS(PID) and HAS(TID). */
	uint64_t left; /* pid and tid of the task that left the CPU with a batch still open */
	uint64_t stream_id; /* of its copy of the event, which the next task may take over */
	uint64_t mixed; /* the fields that differ within the open batch */
	uint64_t batch_key, batch_mixed; /* of the batch that is being read */

	/* For a whole CPU. */
	int fd; /* of its counter; 0 until that is open */
	bool in_reader; /* the last user code was a reader's */
	uint64_t paused, paused_cpu_time; /* when, on both clocks; or 0 */
};

void bts_shared_done(struct bts_shared *shared);
/* Leaves the branches of process @pid out of a system-wide trace. */
void bts_add_reader(struct bts_shared *shared, const struct sampler *sampler, uint32_t pid);

/* Keeps the later children of @tid from sharing batches. Returns whether that took a descriptor. */
bool bts_part_children(struct bts_shared *shared, uint32_t tid, bool through_aux);
/* Takes a PERF_RECORD_SWITCH of the task @ids, from the copy @stream_id of the event. */
void bts_take_switch(struct bts_shared *shared, struct bts_trace *trace, uint64_t ids,
		     uint64_t stream_id, bool out);
/* A batch is being read. @key tells it from the one before; it may be named again. */
void bts_take_batch(struct bts_trace *trace, uint64_t key);
/* Removes from @record what cannot be known, and sends it on or has it counted as filtered. */
void bts_put(struct bts_shared *shared, struct bts_trace *trace, const struct sampler *sampler,
	     struct record *record);

/* Around a drain: the daemon's own CPU is not traced meanwhile. */
void bts_pause(struct bts_trace *trace, unsigned int cpu);
void bts_resume(struct bts_shared *shared, struct bts_trace *trace, unsigned int cpu);
