/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* One session's mapped ring on one CPU. It has one writer at a time; see dsd.h. */
#ifndef DSD_RING_H
#define DSD_RING_H

#include "dsd_abi.h"

#include <linux/types.h>

struct vm_area_struct;

/* An instant on both clocks. */
struct dsd_stamp {
	u64 tsc, time;
};

struct dsd_ring {
	struct dsd_ring_header *shared; /* the mapping: of all of it, only the tail is read */
	struct dsd_ring_header own; /* the truth, which dsd_ring_commit() publishes */
	u64 head; /* own.head, plus what has been written since the last commit */

	struct dsd_frame_records open; /* the frame being filled, and where its header goes */
	void *open_at;

	/* Frames that wait for room. A size of 0 means that none is waiting. */
	struct dsd_frame_clock clock;
	struct dsd_frame_lost lost;
	struct dsd_frame_unsampled unsampled;
	struct dsd_frame_state state;
	struct dsd_frame_program *program;
	u64 unsampled_due; /* when that frame is written at the earliest, while the ring runs */
};

/* Allocates on the node of @cpu. dsd_ring_free() accepts a zeroed or half-built ring. */
int dsd_ring_init(struct dsd_ring *ring, unsigned int cpu, u32 bytes);
void dsd_ring_free(struct dsd_ring *ring);
int dsd_ring_mmap(struct dsd_ring *ring, struct vm_area_struct *vma);

/* Published bytes that the reader has not consumed. Anyone may call it. */
u64 dsd_ring_unread(const struct dsd_ring *ring);

/* Opens a drain whose records were made between @begin and @end. */
void dsd_ring_begin(struct dsd_ring *ring, struct dsd_stamp begin, struct dsd_stamp end);

/*
 * Returns room for one record, all of which the caller must fill, in a frame like @key (whose
 * size and count are ignored). When there is none, counts the record as lost and returns NULL.
 */
void *dsd_ring_record(struct dsd_ring *ring, const struct dsd_frame_records *key, u32 bytes);

/* Counts a record that cannot be attributed to its event, or a loss of unknown size. */
void dsd_ring_lose_record(struct dsd_ring *ring);
void dsd_ring_lose_unknown(struct dsd_ring *ring);

/* The CPU did not sample in the interval of this drain: it ran a @guest, or was throttled. */
void dsd_ring_unsampled(struct dsd_ring *ring, bool guest);

/* Enters DSD_RING_RUNNING. The caller completes the frame's flags and events. */
struct dsd_frame_program *dsd_ring_program(struct dsd_ring *ring, u32 generation, u32 nr_events,
					   u64 time, u64 gap_ns);

/* Enters any other state. */
void dsd_ring_set_state(struct dsd_ring *ring, enum dsd_ring_state state, u32 reason, u64 time);

/* Writes the waiting frames that fit, and publishes. Returns whether the reader has news. */
bool dsd_ring_commit(struct dsd_ring *ring);

#endif
