/* SPDX-License-Identifier: MIT */
#include "record/fields.h"

#include "base/json.h"
#include "base/text.h"
#include "record/record.h"

const struct field sample_fields[FIELD_COUNT] = {
#define X(id, name, kind, flags, help) { #name, KIND_##kind, offsetof(struct sample, name), help },
	SAMPLE_FIELDS(X)
#undef X
};

int field_find(const char *name, size_t len, struct error *err)
{
	char word[64];
	struct suggestion nearest = { .word = word };

	for (int id = 0; id < FIELD_COUNT; id++)
		if (strlen(sample_fields[id].name) == len &&
		    !memcmp(sample_fields[id].name, name, len))
			return id;
	if (!err)
		return -ENOENT;

	snprintf(word, sizeof(word), "%.*s", (int)MIN(len, sizeof(word)), name);
	for (int id = 0; id < FIELD_COUNT; id++)
		suggestion_offer(&nearest, sample_fields[id].name);
	if (nearest.best)
		return error_set(err, -ENOENT, REASON_INVALID,
				 "there is no field '%s'; did you mean '%s'?", word, nearest.best);
	return error_set(err, -ENOENT, REASON_INVALID,
			 "there is no field '%s'; 'dsctl help fields' lists them", word);
}

int fields_parse(const char *list, uint64_t *ret, struct error *err)
{
	uint64_t mask = 0;
	size_t len;

	if (!list[strspn(list, ", ")])
		return error_set(err, -EINVAL, REASON_INVALID,
				 "the list of fields is empty; write it like time,pid,addr");

	for (; *(list += strspn(list, ", ")); list += len) {
		int id;

		len = strcspn(list, ", ");
		if (len == 4 && startswith(list, "type"))
			continue;
		id = field_find(list, len, err);
		if (id < 0)
			return id;
		mask |= BIT(id);
	}
	*ret = mask;
	return 0;
}

uint64_t fields_from_json(struct json_object *list)
{
	uint64_t fields = 0;

	json_for_each(item, list) {
		const char *name = json_object_get_string(item);
		int id = name ? field_find(name, strlen(name), NULL) : -ENOENT;

		fields |= id >= 0 ? BIT(id) : 0;
	}
	return fields;
}

struct json_object *fields_to_json(uint64_t fields)
{
	struct json_object *list = json_object_new_array();

	for (int id = 0; id < FIELD_COUNT; id++)
		if (fields & BIT(id))
			json_append(list, json_string(sample_fields[id].name));
	return list;
}
