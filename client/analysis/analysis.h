/* SPDX-License-Identifier: MIT */
/* What each kind of report implements, and what it is given. */
#pragma once

#include <inttypes.h>

#include "analysis/limits.h"
#include "analysis/report.h"
#include "analysis/unnamed.h"

/* An answer while it is being built. */
struct answer {
	const struct report_query *query;
	const struct identities *identities;
	struct symbols *symbols;
	const void *sharing; /* the state of analysis_sharing, if that is gathered */
	const struct rivalries *rivalries; /* while the rows of types are described */
	struct json_object *cpu; /* the header's; or NULL */
	struct json_object *json;
	struct json_object *limits; /* the kind's own, for limit_add() */
	struct buf summary; /* the answer in a sentence or two; or what to run to get one */
	uint64_t samples; /* of the whole stream */
	uint64_t omitted; /* rows */
	struct unnamed unnamed; /* tallies_answer() counts into it; other kinds do so themselves */
	bool from_perf; /* the input is a perf.data, so advice must not name dsctl's options */
	bool unweighed; /* some periods are unknown, so there are no estimates */
	bool has_latencies;
	bool names_code; /* starts as analysis.names_code */
};

struct analysis {
	size_t size; /* of its state, which starts zeroed */
	bool names_code; /* its rows name code, so the limits tell of missing names and skid */
	bool names_types;
	void (*take)(void *state, const struct hit *hit);
	void (*answer)(void *state, struct answer *answer);
	/* NULL if the state begins with a struct tallies, and has nothing else to free. */
	void (*done)(void *state);
};

extern const struct analysis analysis_mem, analysis_data, analysis_sharing, analysis_pages,
	analysis_code, analysis_branches, analysis_types, analysis_processes;

/* How many of @n rows to show, if @parts lists share query->rows. Counts the rest as omitted. */
size_t answer_rows(struct answer *answer, size_t n, size_t parts);
/* Appends a row to @list. @identity lets `top` find the same row in later answers. */
struct json_object *answer_row(struct json_object *list, const void *identity);
/* Says that only @used of the samples had @what. */
void answer_used(struct answer *answer, uint64_t used, const char *what);
/* Sets @key to @weight, a sum of periods. */
void answer_estimate(const struct answer *answer, struct json_object *json, const char *key,
		     double weight);
/* The summary for samples without data addresses. */
const char *answer_no_addresses(const struct answer *answer);

/* Sums of periods are doubles, which cannot overflow. This rounds one, up to INT64_MAX. */
uint64_t weight_to_uint(double weight);
/* A fraction of 1. Nothing is set if @whole is 0. */
void json_set_share(struct json_object *json, const char *key, double part, double whole);
double json_get_share(struct json_object *json, const char *key);
/* A row's share of the latency or, without one, of the events. */
double json_get_cost(struct json_object *row);
/* The first element of the array @key, or NULL. */
struct json_object *json_first(struct json_object *json, const char *key);

/* The last part of a file's path; other names as they are. "" for NULL. */
const char *short_path(const char *path);
/* Appends "struct order.price" for what access_to_json() wrote. */
void buf_add_access(struct buf *out, struct json_object *access);
/* Whether @access says more than the name of the `object` in @row does. */
bool object_is_named_by_type(struct json_object *row, struct json_object *access);
/* Appends the name of a row of the report `processes`. */
void buf_add_group(struct buf *out, struct json_object *row);
/* Appends "triad (triad.c:42)" for what code_to_json() wrote. */
void buf_add_code(struct buf *out, struct json_object *code);
