/* SPDX-License-Identifier: MIT */
/*
 * Records packed for the history, and never out of this process. A record is a row of words, of
 * which only the differences from the last such record are kept; for a sample, from the last on its
 * CPU. So a run of records can be read only from its start.
 */
#pragma once

#include "record/record.h"

#define PACK_CPUS 128 /* further CPUs share these */
#define WORDS_OF(type) ((sizeof(type) + 7) / 8)

/* The last record of each kind. Zeroed begins a run. */
struct packer {
	uint64_t time;
	uint64_t samples[PACK_CPUS][1 + FIELD_COUNT]; /* `has`, then by field */
	uint64_t task[WORDS_OF(struct task_record)], map[WORDS_OF(struct map_record)];
	uint64_t lost[WORDS_OF(struct lost_record)], state[WORDS_OF(struct state_record)];
};

_Static_assert(sizeof(struct packer) < 60 * KIB, "a history must be a small allocation");

/* Appends @record. @time never falls. Event names go into @names, which must outlive the bytes. */
void pack_record(struct packer *packer, const struct record *record, uint64_t time,
		 struct text_pool *names, struct buf *out);

/* Zeroed, with a run in @bytes, it is at the start. */
struct pack_reader {
	struct packer last; /* last.time is that of the record at hand */
	struct buf bytes, arrays;
	size_t at;
};

void pack_reader_done(struct pack_reader *reader);
/*
 * Returns 1 with a record that is valid until the next call, 0 at the end, or -ENOMEM. A sample
 * comes without the fields that a task table gives.
 */
int unpack_record(struct pack_reader *reader, struct record *ret);
