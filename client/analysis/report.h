/* SPDX-License-Identifier: MIT */
/*
 * Answers from a stream of records. Each answer is a JSON object, which docs/reports.md describes;
 * tables for people are drawn from that object alone. Memory follows the number of distinct things.
 */
#pragma once

#include "base/json.h"
#include "symbols/symbols.h"

enum report_kind {
	REPORT_MEM,
	REPORT_DATA,
	REPORT_SHARING,
	REPORT_PAGES,
	REPORT_CODE,
	REPORT_BRANCHES,
	REPORT_TYPES,
	REPORT_PROCESSES,
	REPORT_KIND_COUNT,
};

/* What a row of REPORT_PROCESSES is. */
enum report_group {
	GROUP_PROCESS,
	GROUP_THREAD,
	GROUP_CGROUP,
	GROUP_UNIT,
	GROUP_CONTAINER,
	GROUP_COUNT,
};

extern const char *const group_names[GROUP_COUNT];

enum report_sort {
	SORT_COST, /* what the kind calls worst */
	SORT_SAMPLES,
	SORT_LATENCY,
	SORT_MISPREDICTS,
	SORT_NAME,
	SORT_COUNT,
};

struct unnamed;

/* Zeroed asks for everything, worst first. */
struct report_query {
	enum report_sort sort;
	enum report_group by;
	size_t rows; /* at most so many; 0 for all */
	size_t details; /* likewise, for each list within a row */
	bool for_diff; /* adds the variances of the rows, and how much the input lacks */
	bool by_line; /* code: a row for each line, and not for each function */
	bool inclusive; /* code: a function also counts for all that it calls */
	/* Gets the lists that are too long to hold, as JSON members, each with a comma. */
	FILE *stream; /* or NULL */
	struct unnamed *unnamed; /* the caller's own count, to be told instead; or NULL */
	bool filtered; /* the caller applies a filter that the stream does not tell of */
};

struct report;

/* Among the kinds to gather: a query will have `inclusive`, which costs time for every frame. */
#define GATHER_INCLUSIVE BIT(63)

/* @kinds has BIT(kind) of those to gather. @symbols is borrowed. */
struct report *report_new(struct symbols *symbols, uint64_t kinds);
struct report *report_free(struct report *report);

/* Takes every record of a stream, after symbols_observe() has. */
void report_take(struct report *report, const struct process *process, const struct record *record);
/* Forgets the samples so far, and what limited them. */
void report_clear(struct report *report);

/*
 * The answer so far, with "summary" and "limits".
 * json_object_get_userdata() of a row is the same from one answer to the next.
 */
struct json_object *report_to_json(struct report *report, enum report_kind kind,
				   const struct report_query *query);

/* The kind that has most to say about the samples so far. */
enum report_kind report_best_kind(const struct report *report);
/* The period of the first event that has one in the current generation, or its frequency; or 0. */
uint64_t report_rate(const struct report *report, bool *ret_is_frequency);
