/* SPDX-License-Identifier: MIT */
/* Prints the tables that the schemas must agree with, and a sample with every field. */
#include "base/json.h"
#include "spec/spec.h"
#include "record/encode.h"
#include "record/mem.h"
#include "schema/openrpc.h"

#define SET_WORDS(json, names) set_words(json, #names, names, ARRAY_SIZE(names))

static void set_words(struct json_object *json, const char *key, const char *const *words, size_t n)
{
	struct json_object *list = json_set(json, key, json_object_new_array());

	for (size_t i = 0; i < n; i++)
		if (words[i])
			json_append(list, json_string(words[i]));
}

static void add_tables(struct buf *out)
{
	CLEANUP(json_object_putp) struct json_object *json = json_object_new_object();
	struct json_object *fields = json_set(json, "fields", json_object_new_object());
	const char *options[SPEC_KEY_COUNT], *reasons[REASON_COUNT];

	for (size_t i = 0; i < FIELD_COUNT; i++)
		json_set_string(fields, sample_fields[i].name, sample_fields[i].help);
	for (size_t i = 0; i < SPEC_KEY_COUNT; i++)
		options[i] = spec_options[i].name;
	for (enum reason i = 0; i < REASON_COUNT; i++)
		reasons[i] = reason_name(i);

	SET_WORDS(json, options);
	SET_WORDS(json, reasons);
	SET_WORDS(json, record_type_names);
	SET_WORDS(json, mode_names);
	SET_WORDS(json, task_change_names);
	SET_WORDS(json, stage_names);
	SET_WORDS(json, mem_op_names);
	SET_WORDS(json, mem_level_names);
	SET_WORDS(json, mem_hops_names);
	SET_WORDS(json, mem_region_names);
	SET_WORDS(json, mem_snoop_names);
	SET_WORDS(json, mem_tlb_names);
	SET_WORDS(json, mem_blocked_names);
	buf_add_json(out, json);
}

static void add_full_sample(struct buf *out)
{
	static struct encoder encoder;
	CLEANUP(text_unrefp) struct text *name = text_new("name", 4);
	const struct text *text = name;
	const struct lbr_entry branch = { 1, 2, LBR_PREDICTED | 3 << LBR_CYCLES_SHIFT };
	const struct count count = { text, 1 };
	struct record record = { .type = RECORD_SAMPLE };
	uint64_t words[64];

	memset(words, 0xfe, sizeof(words));
#define FULL_UINT UINT64_MAX
#define FULL_HEX UINT64_MAX
#define FULL_BOOL true
#define FULL_MODE MODE_GUEST_KERNEL
#define FULL_MEM UINT64_C(0x252266a800842)
#define FULL_TSX UINT64_MAX
#define FULL_TEXT text
#define FULL_TEXTS ((struct sample_texts){ 1, &text })
#define FULL_REGS ((struct sample_regs){ ~UINT64_C(0xff000000), words })
#define FULL_COUNTS ((struct sample_counts){ 1, &count })
#define FULL_STACK ((struct sample_stack){ 2, words })
#define FULL_LBR ((struct sample_lbr){ 1, &branch })
#define FULL_BYTES ((struct sample_bytes){ 4, (const uint8_t *)words })
#define X(id, name, kind, flags, help) record.sample.name = FULL_##kind;
	SAMPLE_FIELDS(X)
#undef X
	record.sample.has = FIELDS_ALL;
	encode_sample(&encoder, &record, FIELDS_ALL, out);
}

int main(void)
{
	CLEANUP(buf_done) struct buf out = { 0 };

	add_tables(&out);
	add_full_sample(&out);
	printf("%s%s\n", buf_string(&out), openrpc_document());
	return out.failed;
}
