/* SPDX-License-Identifier: MIT */
/*
 * What the perf tool adds to the kernel's records to make a perf.data, for reading and writing one.
 * The format is described in Linux's tools/perf/Documentation/perf.data-file-format.txt.
 */
#pragma once

#include "base/util.h"

#define PERF_MAGIC "PERFILE2"
#define PERF_PIPE_HEADER_SIZE 16 /* in a pipe, only the magic and the size precede the records */
#define PERF_KERNEL_PATH "[kernel.kallsyms]"

struct perf_section {
	uint64_t offset, size;
};

struct perf_file_header {
	char magic[8];
	uint64_t size;
	uint64_t attr_size; /* of one attribute and the section of its ids */
	struct perf_section attrs, data, event_types;
	uint64_t features[4]; /* a section for each bit follows the data */
};

enum perf_feature {
	FEATURE_BUILD_ID = 2,
	FEATURE_OS_RELEASE = 4,
	FEATURE_ARCH = 6,
	FEATURE_CPU_NAME = 8,
	FEATURE_CPUID = 9,
	FEATURE_EVENT_NAMES = 12,
	FEATURE_BRANCH_STACK = 15,
	FEATURE_GROUPS = 17,
	FEATURE_FOLDER = 24,
	FEATURE_CLOCK = 29,
	FEATURE_COUNT,
};

/* The section of FEATURE_CLOCK: one instant on two clocks. */
struct perf_clock_data {
	uint32_t version; /* 1 */
	uint32_t clockid; /* of `time` */
	uint64_t realtime, time;
};

/* The record types of the perf tool. */
enum {
	TOOL_FIRST = 64,
	TOOL_ATTR = 64,
	TOOL_EVENT_TYPE = 65,
	TOOL_TRACING_DATA = 66,
	TOOL_BUILD_ID = 67,
	TOOL_FINISHED_ROUND = 68,
	TOOL_AUXTRACE_INFO = 70,
	TOOL_AUXTRACE = 71,
	TOOL_EVENT_UPDATE = 78,
	TOOL_FEATURE = 80,
	TOOL_COMPRESSED = 81,
	TOOL_FINISHED_INIT = 82,
	TOOL_COMPRESSED2 = 83,
};

#define EVENT_UPDATE_NAME 2 /* a kind of TOOL_EVENT_UPDATE */
#define BUILD_ID_ROOM 24 /* in a TOOL_BUILD_ID: 20 bytes of id, its length, and padding */
#define MISC_BUILD_ID_SIZE BIT(15) /* that length is set */
