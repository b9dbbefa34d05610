/* SPDX-License-Identifier: MIT */
#include <iconv.h>

#include "../seeded.h"
#include "base/json.h"
#include "base/text.h"

#define BAD "\xef\xbf\xbd"

static void each_broken_sequence_is_one_replacement(void **state)
{
	static const char *const cases[][2] = {
		{ "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80",
		  "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80" },
		{ "\xf4\x8f\xbf\xbf", "\xf4\x8f\xbf\xbf" },
		{ "cut\xe2\x82", "cut" BAD },
		{ "\xf0\x9f\x98z", BAD "z" },
		{ "\x80\xbf", BAD BAD },
		{ "\xc0\xaf", BAD BAD }, /* overlong */
		{ "\xe0\x9f\xbf", BAD BAD BAD },
		{ "\xed\xa0\x80", BAD BAD BAD }, /* a surrogate */
		{ "\xf4\x90\x80\x80", BAD BAD BAD BAD }, /* past U+10FFFF */
		{ "\xff", BAD },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CLEANUP(buf_done) struct buf out = { 0 };

		buf_add_utf8(&out, cases[i][0], strlen(cases[i][0]));
		assert_string_equal(buf_string(&out), cases[i][1]);
	}
}

static bool is_utf8(iconv_t converter, const char *s, size_t len)
{
	char wide[1024], *in = (char *)s, *out = wide;
	size_t room = sizeof(wide);

	return iconv(converter, &in, &len, &out, &room) == 0;
}

static void any_bytes_are_quoted_as_iconv_and_json_c_expect(void **state)
{
	static const char bytes[] =
		"\0\n\"\\a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xe1\xed\xf0\xf4\xf5";
	iconv_t narrow = iconv_open("UTF-16", "UTF-8");

	for (int round = 0; round < 30000; round++) {
		CLEANUP(json_object_putp) struct json_object *json = NULL;
		CLEANUP(buf_done) struct buf valid = { 0 };
		char s[6], quoted[JSON_QUOTED_MAX(sizeof(s))];
		size_t len = 1 + random_below(sizeof(s)), quoted_len;

		for (size_t i = 0; i < len; i++)
			s[i] = bytes[random_below(sizeof(bytes) - 1)];
		buf_add_utf8(&valid, s, len);
		assert_true(is_utf8(narrow, valid.data, valid.len));
		assert_int_equal(valid.len == len && !memcmp(valid.data, s, len),
				 is_utf8(narrow, s, len));

		quoted_len = (size_t)(json_quote(quoted, s, len) - quoted);
		assert_true(is_utf8(narrow, quoted, quoted_len));
		assert_null(memchr(quoted, '\n', quoted_len));
		assert_int_equal(json_parse(quoted, quoted_len, &json, NULL), 0);
		assert_int_equal(json_object_get_string_len(json), valid.len);
		assert_memory_equal(json_object_get_string(json), valid.data, valid.len);
	}
	iconv_close(narrow);
}

static void a_terminal_gets_no_control_character(void **state)
{
	CLEANUP(buf_done) struct buf out = { 0 };

	buf_add_printable(&out, "\x1b[2J\n\x7f\xc2\x9b\xc3\xa9\xe2\x82");
	assert_string_equal(buf_string(&out), "\\x1b[2J\\x0a\\x7f\\xc2\\x9b\xc3\xa9\\xe2\\x82");
}

static void the_pool_shares_and_stays_small(void **state)
{
	CLEANUP(text_pool_done) struct text_pool pool = { 0 };
	CLEANUP(text_unrefp) struct text *held = text_ref(text_pool_get(&pool, "held", 4));

	for (int i = 0; i < 20000; i++) {
		char name[16];
		size_t len = (size_t)snprintf(name, sizeof(name), "%d", i);

		assert_string_equal(text_pool_get(&pool, name, len)->str, name);
		text_pool_sweep(&pool);
		assert_in_range(pool.texts.count, 1, 2048);
	}
	assert_ptr_equal(text_pool_get(&pool, "held!", 4), held);
}

static const char *suggest(const char *word)
{
	struct suggestion suggestion = { .word = word };

	suggestion_offer(&suggestion, "period");
	suggestion_offer(&suggestion, "pid");
	suggestion_offer(&suggestion, "latency");
	return suggestion.best;
}

static void the_nearest_word_is_suggested(void **state)
{
	assert_string_equal(suggest("Latncy"), "latency");
	assert_string_equal(suggest("perid"), "period");
	assert_null(suggest("banana"));
	assert_null(suggest(""));
}

