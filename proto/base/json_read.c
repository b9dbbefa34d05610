/* SPDX-License-Identifier: MIT */
/*
 * JSON text to json-c's objects. json-c 0.16's own reader cannot serve a daemon: when memory is
 * short it crashes, or drops members and parts of strings and reports success. It also takes, and
 * later repeats, numbers that are not JSON.
 */
#include <limits.h>
#include <locale.h>

#include "base/json.h"

struct cursor {
	const char *start, *at, *end;
	struct buf text; /* of the last string or number */
	struct error *err;
};

static int cursor_expected(const struct cursor *cursor, const char *what)
{
	if (cursor->at == cursor->end)
		return error_set(cursor->err, -EINVAL, REASON_INVALID,
				 "not JSON: it ends where %s should be", what);
	return error_set(cursor->err, -EINVAL, REASON_INVALID, "not JSON: expected %s at byte %td",
			 what, cursor->at - cursor->start + 1);
}

/* Takes the next byte if it is one of @bytes, and returns it; else 0. The text has no NUL. */
static char cursor_take(struct cursor *cursor, const char *bytes)
{
	if (cursor->at == cursor->end || !strchr(bytes, *cursor->at))
		return 0;
	return *cursor->at++;
}

static bool cursor_take_all(struct cursor *cursor, const char *bytes)
{
	const char *before = cursor->at;

	while (cursor_take(cursor, bytes))
		continue;
	return cursor->at != before;
}

static void cursor_skip_blanks(struct cursor *cursor)
{
	cursor_take_all(cursor, " \t\r\n");
}

static bool cursor_take_word(struct cursor *cursor, const char *word)
{
	const size_t len = strlen(word);

	if ((size_t)(cursor->end - cursor->at) < len || memcmp(cursor->at, word, len) != 0)
		return false;
	cursor->at += len;
	return true;
}

static bool cursor_take_token(struct cursor *cursor, const char *token)
{
	cursor_skip_blanks(cursor);
	return cursor_take_word(cursor, token);
}

