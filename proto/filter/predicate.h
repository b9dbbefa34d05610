/* SPDX-License-Identifier: MIT */
/* One test of a filter: what it reads, and what it wants. Private to where*.c. */
#pragma once

#include "record/record.h"
#include "filter/where_glob.h"

/* An operator is the set of outcomes that it accepts. */
enum where_op {
	OP_LESS = 1,
	OP_EQUAL = 2,
	OP_GREATER = 4,
	OP_UNEQUAL = OP_LESS | OP_GREATER,
	OP_PRESENT = OP_LESS | OP_EQUAL | OP_GREATER,
	OP_GLOB = 8, /* with OP_EQUAL or OP_UNEQUAL */
};

enum where_value {
	VALUE_NUMBER,
	VALUE_BOOL,
	VALUE_WORD, /* one of a fixed set */
	VALUE_TEXT,
	VALUE_OBJECT, /* only its members can be compared */
};

/* Which part of its field a test reads. */
enum where_part {
	PART_WHOLE,
	PART_TYPE, /* of the record; it has no field */
	PART_MEM, /* a member of struct mem_source */
	PART_TSX_FLAG,
	PART_TSX_CODE,
	PART_REG,
	PART_COUNT,
	PART_LBR_FROM,
	PART_LBR_TO,
	PART_LBR_MISPREDICTED,
	PART_LBR_CYCLES,
};

struct where_test {
	enum field_id field;
	enum where_part part;
	unsigned int bit; /* of a register or a TSX flag */
	size_t offset; /* in struct mem_source */
	struct text *event; /* of a count */

	enum where_value value;
	const char *const *words; /* all that a VALUE_WORD can be; some are NULL */
	size_t n_words;
	unsigned __int128 min, max; /* all that a VALUE_NUMBER can be */

	unsigned int op;
	unsigned __int128 number; /* for a VALUE_WORD, a bit for each word that passes */
	struct text *text;
	struct glob *glob;
};

void where_test_done(struct where_test *test);
/* Points a zeroed test at @name.@member, and makes it test presence. @member may be NULL. */
int where_test_aim(struct where_test *test, const char *name, const char *member,
		   struct error *err);
/* Makes it a comparison. @path is what errors call the field. */
int where_test_expect(struct where_test *test, const char *path, unsigned int op, const char *value,
		      struct error *err);
bool where_test_match(const struct where_test *test, const struct record *record);
