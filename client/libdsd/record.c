// SPDX-License-Identifier: MIT
/*
 * Typed access to a record. The plain fields of a sample come straight from the parser. All else is
 * looked up in the line's JSON, so that fields newer than this library can be read too.
 */
#include "base/units.h"
#include "libdsd/private.h"
#include "record/mem.h"

enum dsd_record_type dsd_record_get_type(const struct dsd_record *record)
{
	static const enum dsd_record_type types[RECORD_TYPE_COUNT] = {
		[RECORD_HEADER] = DSD_RECORD_HEADER, [RECORD_CONFIG] = DSD_RECORD_CONFIG,
		[RECORD_SAMPLE] = DSD_RECORD_SAMPLE, [RECORD_BRANCH] = DSD_RECORD_BRANCH,
		[RECORD_TASK] = DSD_RECORD_TASK,     [RECORD_MAP] = DSD_RECORD_MAP,
		[RECORD_LOST] = DSD_RECORD_LOST,     [RECORD_STATE] = DSD_RECORD_STATE,
		[RECORD_END] = DSD_RECORD_END,
	};

	return record->known ? types[record->parsed.type] : DSD_RECORD_OTHER;
}

const char *dsd_record_get_json(const struct dsd_record *record)
{
	return record->line;
}

static const struct sample *sample_of(const struct dsd_record *record)
{
	return record->known && record_is_sample(&record->parsed) ? &record->parsed.sample : NULL;
}

/*
 * If @path names a field of one of @kinds in a sample: 1 with its member, or -ENODATA. 0 if it must
 * be looked up in the JSON.
 */
static int find_member(const struct dsd_record *record, const char *path, uint64_t kinds,
		       const void **ret)
{
	const struct sample *sample = sample_of(record);

	for (enum field_id id = 0; sample && id < FIELD_COUNT; id++) {
		const struct field *field = &sample_fields[id];

		if (field->name[0] != path[0] || !streq(field->name, path))
			continue;
		if (!(sample->has & BIT(id)))
			return -ENODATA;
		*ret = sample_member(sample, id);
		return !!(kinds & BIT(field->kind));
	}
	return 0;
}

/* Keys may hold dots, as the event names in `counts` do, so the longest one that fits wins. */
static struct json_object *descend(struct json_object *node, char *path)
{
	struct json_object *child;
	char *end;

	if (json_object_is_type(node, json_type_array)) {
		size_t index = strtoull(path, &end, 10);

		if (*path < '0' || *path > '9' || (*end && *end != '.'))
			return NULL;
		child = json_object_array_get_idx(node, index);
		return *end ? descend(child, end + 1) : child;
	}
	if (json_object_object_get_ex(node, path, &child))
		return child;
	for (end = path + strlen(path); (end = memrchr(path, '.', (size_t)(end - path)));) {
		*end = '\0';
		child = json_object_object_get(node, path);
		*end = '.';
		if (child)
			return descend(child, end + 1);
	}
	return NULL;
}

static int find_json(const struct dsd_record *record, const char *path, enum json_type type,
		     struct json_object **ret)
{
	CLEANUP(freep) char *copy = strdup(path);
	int r = *record->tree ? 0 : json_parse(record->line, record->len, record->tree, NULL);

	if (r < 0 || !copy)
		return r == -EINVAL ? -ENODATA : -ENOMEM;
	*ret = descend(*record->tree, copy);
	if (!*ret)
		return -ENODATA;
	return json_object_is_type(*ret, type) ? 0 : -EDOM;
}

int dsd_record_get_uint(const struct dsd_record *record, const char *field, uint64_t *ret)
{
	struct json_object *value = NULL;
	const void *member;
	int r = streq(field, "mem.raw")
			? find_member(record, "mem", BIT(KIND_MEM), &member)
			: find_member(record, field, BIT(KIND_UINT) | BIT(KIND_HEX), &member);

	if (r > 0)
		*ret = *(const uint64_t *)member;
	if (r)
		return MIN(r, 0);

	r = find_json(record, field, json_type_int, &value);
	if (r == -EDOM && json_object_is_type(value, json_type_string)) {
		const char *text = json_object_get_string(value);

		return startswith(text, "0x") && parse_uint(text, field, ret, NULL) >= 0 ? 0 : r;
	}
	if (r < 0 || json_object_get_int64(value) < 0)
		return r ?: -EDOM;
	*ret = json_object_get_uint64(value);
	return 0;
}

int dsd_record_get_bool(const struct dsd_record *record, const char *field, int *ret)
{
	struct json_object *value;
	const void *member;
	int r = find_member(record, field, BIT(KIND_BOOL), &member);

	if (r > 0)
		*ret = !!*(const uint64_t *)member;
	if (r)
		return MIN(r, 0);

	r = find_json(record, field, json_type_boolean, &value);
	if (r >= 0)
		*ret = json_object_get_boolean(value);
	return r;
}

/* The fast path for `mode` and the common members of `mem`; else NULL. */
static const char *sample_word(const struct sample *sample, const char *field)
{
	const char *part = startswith(field, "mem.");
	struct mem_source mem;

	if (streq(field, "mode") && (sample->has & HAS(MODE)) && sample->mode < MODE_COUNT)
		return mode_names[sample->mode];
	if (!part || !(sample->has & HAS(MEM)))
		return NULL;
	mem = mem_describe(sample->mem);
	if (streq(part, "level"))
		return mem.level;
	if (streq(part, "op"))
		return mem.op;
	if (streq(part, "snoop"))
		return mem.snoop;
	return streq(part, "tlb") ? mem.tlb : NULL;
}

int dsd_record_get_string(const struct dsd_record *record, const char *field, const char **ret)
{
	const char *word = sample_of(record) ? sample_word(sample_of(record), field) : NULL;
	struct json_object *value;
	const void *member;
	int r;

	if (word) {
		*ret = word;
		return 0;
	}
	r = find_member(record, field, BIT(KIND_TEXT), &member);
	if (r > 0)
		*ret = (*(const struct text *const *)member)->str;
	if (r)
		return MIN(r, 0);

	r = find_json(record, field, json_type_string, &value);
	if (r >= 0)
		*ret = json_object_get_string(value);
	return r;
}

int dsd_record_get_length(const struct dsd_record *record, const char *field, size_t *ret)
{
	struct json_object *value;
	int r = find_json(record, field, json_type_array, &value);

	if (r >= 0)
		*ret = json_length(value);
	return r;
}

int dsd_record_get_stack(const struct dsd_record *record, const uint64_t **ret_addresses,
			 size_t *ret_length)
{
	const struct sample *sample = sample_of(record);

	if (!sample || !(sample->has & HAS(STACK)))
		return -ENODATA;
	*ret_addresses = sample->stack.at;
	*ret_length = sample->stack.n;
	return 0;
}
