/* SPDX-License-Identifier: MIT */
#include "../seeded.h"
#include "base/json.h"
#include "random_record.h"
#include "record/digits.h"
#include "record/parse.h"

static int shuffle_keys(const void *a, const void *b)
{
	const char *x = *(const char *const *)a, *y = *(const char *const *)b;

	return hash_bytes(x, strlen(x)) < hash_bytes(y, strlen(y)) ? -1 : 1;
}

/* As another program might write it: in another order, spaced out, and with members of its own. */
static void rewrite(struct json_object *json, struct buf *out)
{
	static const char *const blanks[] = { "", "", " ", "\t \r" };
	const char *keys[64];
	size_t n = 0;

	buf_puts(out, blanks[random_below(4)]);
	if (json_object_is_type(json, json_type_array)) {
		buf_puts(out, "[");
		for (size_t i = 0; i < json_length(json); i++) {
			buf_puts(out, i ? "," : "");
			rewrite(json_object_array_get_idx(json, i), out);
		}
		buf_puts(out, " ]");
	} else if (json_object_is_type(json, json_type_object)) {
		json_object_object_foreach(json, key, value)
			keys[n++] = value ? key : "";
		/* Counts keep their order, and any name is one of theirs. */
		if (n && !json_has(json, "cycles:pp")) {
			qsort(keys, n, sizeof(*keys), shuffle_keys);
			buf_puts(out,
				 "{\"novel\":{\"type\":[\"}\\\"\",-1.5e3,null,{}],\"pid\":true},");
		} else {
			buf_puts(out, "{");
		}
		for (size_t i = 0; i < n; i++) {
			char name[128];

			buf_printf(out, "%s%s", i ? "," : "", blanks[random_below(4)]);
			buf_add(out, name,
				(size_t)(json_quote(name, keys[i], strlen(keys[i])) - name));
			buf_printf(out, "%s:", blanks[random_below(4)]);
			rewrite(json_object_object_get(json, keys[i]), out);
		}
		buf_puts(out, "}");
	} else {
		buf_puts(out, json_object_to_json_string(json));
	}
	buf_puts(out, blanks[random_below(4)]);
}

static void expect_line(struct parser *parser, const char *input, const char *line)
{
	struct error err = { .message = "skipped" };
	struct record record;

	if (parser_parse(parser, input, strlen(input), &record, &err) != 1)
		fail_msg("%s: %s", input, err.message);
	assert_string_equal(encoded(&record), line);
}

static void every_record_comes_back_however_it_is_written(void **state)
{
	CLEANUP(parser_freep) struct parser *parser = NULL;

	assert_int_equal(parser_new(&parser), 0);
	for (int round = 0; round < 3000; round++) {
		CLEANUP(freep)
		char *line = strdup(encoded(round % 3 ? random_sample() : random_control()));
		CLEANUP(json_object_putp) struct json_object *json = NULL;
		CLEANUP(buf_done) struct buf other = { 0 };

		/* The second time, all that the parser remembers is a hit. */
		expect_line(parser, line, line);
		expect_line(parser, line, line);
		assert_int_equal(json_parse(line, strlen(line), &json, NULL), 0);
		rewrite(json, &other);
		expect_line(parser, buf_string(&other), line);
	}
}

static void expect_sample(const char *members, const char *result)
{
	char line[256];
	const char *actual;

	snprintf(line, sizeof(line), "{'type':'sample',%s}", members);
	actual = encoded(parsed(line));
	snprintf(line, sizeof(line), "{'type':'sample'%s%s}", *result ? "," : "", result);
	assert_string_equal(actual, quoted(line));
}

static void numbers_from_jq_keep_their_digits(void **state)
{
	expect_sample("'time':1e+17", "'time':100000000000000000");
	expect_sample("'time':1.7982063650000001e+18", "'time':1798206365000000100");
	expect_sample("'time':18446744073709552000", "'time':18446744073709551615");
	expect_sample("'cpu':3.0,'pid':1200E-2,'tid':0e999999999999999999999",
		      "'cpu':3,'pid':12,'tid':0");
	expect_sample("'ip':4096,'addr':'0X00000000000000000aB'", "'ip':'0x1000','addr':'0xab'");
	assert_int_equal(json_get_uint(parsed("{'time':1e+17,'type':'config'}")->json, "time"),
			 UINT64_C(100000000000000000));
}

