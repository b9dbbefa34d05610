/* SPDX-License-Identifier: MIT */
/*
 * perf records on their way to a perf.data. Its head must state each event's layout and the size
 * of all records, and a stream tells neither before its end. So records wait in a temporary file,
 * each sample with only the parts that it has, and are completed as they are read back.
 */
#pragma once

#include <linux/perf_event.h>

#include "base/error.h"
#include "base/text.h"

#define SPOOL_EVENTS_MAX 4096
#define SPOOL_RECORD_WORDS (UINT16_MAX / 8)

/* Its id is its index plus 1. */
struct spool_event {
	struct text *name;
	struct perf_event_attr attr; /* sample_type grows with each sample */
	uint64_t samples, parts; /* parts: summed over its samples */
};

struct spool {
	FILE *file;
	const char *folder;
	struct spool_event *events;
	size_t n_events;
	uint64_t bytes, side_records, records;
	bool untimed; /* a sample had no time, so the file's order must stand */
};

int spool_open(struct spool *spool, struct error *err);
void spool_done(struct spool *spool);

/* @words holds the @parts (PERF_SAMPLE_...) after the identifier, in perf's order. */
int spool_sample(struct spool *spool, struct spool_event *event, uint16_t misc, uint64_t parts,
		 const uint64_t *words, size_t n_words, struct error *err);

/* Another of the kernel's records. */
struct side_record {
	uint32_t type;
	uint16_t misc;
	uint32_t pid, tid, cpu;
	uint64_t time; /* 0: perf applies it as soon as it reads it */
	const void *body; /* whole words */
	size_t size;
	const char *text; /* follows the body; or NULL */
};

int spool_side(struct spool *spool, const struct side_record *record, struct error *err);

/* These need at least one event. Rewind first; the size is that of all completed records. */
int spool_rewind(struct spool *spool, struct error *err);
uint64_t spool_size(const struct spool *spool);
/* Appends the next completed record to @out. Returns 0 after the last. */
int spool_next(struct spool *spool, struct buf *out, struct error *err);
