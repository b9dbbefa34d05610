// SPDX-License-Identifier: MIT
/* DS dumps as an input of the reader. */
#include "decode/ds/dump.h"
#include "file/format.h"

struct dump_file {
	struct ds_dump_input input;
	struct byte_reader *in;
	struct ds_dump *dump;
};

static bool dump_claims(const char *data, size_t len)
{
	return !memcmp(data, DS_TAG_DESCRIPTION, MIN(len, strlen(DS_TAG_DESCRIPTION)));
}

static ssize_t dump_read(struct ds_dump_input *input, void *to, size_t len, struct error *err)
{
	struct byte_reader *in = container_of(input, struct dump_file, input)->in;
	int r = byte_reader_fill(in, len, err);

	if (r < 0)
		return r;
	len = MIN(len, byte_reader_len(in));
	if (len)
		memcpy(to, byte_reader_data(in), len);
	byte_reader_consume(in, len);
	return (ssize_t)len;
}

static int dump_open(void **ret, struct byte_reader *in, struct format_facts *facts,
		     struct error *err)
{
	CLEANUP(freep) struct dump_file *file = calloc(1, sizeof(*file));
	int r;

	file->input = (struct ds_dump_input){ dump_read, in->name };
	file->in = in;
	r = ds_dump_new(&file->dump, &file->input, err);
	if (r < 0)
		return r;

	json_object_put(facts->header);
	facts->header = json_object_get(ds_dump_header(file->dump));
	*ret = STEAL(file);
	return 0;
}

static int dump_step(void *state, struct sink *sink, struct error *err)
{
	return ds_dump_step(((struct dump_file *)state)->dump, sink, err);
}

static void dump_free(void *state)
{
	ds_dump_free(((struct dump_file *)state)->dump);
	free(state);
}

const struct format format_dump = { dump_claims, dump_open, dump_step, dump_free };