static void null_and_the_unknown_are_absent(void **state)
{
	expect_sample("'pid':null,'comm':null,'mem':null,'stack':null,'mode':'novel'", "");
	expect_sample("'pid':1,'pid':2,'tid':3,'tid':null", "'pid':2");
	expect_sample("'regs':{'r99':'0x1','bx':'0x2','ax':null}", "'regs':{'bx':'0x2'}");
}

static void escapes_are_undone(void **state)
{
	expect_sample("'\\u0070id':1,'comm':'\\u00e9\\u20AC\\ud83d\\ude00\\/\\t'",
		      "'pid':1,'comm':'\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80/\\u0009'");
	expect_sample("'comm':'\\ud83d!\\u0000\\ude00'",
		      "'comm':'\xef\xbf\xbd!\xef\xbf\xbd\xef\xbf\xbd'");
}

static void lines_that_are_no_records_are_skipped_or_explained(void **state)
{
	static const char *const cases[][2] = {
		{ "" },
		{ " \r" },
		{ "{'pid':'x','type':'novel'}" },
		{ "{'type':'task','change':'novel'}" },
		{ "{'jsonrpc':'2.0','id':1,'result':{}}" },
		{ "{'jsonrpc':'2.0','id':1,'error':{}}", "needs a 'type'" },
		{ "PERFILE2", "not a record: expected an object at byte 1" },
		{ "{'type':'sample'}x", "expected the end of the line at byte 18" },
		{ "{'type':'sample','comm':'cu",
		  "comm: expected the rest of a string at byte 28, where the line ends" },
		{ "{'type':'sample','pid':1,}", "not a record: expected a string" },
		{ "{'type':'sample','pid':-1}",
		  "pid: expected a whole number from 0 up at byte 24" },
		{ "{'type':'sample','pid':1.5}", "pid: expected a whole number" },
		{ "{'type':'sample','time':2e19}", "time: expected a number below 2^64" },
		{ "{'type':'sample','ip':'0x10000000000000000'}", "ip: expected at most 16" },
		{ "{'type':'sample','stack':['main']}", "stack: expected a hex string" },
		{ "{'type':'sample','mem':{'level':'L1'}}",
		  "mem: expected an object that still has its 'raw'" },
		{ "{'type':'sample','comm':'\\x'}", "comm: expected an escape" },
		{ "{'type':'task','change':'exit','pid':1}", "needs a 'tid'" },
		{ "{'type':'task','pid':4294967296}", "pid: expected a number below 2^32" },
		{ "{'type':'map','prot':'rwx'}", "prot: expected permissions" },
		{ "{'type':'map','build_id':'abc'}", "build_id: expected up to 20 bytes" },
		{ "{'type':'map','device':'8'}", "device: expected a device" },
		{ "{'type':'lost','stage':'novel'}", "stage: expected" },
		{ "{'type':'raw','data':'A=AA'}", "data: expected up to 256 KiB in base64" },
	};
	CLEANUP(parser_freep) struct parser *parser = NULL;

	assert_int_equal(parser_new(&parser), 0);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct error err = { 0 };
		struct record record;
		int r = parser_parse(parser, quoted(cases[i][0]), strlen(cases[i][0]), &record,
				     &err);

		assert_contains(err.message, cases[i][1] ?: "");
		assert_int_equal(r, cases[i][1] ? -EINVAL : 0);
	}
}

static void length_and_depth_are_limited(void **state)
{
	static const char start[] = "{\"type\":\"sample\",\"novel\":";
	CLEANUP(parser_freep) struct parser *parser = NULL;
	static char line[RECORD_LINE_MAX + 1];
	struct record record;
	struct error err;

	assert_int_equal(parser_new(&parser), 0);
	memset(line, '[', sizeof(line));
	memcpy(line, start, strlen(start));
	assert_int_equal(parser_parse(parser, line, RECORD_LINE_MAX, &record, &err), -EINVAL);
	assert_contains(err.message, "64 levels");
	assert_int_equal(parser_parse(parser, line, sizeof(line), &record, &err), -EMSGSIZE);
}

