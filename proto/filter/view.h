/* SPDX-License-Identifier: MIT */
/* What one reader gets to see: first what it may, then what it asked for. */
#pragma once

#include "filter/where.h"

struct view {
	uint64_t allowed; /* fields that exist for this reader, for its filter too */
	uint64_t kernel_start; /* addresses from here up are withheld; 0 withholds none */
	uint64_t fields; /* fields to print */
	struct where *where; /* borrowed; NULL passes everything */
	bool raw; /* takes RECORD_RAW */
};

#define VIEW_ALL ((struct view){ .allowed = FIELDS_ALL, .fields = FIELDS_ALL })

/* Room for the arrays of a cut sample. Zeroed is ready. */
struct view_scratch {
	struct buf stack, lbr;
	struct record record;
};

void view_scratch_done(struct view_scratch *scratch);

/* Whether view_sample() can change or drop anything. */
static inline bool view_cuts(const struct view *view)
{
	return view->kernel_start || view->where || view->allowed != FIELDS_ALL;
}

/* @record as the reader may see it: itself, or a copy in @scratch. NULL if it fails the filter. */
const struct record *view_sample(const struct view *view, const struct record *record,
				 struct view_scratch *scratch);
/* Whether the reader may see a record that is no sample. */
bool view_allows(const struct view *view, const struct record *record);

/* The fields that @where (or NULL) reads and @seen lacks. @seen is the union of samples' `has`. */
static inline uint64_t where_absent_fields(const struct where *where, uint64_t seen)
{
	return where && seen ? where_fields(where) & ~seen : 0;
}

/* A live stream does not wait for its end to say so, once it has dropped this many samples. */
#define ABSENT_NOTICE_AFTER 1000

/*
 * The next `notice` state record that is due, or NULL. It ends the notice of the fields *@told once
 * those are not the @absent ones, or begins one of these.
 */
struct json_object *absent_fields_notice(uint64_t *told, uint64_t absent, bool may_begin);
