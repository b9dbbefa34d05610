/* SPDX-License-Identifier: MIT */
/* JSON lines back to records: the inverse of the encoder, for any order and spacing of keys. */
#pragma once

#include "record/record.h"

#define RECORD_LINE_MAX MIB

struct parser;

int parser_new(struct parser **ret);
struct parser *parser_free(struct parser *parser);
DEFINE_CLEANUP(struct parser, parser_free)

/*
 * Parses one line, without its newline. Returns 1 and fills @ret, which borrows from the parser
 * until the next call; or 0 for a blank line or a type that this version does not know. Unknown
 * fields are ignored. An error names the field and the cause; the caller adds the line number.
 *
 * - null is absent, and of two members with one name the last counts.
 * - A number may be in any notation that gives a whole number; a hex field may be one too.
 * - `mem` and `tsx` are read from their `raw` alone.
 * - An unknown `mode` is absent. A task with an unknown `change`, or an RPC result, gives 0.
 * - \u0000 and half a surrogate pair become U+FFFD.
 * - Unknown members may nest 64 deep; 16 in a header, config, state or end.
 */
int parser_parse(struct parser *parser, const char *line, size_t len, struct record *ret,
		 struct error *err);

/*
 * The same and quicker, for the first of the lines in @data. Returns its length with the newline.
 * With 0, leave the line to parser_parse(): it is no sample or branch, is faulty, or ends too late.
 */
size_t parser_take_sample(struct parser *parser, const char *data, size_t len, struct record *ret);