static void a_damaged_line_harms_no_other(void **state)
{
	static const char bytes[] = "\0\"\\{}[],:.e0xn u\xff";
	CLEANUP(parser_freep) struct parser *parser = NULL;

	assert_int_equal(parser_new(&parser), 0);
	for (int round = 0; round < 1000; round++) {
		CLEANUP(freep)
		char *line = strdup(encoded(round % 2 ? random_sample() : random_control()));
		uint32_t len = (uint32_t)strlen(line);
		struct record record;

		for (int i = 0; i < 20; i++) {
			uint32_t at = random_below(len);
			char was = line[at];

			assert_int_equal(parser_parse(parser, line, at, &record, NULL),
					 at ? -EINVAL : 0);
			line[at] = bytes[random_below(sizeof(bytes) - 1)];
			if (parser_parse(parser, line, len, &record, NULL) == 1)
				encoded(&record);
			line[at] = was;
		}
		expect_line(parser, line, line);
	}
}

/* The lines end with their allocation, so that a sanitizer sees a read past them. */
static void a_sample_is_the_same_among_other_lines(void **state)
{
	static const char bytes[] = "\0\"\\{}[],:.e09afgAxn \n\xff";
	CLEANUP(parser_freep) struct parser *parser = NULL, *alone = NULL;

	assert_int_equal(parser_new(&parser), 0);
	assert_int_equal(parser_new(&alone), 0);
	for (int round = 0; round < 2000; round++) {
		CLEANUP(freep) char *line = strdup(encoded(random_sample()));
		const uint32_t len = (uint32_t)strcspn(line, "\n");

		for (int i = 0; i < 10; i++) {
			const size_t size = i < 2 ? len + 100 : 1 + random_below(len + 200);
			CLEANUP(freep) char *lines = memset(malloc(size), '\n', size);
			CLEANUP(freep) char *quick = NULL;
			struct record record;
			size_t taken;

			memcpy(lines, line, MIN(size, len));
			if (i >= 2)
				lines[random_below((uint32_t)size)] =
					bytes[random_below(sizeof(bytes) - 1)];
			taken = parser_take_sample(parser, lines, size, &record);
			assert_true(taken || i >= 2);
			if (!taken)
				continue;
			assert_ptr_equal(memchr(lines, '\n', size), lines + taken - 1);
			quick = strdup(encoded(&record));

			/* After a blank, no part of the line is read the quick way. */
			memmove(lines + 1, lines, taken - 1);
			lines[0] = ' ';
			assert_int_equal(parser_parse(alone, lines, taken, &record, NULL), 1);
			assert_string_equal(encoded(&record), quick);
		}
	}
}

static void digits_are_read_as_the_c_library_reads_them(void **state)
{
	static const char bytes[] =
		"0123456789012345678901234567890123456789abcdef/:`gF,\x80\xb0\xe1";

	for (int round = 0; round < 50000; round++) {
		char text[2 * DIGITS_ROOM] = { 0 };
		uint64_t value, plain;
		const char *end;
		size_t n;

		for (uint32_t i = random_below(24); i--;)
			text[i] = bytes[random_below(round % 2 ? sizeof(bytes) - 1 : 10)];
		n = MIN(strspn(text, "0123456789abcdef"), 16);
		assert_int_equal(read_hex_digits(text, &value), n);
		assert_int_equal(read_hex_digits_plain(text, &plain), n);
		assert_int_equal(value, plain);
		assert_int_equal(value, strtoull(memcpy((char[17]){ 0 }, text, n), NULL, 16));

		n = strspn(text, "0123456789");
		end = read_uint(text, &value);
		assert_ptr_equal(end, n && n < 20 && text[n] != 'e' ? text + n : NULL);
		assert_true(!end || value == strtoull(text, NULL, 10));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_record_comes_back_however_it_is_written),
		cmocka_unit_test(numbers_from_jq_keep_their_digits),
		cmocka_unit_test(null_and_the_unknown_are_absent),
		cmocka_unit_test(escapes_are_undone),
		cmocka_unit_test(lines_that_are_no_records_are_skipped_or_explained),
		cmocka_unit_test(length_and_depth_are_limited),
		cmocka_unit_test(a_damaged_line_harms_no_other),
		cmocka_unit_test(a_sample_is_the_same_among_other_lines),
		cmocka_unit_test(digits_are_read_as_the_c_library_reads_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