/* The value of a \uXXXX at the cursor, or -1. */
static long cursor_peek_unit(const struct cursor *cursor)
{
	char digits[5] = { 0 };

	if (cursor->end - cursor->at < 6 || memcmp(cursor->at, "\\u", 2) != 0)
		return -1;
	memcpy(digits, cursor->at + 2, 4);
	return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static void add_character(struct buf *text, unsigned long code)
{
	static const unsigned char leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
	unsigned char bytes[4];

	for (int i = more; i; i--, code >>= 6)
		bytes[i] = 0x80 | (code & 0x3f);
	bytes[0] = (unsigned char)(leads[more] | code);
	buf_add(text, bytes, (size_t)more + 1);
}

static int read_escape(struct cursor *cursor, bool is_key)
{
	static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
	long code = cursor_peek_unit(cursor), low;

	if (code < 0) {
		cursor->at++;
		if (!cursor_take(cursor, letters))
			return cursor_expected(cursor, "an escape such as \\n or \\u00e9");
		buf_add(&cursor->text, meanings + (strchr(letters, cursor->at[-1]) - letters), 1);
		return 0;
	}

	cursor->at += 6;
	low = cursor_peek_unit(cursor);
	if ((code & 0xfc00) == 0xd800 && (low & 0xfc00) == 0xdc00) {
		code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
		cursor->at += 6;
	} else if ((code & 0xf800) == 0xd800 || (is_key && !code)) {
		code = 0xfffd;
	}
	add_character(&cursor->text, (unsigned long)code);
	return 0;
}

/* From after the opening quote, into cursor->text. */
static int read_text(struct cursor *cursor, bool is_key)
{
	for (cursor->text.len = 0;;) {
		const char *run = cursor->at;

		while (cursor->at < cursor->end && (unsigned char)*cursor->at >= ' ' &&
		       *cursor->at != '"' && *cursor->at != '\\')
			cursor->at++;
		buf_add(&cursor->text, run, (size_t)(cursor->at - run));
		if (cursor_take(cursor, "\""))
			return cursor->text.failed ? error_oom(cursor->err) : 0;
		if (cursor->at == cursor->end || *cursor->at != '\\')
			return cursor_expected(cursor, "a closing quote");
		if (read_escape(cursor, is_key) < 0)
			return -EINVAL;
	}
}

/* An integer that fits 64 bits stays exact. Any other number keeps its text. */
static struct json_object *number_new(const char *text)
{
	struct json_object *number;
	locale_t plain;

	if (!strpbrk(text, ".eE")) {
		errno = 0;
		number = *text == '-' ? json_object_new_int64(strtoll(text, NULL, 10))
				      : json_object_new_uint64(strtoull(text, NULL, 10));
		if (errno != ERANGE)
			return number;
		json_object_put(number);
	}

	plain = newlocale(LC_ALL_MASK, "C", NULL);
	if (!plain)
		return NULL;
	number = json_object_new_double_s(strtod_l(text, NULL, plain), text);
	freelocale(plain);
	return number;
}

static int read_number(struct cursor *cursor, struct json_object **ret)
{
	static const char digits[] = "0123456789";
	const char *first = cursor->at;

	cursor_take(cursor, "-");
	if (!cursor_take(cursor, "0") && !cursor_take_all(cursor, digits))
		return cursor_expected(cursor, cursor->at == first ? "a value" : "a digit");
	if (cursor_take(cursor, ".") && !cursor_take_all(cursor, digits))
		return cursor_expected(cursor, "a digit");
	if (cursor_take(cursor, "eE")) {
		cursor_take(cursor, "+-");
		if (!cursor_take_all(cursor, digits))
			return cursor_expected(cursor, "a digit");
	}

	cursor->text.len = 0;
	buf_add(&cursor->text, first, (size_t)(cursor->at - first));
	*ret = cursor->text.failed ? NULL : number_new(buf_string(&cursor->text));
	return 0;
}

static int read_key(struct cursor *cursor, char **ret)
{
	int r = cursor_take_token(cursor, "\"") ? read_text(cursor, true)
						: cursor_expected(cursor, "a name in quotes");

	if (r < 0)
		return r;
	if (!cursor_take_token(cursor, ":"))
		return cursor_expected(cursor, "':'");
	*ret = strdup(buf_string(&cursor->text));
	return *ret ? 0 : error_oom(cursor->err);
}

static int read_value(struct cursor *cursor, int depth, struct json_object **ret);

/* NOLINTNEXTLINE(misc-no-recursion): at most JSON_DEPTH_MAX deep */
static int read_members(struct cursor *cursor, int depth, struct json_object *parent)
{
	const bool is_object = json_object_is_type(parent, json_type_object);
	const char *closing = is_object ? "}" : "]";

	if (depth > JSON_DEPTH_MAX)
		return error_set(cursor->err, -EINVAL, REASON_INVALID,
				 "JSON is nested more than %d levels deep", JSON_DEPTH_MAX);
	if (cursor_take_token(cursor, closing))
		return 0;
	do {
		CLEANUP(json_object_putp) struct json_object *value = NULL;
		CLEANUP(freep) char *key = NULL;
		int r = is_object ? read_key(cursor, &key) : 0;

		if (r >= 0)
			r = read_value(cursor, depth, &value);
		if (r < 0)
			return r;
		if ((key ? json_add(parent, key, value) : json_object_array_add(parent, value)) < 0)
			return error_oom(cursor->err);
		value = NULL;
	} while (cursor_take_token(cursor, ","));
	if (cursor_take_token(cursor, closing))
		return 0;
	return cursor_expected(cursor, is_object ? "',' or '}'" : "',' or ']'");
}

/* *@ret is the caller's to release, after a failure too. */
/* NOLINTNEXTLINE(misc-no-recursion): at most JSON_DEPTH_MAX deep */
static int read_value(struct cursor *cursor, int depth, struct json_object **ret)
{
	int r = 0;

	if (cursor_take_token(cursor, "null"))
		return 0;
	if (cursor_take(cursor, "{[")) {
		*ret = cursor->at[-1] == '{' ? json_object_new_object()
					     : json_object_new_array_ext(4);
		r = *ret ? read_members(cursor, depth + 1, *ret) : 0;
	} else if (cursor_take(cursor, "\"")) {
		r = read_text(cursor, false);
		*ret = json_object_new_string_len(buf_string(&cursor->text), (int)cursor->text.len);
	} else if (cursor_take_word(cursor, "true")) {
		*ret = json_object_new_boolean(true);
	} else if (cursor_take_word(cursor, "false")) {
		*ret = json_object_new_boolean(false);
	} else {
		r = read_number(cursor, ret);
	}
	return r < 0 || *ret ? r : error_oom(cursor->err);
}

int json_parse(const char *s, size_t len, struct json_object **ret, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *value = NULL;
	struct cursor cursor = { s, s, s, .err = err };
	int r;

	if (len > INT_MAX / 2 || (len && memchr(s, '\0', len)))
		return error_set(err, -EINVAL, REASON_INVALID, "not JSON: this is binary data");
	if (len)
		cursor.end += len;

	r = read_value(&cursor, 0, &value);
	buf_done(&cursor.text);
	cursor_skip_blanks(&cursor);
	if (r >= 0 && cursor.at != cursor.end)
		r = cursor_expected(&cursor, "the end");
	if (r >= 0)
		*ret = STEAL(value);
	return r;
}
