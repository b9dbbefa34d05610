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
#include "file/perf/layout.h"

#define PERFDATA_TMP_EVENTS_MAX 4096
#define PERFDATA_TMP_RECORD_WORDS (UINT16_MAX / 8)

/* Its id is its index plus 1. */
struct perfdata_tmp_event {
	struct text *name;
	struct perf_event_attr attr; /* sample_type grows with each sample */
	uint64_t samples, parts; /* parts: summed over its samples */
};

struct perfdata_tmp {
	FILE *file;
	const char *folder;
	struct perfdata_tmp_event *events;
	size_t n_events;
	uint64_t bytes, side_records, records;
	bool untimed; /* a sample had no time, so the file's order must stand */
};

int perfdata_tmp_open(struct perfdata_tmp *tmp, struct error *err);
void perfdata_tmp_done(struct perfdata_tmp *tmp);

/* @words holds the @parts (PERF_SAMPLE_...) after the identifier, in perf's order. */
int perfdata_tmp_sample(struct perfdata_tmp *tmp, struct perfdata_tmp_event *event, uint16_t misc,
			uint64_t parts, const uint64_t *words, size_t n_words, struct error *err);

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

int perfdata_tmp_side(struct perfdata_tmp *tmp, const struct side_record *record,
		      struct error *err);

/* These need at least one event. Rewind first; the size is that of all completed records. */
int perfdata_tmp_rewind(struct perfdata_tmp *tmp, struct error *err);
uint64_t perfdata_tmp_size(const struct perfdata_tmp *tmp);
/* Appends the next completed record to @out. Returns 0 after the last. */
int perfdata_tmp_next(struct perfdata_tmp *tmp, struct buf *out, struct error *err);
