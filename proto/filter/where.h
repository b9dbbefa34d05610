/* SPDX-License-Identifier: MIT */
/* Filters: comparisons on the fields of a sample, joined by `and`, `or`, `not` and parentheses. */
#pragma once

#include "record/record.h"

#define WHERE_LENGTH_MAX 4096
#define WHERE_DEPTH_MAX 32
#define WHERE_TESTS_MAX 128
#define WHERE_GLOBS_MAX 16

struct where;

/* An error names the column and what was expected there. */
int where_parse(struct where **ret, const char *text, struct error *err);
struct where *where_free(struct where *where);
DEFINE_CLEANUP(struct where, where_free)

/* The fields that the expression reads. */
uint64_t where_fields(const struct where *where);
/* Allocates nothing. A comparison with an absent field is false, whatever its operator. */
bool where_match(const struct where *where, const struct record *record);
