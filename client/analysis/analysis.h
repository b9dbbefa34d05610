/* SPDX-License-Identifier: MIT */
/* What each kind of report implements, and what it is given. */
#pragma once

#include <inttypes.h>

#include "analysis/limits.h"
#include "analysis/report.h"

/* An answer in the making. */
struct answer {
	const struct report_query *query;
	const struct identities *identities;
	struct symbols *symbols;
	struct json_object *json;
	struct json_object *limits; /* the kind's own, for limit_add() */
	struct buf summary; /* the answer in a sentence or two; or what to run to get one */
	uint64_t samples; /* of the whole stream */
	uint64_t omitted; /* rows */
	bool names_code; /* starts as the analysis says */
	bool failed; /* for lack of memory */
};

struct analysis {
	size_t size; /* of its state, which starts zeroed */
	bool names_code; /* so that missing symbols and skid limit it */
	int (*take)(void *state, const struct hit *hit);
	void (*answer)(void *state, struct answer *answer);
	void (*done)(void *state);
};

extern const struct analysis analysis_mem, analysis_data, analysis_sharing, analysis_pages,
	analysis_code, analysis_branches;

/* How many of @n rows the query asks for, if they get one of @parts equal parts of its room. */
size_t answer_rows(struct answer *answer, size_t n, size_t parts);
/* Appends a row to @list. @identity is whatever stays the same in later answers. */
struct json_object *answer_row(struct json_object *list, const void *identity);
/* Says that only @used of the samples had @what. */
void answer_used(struct answer *answer, uint64_t used, const char *what);

/* A fraction of 1. Nothing is set if @whole is 0. */
void json_set_share(struct json_object *json, const char *key, double part, double whole);
double json_get_share(struct json_object *json, const char *key);
/* The first element of the array @key, or NULL. */
struct json_object *json_first(struct json_object *json, const char *key);

/* The last part of a file's path; other names as they are. "" for NULL. */
const char *short_path(const char *path);
/* Appends "triad (triad.c:42)" for what code_to_json() wrote. */
void buf_add_code(struct buf *out, struct json_object *code);

#define NO_ADDRESSES                                                                               \
	"These samples have no data addresses. Sample with -e mem-loads or, on any machine, with " \
	"-e page-faults (perf record needs -d); `dsctl report code` reads these."