static void json_is_one_whole_value(void **state)
{
	static const char *const good[] = { "{}", " [1] \r\n", "12", "null", "\"x\"", "true" };
	static const char *const bad[] = {
		"",    " ",	  "{",		"{} {}",
		"{}x", "[1,]",	  "{\"a\":1,}", "tru",
		"\"x", "/* */ 1", "12 3",	"[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]",
	};
	struct json_object *json;
	struct error err;

	for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
		assert_int_equal(json_parse(good[i], strlen(good[i]), &json, &err), 0);
		json_object_put(json);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		if (json_parse(bad[i], strlen(bad[i]), &json, &err) != -EINVAL)
			fail_msg("'%s' passed", bad[i]);
		assert_contains(err.message, "JSON");
	}
	assert_int_equal(json_parse("{}\0", 3, &json, &err), -EINVAL);
}

static void json_takes_only_what_the_standard_does(void **state)
{
	static const char *const bad[] = {
		"NaN",	 "-Infinity", "01",	"1.",	   ".5",      "1e",   "+1",
		"-",	 "TRUE",      "\"\t\"", "{'a':1}", "\"\\x\"", "\"\\", "\"\\u12\"",
		"-01",	 "1.e3",      "-.5",	"1e+",	   "nan",     "[1,]", "{\"a\":1,}",
		"/**/1", "1 2",	      "1-2",	"[1.2.3]", "nulL",
	};
	struct json_object *json;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		if (json_parse(bad[i], strlen(bad[i]), &json, NULL) != -EINVAL)
			fail_msg("'%s' passed", bad[i]);
}

/* Our strictness takes nothing valid from json-c, and what is written reads back the same. */
static void json_reads_as_json_c_does(void **state)
{
	static const char text[] = "{ \"a\" : [ 0, -7, 18446744073709551615, -9223372036854775808, "
				   "1.50, -2E+3, [], {} ],"
				   "\"\":null,\"b\":true,\"b\":false,\"\\u00e9\":\"\\\"\\\\\\/"
				   "\\b\\f\\n\\r\\t\\u0000\","
				   "\"c\":\"\\u20AC \\ud83d\\ude00 \\ud83d x \\ude00 \xc3\xa9\"}";
	CLEANUP(json_object_putp) struct json_object *theirs = json_tokener_parse(text);
	CLEANUP(json_object_putp) struct json_object *ours = NULL, *again = NULL;
	CLEANUP(buf_done) struct buf out = { 0 };

	assert_int_equal(json_parse(text, strlen(text), &ours, NULL), 0);
	assert_true(json_object_equal(ours, theirs));
	buf_add_json(&out, ours);
	assert_contains(buf_string(&out), "1.50,-2E+3,[],{}],\"\":null,");
	again = json_tokener_parse(buf_string(&out));
	assert_true(json_object_equal(again, theirs));
}

static void json_is_written_as_text_whatever_was_read(void **state)
{
	static const char text[] = "{\"\xff\":\"\x7f \xc2\x9b \\u001b \xc3 / \\\" \xc3\xa9\"}";
	CLEANUP(json_object_putp) struct json_object *json = NULL;
	CLEANUP(buf_done) struct buf out = { 0 };

	assert_int_equal(json_parse(text, strlen(text), &json, NULL), 0);
	buf_add_json(&out, json);
	assert_string_equal(buf_string(&out),
			    "{\"" BAD "\":\"\\u007f \\u009b \\u001b " BAD " / \\\" \xc3\xa9\"}\n");
}

static void json_setters_and_getters_agree(void **state)
{
	CLEANUP(json_object_putp) struct json_object *json = json_object_new_object();
	CLEANUP(buf_done) struct buf out = { 0 };
	uint64_t failures = json_failures();

	json_set_string(json, "s", "/\xff");
	json_set_string(json, "absent", NULL);
	json_set_uint(json, "u", UINT64_MAX);
	json_set_int(json, "i", -1);
	json_set_hex(json, "h", 0xab);
	buf_add_json(&out, json);
	assert_string_equal(buf_string(&out),
			    "{\"s\":\"/" BAD
			    "\",\"u\":18446744073709551615,\"i\":-1,\"h\":\"0xab\"}\n");

	assert_int_equal(json_get_uint(json, "u"), UINT64_MAX);
	assert_int_equal(json_get_uint(json, "i") + json_get_uint(json, "h"), 0);
	assert_null(json_get_string(json, "u"));
	assert_null(json_get_string(NULL, "s"));
	assert_false(json_get_bool(json, "u") || json_has(json, "absent") || json_length(json));

	json_set_uint(NULL, "u", 1);
	assert_int_equal(json_failures(), failures + 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_broken_sequence_is_one_replacement),
		cmocka_unit_test(any_bytes_are_quoted_as_iconv_and_json_c_expect),
		cmocka_unit_test(a_terminal_gets_no_control_character),
		cmocka_unit_test(the_pool_shares_and_stays_small),
		cmocka_unit_test(the_nearest_word_is_suggested),
		cmocka_unit_test(json_is_one_whole_value),
		cmocka_unit_test(json_takes_only_what_the_standard_does),
		cmocka_unit_test(json_reads_as_json_c_does),
		cmocka_unit_test(json_is_written_as_text_whatever_was_read),
		cmocka_unit_test(json_setters_and_getters_agree),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
