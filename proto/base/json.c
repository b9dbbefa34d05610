/* SPDX-License-Identifier: MIT */
#include "base/json.h"

#include <inttypes.h>
#include <limits.h>

#include "base/text.h"

static _Thread_local uint64_t failures;

DEFINE_CLEANUP(struct json_tokener, json_tokener_free)

struct json_object *json_string(const char *s)
{
	CLEANUP(buf_done) struct buf valid = { 0 };

	buf_add_utf8(&valid, s, strlen(s));
	return valid.failed ? NULL : json_object_new_string(buf_string(&valid));
}

static struct json_object *json_drop(struct json_object *value)
{
	failures++;
	json_object_put(value);
	return NULL;
}

struct json_object *json_set(struct json_object *object, const char *key, struct json_object *value)
{
	if (!object || !value || json_object_object_add(object, key, value) < 0)
		return json_drop(value);
	return value;
}

struct json_object *json_append(struct json_object *array, struct json_object *value)
{
	if (!array || !value || json_object_array_add(array, value) < 0)
		return json_drop(value);
	return value;
}

void json_set_string(struct json_object *object, const char *key, const char *s)
{
	if (s)
		json_set(object, key, json_string(s));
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

int json_parse(const char *s, size_t len, struct json_object **ret, struct error *err)
{
	CLEANUP(json_tokener_freep)
	struct json_tokener *tokener = json_tokener_new_ex(JSON_DEPTH_MAX);
	CLEANUP(json_object_putp) struct json_object *value = NULL;
	enum json_tokener_error status;
	size_t end;

	if (!tokener)
		return error_oom(err);
	if (len > INT_MAX || memchr(s, '\0', len))
		return error_set(err, -EINVAL, REASON_INVALID, "not JSON: this is binary data");

	json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
	value = json_tokener_parse_ex(tokener, s, (int)len);
	end = json_tokener_get_parse_end(tokener);
	/* Only a NUL tells json-c that the text is over. */
	if (json_tokener_get_error(tokener) == json_tokener_continue)
		value = json_tokener_parse_ex(tokener, "", 1);

	status = json_tokener_get_error(tokener);
	if (status == json_tokener_error_depth)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "JSON is nested more than %d levels deep", JSON_DEPTH_MAX);
	if (status != json_tokener_success)
		return error_set(err, -EINVAL, REASON_INVALID, "not JSON: %s at byte %zu",
				 json_tokener_error_desc(status), end + 1);

	*ret = STEAL(value);
	return 0;
}

void buf_add_json(struct buf *buf, struct json_object *object)
{
	const int flags = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
	const char *text = object ? json_object_to_json_string_ext(object, flags) : NULL;

	if (!text) {
		buf->failed = true;
		return;
	}
	buf_puts(buf, text);
	buf_puts(buf, "\n");
}
