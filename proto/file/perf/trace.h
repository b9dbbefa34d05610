/* SPDX-License-Identifier: MIT */
/*
 * AUX data. BTS records have no header, time or task. The kernel's AUX records give those for each
 * extent of the buffer, and usually come before perf's copy of it.
 */
#pragma once

#include "file/perf/order.h"

#define TRACE_BTS 2
#define BRANCHES_MAX 125 /* in one struct branches_record */
#define EXTENTS_MAX (16 * KIB)

struct aux_extent {
	uint64_t start, end;
	struct perf_origin origin;
};

/* Zeroed is ready. */
struct trace {
	uint32_t kind; /* perf's number for it; 0 if unknown */
	uint64_t pmu;
	bool snapshots;

	struct aux_extent *extents; /* whose data has not come yet */
	size_t n_extents;
	struct table pids; /* by tid, plus 1 */
	uint64_t time; /* of the last branches, and the earliest for later ones */

	/* The copy that is being read. */
	uint64_t at, left;
	uint32_t tid, cpu;
	size_t next_extent;
	struct buf batch;
};

void trace_done(struct trace *trace);
void trace_set_kind(struct trace *trace, struct byte_span info);
const char *trace_kind_name(const struct trace *trace);
/* Learns from a kernel record, at any alignment. */
int trace_learn(struct trace *trace, const struct file_event *event, const void *record);

/* Takes an AUXTRACE record; trace->left bytes follow it. */
int trace_begin(struct trace *trace, struct byte_span body);
/*
 * Adds the branches of some of those bytes to @order, and returns how many it took. Given
 * BTS_RECORD_SIZE bytes, or all that are left, it takes some.
 */
ssize_t trace_read(struct trace *trace, const char *data, size_t len, struct order *order);
