/* SPDX-License-Identifier: MIT */
#include "base/json.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>

#include "base/text.h"

static _Thread_local uint64_t failures;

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

void json_set_long(struct json_object *object, const char *key, int64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRId64, value);
	json_set_string(object, key, text);
}

void json_set_bool(struct json_object *object, const char *key, bool value)
{
	json_set(object, key, json_object_new_boolean(value));
}

void json_copy(struct json_object *to, struct json_object *from, const char *key,
	       enum json_type type)
{
	struct json_object *value = json_get(from, key, type);

	if (value)
		json_set(to, key, json_object_get(value));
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

bool json_get_long(struct json_object *object, const char *key, int64_t *ret)
{
	const char *text = json_get_string(object, key) ?: "";
	char *end;
	const int64_t value = strtoll(text, &end, 10);

	if (end == text || *end || value == INT64_MAX || value == INT64_MIN)
		return false;
	*ret = value;
	return true;
}

bool json_has(struct json_object *object, const char *key)
{
	return json_object_object_get_ex(object, key, NULL);
}

size_t json_length(struct json_object *array)
{
	return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

/* Whether the @len bytes at @s are a number by JSON's grammar, as far as json-c does not check. */
static bool is_number(const char *s, size_t len)
{
	const char *end = s + len, *point = memchr(s, '.', len);

	s += *s == '-';
	return s < end && isdigit((unsigned char)*s) && isdigit((unsigned char)end[-1]) &&
	       !(*s == '0' && s + 1 < end && isdigit((unsigned char)s[1])) &&
	       (!point || isdigit((unsigned char)point[1]));
}

/*
 * Even its strict mode lets json-c take NaN, `1.`, names in single quotes and raw control
 * characters, and it cuts a name at \u0000. Returns the first such thing in @s, or NULL.
 */
static const char *find_laxity(const char *s, int *depth)
{
	for (int level = 0; *s; s++) {
		const char *start = s;

		level += !!strchr("[{", *s) - !!strchr("]}", *s);
		*depth = MAX(*depth, level);
		if (*s == '"') {
			bool has_nul = false;

			for (s++; (unsigned char)*s >= ' ' && *s != '"';
			     s += 1 + (*s == '\\' && s[1]))
				has_nul |= !!startswith(s, "\\u0000");
			if (*s != '"' || (has_nul && s[1 + strspn(s + 1, " \t\r\n")] == ':'))
				return s;
		} else if (*s == '-' || isdigit((unsigned char)*s)) {
			s += strspn(s, "0123456789+-.eE") - 1;
			if (!is_number(start, (size_t)(s + 1 - start)))
				return start;
		} else if (strchr("'NI", *s)) {
			return s;
		}
	}
	return NULL;
}

DEFINE_CLEANUP(struct json_tokener, json_tokener_free)

/*
 * The strict mode of json-c 0.18 takes every byte above 127 for a control character. So such a text
 * is judged with letters in their place, and then read without that mode.
 */
static struct json_object *parse_strictly(struct json_tokener *tokener, const char *text,
					  size_t len)
{
	CLEANUP(freep) char *ascii = strdup(text);
	struct json_object *value;

	if (!ascii)
		return NULL;
	for (char *at = ascii; *at; at++)
		if (*at & 0x80)
			*at = 'x';
	json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
	value = json_tokener_parse_ex(tokener, ascii, (int)len + 1);
	if (!value || streq(ascii, text))
		return value;
	json_object_put(value);
	json_tokener_reset(tokener);
	json_tokener_set_flags(tokener, 0);
	return json_tokener_parse_ex(tokener, text, (int)len + 1);
}

int json_parse(const char *s, size_t len, struct json_object **ret, struct error *err)
{
	CLEANUP(json_tokener_freep)
	struct json_tokener *tokener = json_tokener_new_ex(JSON_DEPTH_MAX + 1);
	CLEANUP(json_object_putp) struct json_object *value = NULL;
	CLEANUP(freep) char *text = NULL;
	enum json_tokener_error fault;
	const char *lax;
	int depth = 0;

	if (len > INT_MAX / 2 || (len && memchr(s, '\0', len)))
		return error_set(err, -EINVAL, REASON_INVALID, "not JSON: this is binary data");
	text = strndup(s ?: "", len);
	if (!text || !tokener)
		return error_oom(err);

	lax = find_laxity(text, &depth);
	if (depth > JSON_DEPTH_MAX)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "JSON is nested more than %d levels deep", JSON_DEPTH_MAX);

	/* Before version 0.17, only errno shows that json-c has left something out. */
	errno = 0;
	value = parse_strictly(tokener, text, len);
	fault = json_tokener_get_error(tokener);
	if (errno == ENOMEM)
		return error_oom(err);
	if (lax && (!fault || lax < text + json_tokener_get_parse_end(tokener)))
		return error_set(err, -EINVAL, REASON_INVALID,
				 "not JSON: an invalid number, name or character at byte %td",
				 lax - text + 1);
	if (fault)
		return error_set(err, -EINVAL, REASON_INVALID, "not JSON: %s at byte %zu",
				 json_tokener_error_desc(fault),
				 MIN(json_tokener_get_parse_end(tokener), len) + 1);
	*ret = STEAL(value);
	return 0;
}

void buf_add_json_value(struct buf *buf, struct json_object *value)
{
	const char *text;
	size_t len;

	errno = 0;
	text = json_object_to_json_string_length(value, JSON_C_TO_STRING_NOSLASHESCAPE, &len);
	if (!text || errno == ENOMEM)
		buf->failed = true;
	else
		buf_add_json_text(buf, text, len);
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
