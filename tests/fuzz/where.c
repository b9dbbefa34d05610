/* SPDX-License-Identifier: MIT */
/* A line for --where, one for --fields, and then records to try the filter on. */
#include "filter/where.h"

#include "fuzz.h"

/* A filter must not depend on fields that it does not own up to, or it could read hidden ones. */
static void check_filter(const struct where *where, struct record *record)
{
	const bool passes = where_match(where, record);

	record->sample.has &= where_fields(where);
	CHECK(where_match(where, record) == passes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bytes bytes = { data, size };
	CLEANUP(freep) char *filter = bytes_take_line(&bytes);
	CLEANUP(freep) char *list = bytes_take_line(&bytes);
	CLEANUP(parser_freep) struct parser *parser = NULL;
	CLEANUP(where_freep) struct where *where = NULL;
	struct error err = { 0 };
	uint64_t fields;

	check_refusal(where_parse(&where, filter ?: "", &err), &err);
	err.message[0] = '\0';
	check_refusal(fields_parse(list ?: "", &fields, &err), &err);
	CHECK(parser_new(&parser) == 0);
	while (where && bytes.size) {
		CLEANUP(freep) char *line = bytes_take_line(&bytes);
		struct record record;

		if (parser_parse(parser, line, strlen(line), &record, &err) > 0 &&
		    record_is_sample(&record))
			check_filter(where, &record);
	}
	return 0;
}
