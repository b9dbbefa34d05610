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
 */
int parser_parse(struct parser *parser, const char *line, size_t len, struct record *ret,
		 struct error *err);
