/* SPDX-License-Identifier: MIT */
/* The kernel's perf records to ours: the same code for live rings and for perf.data. */
#pragma once

#include "base/perf_event.h"
#include "record/record.h"

/* What the decoders need to know of one event. */
struct perf_layout {
	struct perf_event_attr attr;
	const struct text *name; /* borrowed */
	bool bts; /* the older BTS route: its samples are branches */
	bool foreign_regs; /* not x86, so registers are left out */
	/* Names the value at @position of a group read, whose @id is 0 if not read; NULL skips it.
	 */
	const struct text *(*count_name)(const struct perf_layout *layout, size_t position,
					 uint64_t id);

	/* The rest follows from `attr`, and perf_layout_prepare() sets it. */
	uint64_t has; /* the fields that a sample may have in its fixed parts */
	/* Indices of words in a sample. That of a part which it lacks is 0, for its header. */
	struct {
		uint8_t ip, ids, time, addr, cpu, period, lists;
	} at;
	bool is_fault; /* it always has an address, so 0 is the null pointer */
	bool is_atom_store; /* most kernels mark what an E-core's store event samples as a load */
	bool is_short; /* a sample has no lists, and of the tail at most its cgroup */
};

/* Call it once `attr` and `bts` are set, and after any change to them. */
void perf_layout_prepare(struct perf_layout *layout);

/* Room for what a record cannot borrow from its input. Zeroed is ready. */
struct perf_scratch {
	struct buf stack, counts, lbr;
	uint64_t user_regs[4]; /* UNWIND_REGS */
	uint64_t cookie; /* of the last sample that had its user frames deferred; its reader clears
			    it */
	uint64_t interrupted; /* the first user frame of the current sample's call chain; or 0 */
};

void perf_scratch_done(struct perf_scratch *scratch);

/* The parts of sample_type that trail other records, a word each, under sample_id_all. */
#define PERF_ORIGIN_FIELDS                                                             \
	(PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | \
	 PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

/* What follows the header of a COMM, a FORK or EXIT, an MMAP and an MMAP2. */
struct comm_body {
	uint32_t pid, tid;
};

struct fork_body {
	uint32_t pid, ppid, tid, ptid;
	uint64_t time;
};

struct mmap_body {
	uint32_t pid, tid;
	uint64_t start, len, offset;
};

struct mmap2_body {
	struct mmap_body map;
	union {
		struct {
			uint32_t major, minor;
			uint64_t inode, inode_generation;
		};
		struct {
			uint8_t build_id_len, reserved[3];
			uint8_t build_id[BUILD_ID_MAX];
		};
	};
	uint32_t prot, flags;
};

/* Who wrote a record that is no sample. Members that the event does not ask for are 0. */
struct perf_origin {
	uint32_t pid, tid, cpu;
	uint64_t time, id;
};

/*
 * Each takes a record that is 8-byte aligned and whole (header->size bytes), checks every length
 * in it, and gives -EBADMSG if it is malformed. @ret borrows from the record and from @scratch.
 */

/*
 * A PERF_RECORD_SAMPLE. Sets no `gen`. A fixed period stands in for a period not sampled. Under
 * layout->bts the result is a branch, whose `time` member holds the drain's time but is not in
 * `has`.
 */
int perf_decode_sample(const struct perf_layout *layout, const struct perf_event_header *header,
		       struct perf_scratch *scratch, struct record *ret);
/* COMM, FORK, EXIT, MMAP and MMAP2 give 1 and a task or map record; other types give 0. */
int perf_decode_change(const struct perf_layout *layout, const struct perf_event_header *header,
		       struct perf_scratch *scratch, struct record *ret);
int perf_decode_origin(const struct perf_layout *layout, const struct perf_event_header *header,
		       struct perf_origin *ret);

#define BTS_RECORD_SIZE 24

/* One raw BTS record, at any alignment. Adds from, to and mispredicted; false for padding. */
bool bts_decode(const void *data, struct sample *branch);
