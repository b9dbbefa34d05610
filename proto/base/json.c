/* SPDX-License-Identifier: MIT */
#include "base/json.h"

#include <inttypes.h>

#include "base/text.h"

static _Thread_local uint64_t failures;
static char incomplete; /* the userdata of an object or array that lacks a member */

struct json_object *json_string(const char *s)
{
	CLEANUP(buf_done) struct buf valid = { 0 };

	buf_add_utf8(&valid, s, strlen(s));
	return valid.failed ? NULL : json_object_new_string(buf_string(&valid));
}

static struct json_object *json_drop(struct json_object *parent, struct json_object *value)
{
	failures++;
	memory_failures++;
	if (parent)
		json_object_set_userdata(parent, &incomplete, NULL);
	json_object_put(value);
	return NULL;
}

int json_add(struct json_object *object, const char *key, struct json_object *value)
{
	struct lh_table *table = json_object_get_object(object);

	/* json-c leaks its copy of the key if it is the one that fails to grow the table. */
	if (table->count >= table->size * LH_LOAD_FACTOR &&
	    lh_table_resize(table, table->size * 2) < 0)
		return -ENOMEM;
	return json_object_object_add(object, key, value) < 0 ? -ENOMEM : 0;
}

struct json_object *json_set(struct json_object *object, const char *key, struct json_object *value)
{
	if (!object || !value || json_add(object, key, value) < 0)
		return json_drop(object, value);
	return value;
}

struct json_object *json_append(struct json_object *array, struct json_object *value)
{
	if (!array || !value || json_object_array_add(array, value) < 0)
		return json_drop(array, value);
	return value;
}

void json_set_string(struct json_object *object, const char *key, const char *s)
{
	if (s)
		json_set(object, key, json_string(s));
}

void json_set_text(struct json_object *object, const char *key, struct buf *text)
{
	json_set(object, key, text->failed ? NULL : json_string(buf_string(text)));
}

void json_set_uint(struct json_object *object, const char *key, uint64_t value)
{
	json_set(object, key, json_object_new_uint64(value));
}

void json_set_int(struct json_object *object, const char *key, int64_t value)
{
	json_set(object, key, json_object_new_int64(value));
}

void json_set_hex(struct json_object *object, const char *key, uint64_t value)
{
	char text[20];

	snprintf(text, sizeof(text), "0x%" PRIx64, value);
	json_set_string(object, key, text);
}

void json_set_bool(struct json_object *object, const char *key, bool value)
{
	json_set(object, key, json_object_new_boolean(value));
}

uint64_t json_failures(void)
{
	return failures;
}

struct json_object *json_get(struct json_object *object, const char *key, enum json_type type)
{
	struct json_object *value = json_object_object_get(object, key);

	return json_object_is_type(value, type) ? value : NULL;
}

const char *json_get_string(struct json_object *object, const char *key)
{
	return json_object_get_string(json_get(object, key, json_type_string));
}

uint64_t json_get_uint(struct json_object *object, const char *key)
{
	return json_object_get_uint64(json_get(object, key, json_type_int));
}

bool json_get_bool(struct json_object *object, const char *key)
{
	return json_object_get_boolean(json_get(object, key, json_type_boolean));
}

bool json_has(struct json_object *object, const char *key)
{
	return json_object_object_get_ex(object, key, NULL);
}

size_t json_length(struct json_object *array)
{
	return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

static void buf_add_quoted(struct buf *buf, const char *s, size_t len)
{
	char *to = buf_reserve(buf, JSON_QUOTED_MAX(len));

	if (to)
		buf_commit(buf, json_quote(to, s, len));
}

static void buf_add_number(struct buf *buf, struct json_object *value)
{
	const char *text;

	if (json_object_is_type(value, json_type_double)) {
		text = json_object_get_userdata(value) ?: json_object_to_json_string(value);
		buf->failed |= !text;
		buf_puts(buf, text ?: "");
	} else if (json_object_get_int64(value) < 0) {
		buf_printf(buf, "%" PRId64, json_object_get_int64(value));
	} else {
		buf_printf(buf, "%" PRIu64, json_object_get_uint64(value));
	}
}

/* json-c 0.16's own writer leaves out whatever it has no memory for, and does not say so. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the value */
void buf_add_json_value(struct buf *buf, struct json_object *value)
{
	const char *comma = "";

	buf->failed |= json_object_get_userdata(value) == &incomplete;
	switch (json_object_get_type(value)) {
	case json_type_null:
		buf_puts(buf, "null");
		break;
	case json_type_boolean:
		buf_puts(buf, json_object_get_boolean(value) ? "true" : "false");
		break;
	case json_type_int:
	case json_type_double:
		buf_add_number(buf, value);
		break;
	case json_type_string:
		buf_add_quoted(buf, json_object_get_string(value),
			       (size_t)json_object_get_string_len(value));
		break;
	case json_type_array:
		buf_puts(buf, "[");
		for (size_t i = 0; i < json_length(value); i++) {
			buf_puts(buf, i ? "," : "");
			buf_add_json_value(buf, json_object_array_get_idx(value, i));
		}
		buf_puts(buf, "]");
		break;
	case json_type_object:
		buf_puts(buf, "{");
		json_object_object_foreach(value, key, member) {
			buf_puts(buf, comma);
			buf_add_quoted(buf, key, strlen(key));
			buf_puts(buf, ":");
			buf_add_json_value(buf, member);
			comma = ",";
		}
		buf_puts(buf, "}");
		break;
	}
}

void buf_add_json(struct buf *buf, struct json_object *object)
{
	if (!object) {
		buf->failed = true;
		return;
	}
	buf_add_json_value(buf, object);
	buf_puts(buf, "\n");
}
