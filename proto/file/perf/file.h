/* SPDX-License-Identifier: MIT */
/*
 * Reading a perf.data: head.c reads what precedes and follows the records of a file, scan.c
 * cuts the records into runs for order.c, and send.c turns them into ours. A fault ends the scan,
 * and is reported after all that was found before it has been sent.
 */
#pragma once

#include "file/perf/cgroups.h"
#include "file/perf/deferred.h"
#include "file/perf/features.h"
#include "file/perf/trace.h"

#define PERF_UNPACKED_MAX (256 * MIB) /* from one compressed record */

struct perf_file {
	struct byte_reader *in;
	struct format_facts *facts;
	struct events events;
	struct features features;
	struct trace trace;
	struct order order;
	struct table deferred; /* user stacks by their cookie */

	/* Scanning. */
	uint64_t data_end; /* UINT64_MAX where the records run to the end of the input */
	bool unfinished; /* perf did not get to write the header */
	bool tail_cut; /* the sections after the records are not all there */
	bool begun; /* the first sample was seen, so the events are known */
	bool scanned;
	uint64_t record_offset; /* of the record that the next bytes belong to */
	uint64_t skip_left, packed_left, packed_padding, unpacked_len;
	struct unpacker *unpacker;
	struct buf unpacked;
	size_t unpacked_at;
	uint64_t lowest_kernel_address;
	uint64_t skipped_trace;
	int fault_code;
	struct error fault;

	/* Sending. */
	struct sink *sink;
	struct json_object *config; /* to be sent */
	uint64_t gen;
	struct perf_scratch scratch;
	struct perf_cgroups cgroups;
	struct table throttled; /* since when, by the event's stream id */
	uint64_t lost_told, lost_total;
	uint64_t time; /* of the latest sample */
	uint64_t malformed, malformed_offset; /* records left out, and the first of them */
	uint64_t late; /* samples that came after a later one */
};

/* Reads the header, and leaves the byte reader at the first record. */
int perf_file_read_head(struct perf_file *file, struct error *err);
/* Takes some input, and waits for it only if there is none. Sets `scanned` at the end. */
int perf_file_scan(struct perf_file *file, struct error *err);
/* Sends some of the records that are known to be next in time. */
int perf_file_send(struct perf_file *file, struct error *err);
/* Sends the loss and the notices that are known only at the end of the file. */
void perf_file_send_totals(struct perf_file *file);

int perf_file_corrupt(const struct perf_file *file, uint64_t offset, const char *why,
		      struct error *err);
int perf_file_add_event(struct perf_file *file, uint64_t offset, struct byte_span attr,
			struct byte_span ids, struct error *err);
