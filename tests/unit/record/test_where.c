/* SPDX-License-Identifier: MIT */
#include <fnmatch.h>

#include "../seeded.h"
#include "random_record.h"
#include "filter/where.h"
#include "filter/where_glob.h"

static bool passes(const char *text, const struct record *record)
{
	CLEANUP(where_freep) struct where *where = NULL;
	struct error err;

	if (where_parse(&where, text, &err) < 0)
		fail_msg("%s: %s", text, err.message);
	return where_match(where, record);
}

static void every_kind_of_field_compares(void **state)
{
	static const char *const yes[] = {
		"latency > 200",
		"latency>=212",
		".latency = 212",
		"latency <= 0xd4",
		"latency != 0",
		"addr > 0xfffffffffffffffe",
		"page_size == 2M",
		"exact == false",
		"not exact",
		"exact != null",
		"comm == 'a b'",
		"comm ~ \"a*\"",
		"comm !~ b*",
		"comm < b",
		"dso == /bin/\xc3\xa9",
		"dso ~ */?",
		"mode == USER",
		"mode != kernel",
		"type == sample",
		"mem",
		"mem.level == l3",
		"mem.level ~ L[23]",
		"mem.snoop == hitm && mem.hit",
		"not mem.remote",
		"mem.raw == 0x10668800842",
		"mem.hops == null",
		"tsx.conflict",
		"tsx.code == 7",
		"regs.bx == 2",
		"regs.xmm1 == 0x10000000000000003",
		"counts[\"cpu/a=1/\"] == 5",
		"counts.'cpu/a=1/' < 6",
		"stack == 0x20",
		"stack[] != 0x20",
		"inlined == g",
		"lbr.mispredicted",
		"lbr[].cycles > 8",
		"lbr.to == 4",
		"not phys",
		"phys == null",
		"NOT (phys > 0 Or phys <= 0)",
		"!!latency",
	};
	static const char *const no[] = {
		"latency > 212",  "latency < 212",   "latency != 212", "exact",
		"comm == a",	  "comm ~ b*",	     "comm == 'null'", "mode != user",
		"type == branch", "mem.level != L3", "mem.locked",     "mem.hops != node",
		"tsx.retry",	  "regs.ax",	     "regs.ax != 1",   "counts.other",
		"stack > 0x20",	  "inlined == h",    "lbr.from == 0",  "phys",
		"phys != 1",	  "phys == 0",	     "sym !~ x",       "mispredicted == false",
	};
	const struct record *record = parsed(
		"{'type':'sample','latency':212,'addr':'0xffffffffffffffff','page_size':2097152,"
		"'exact':false,'comm':'a "
		"b','dso':'/bin/\xc3\xa9','mode':'user','mem':{'raw':'0x10668800842'},"
		"'tsx':{'raw':'0x700000020'},'regs':{'bx':'0x2','xmm1':'0x10000000000000003'},"
		"'counts':{'cpu/a=1/':5},'stack':['0x10','0x20'],'inlined':['f','g'],"
		"'lbr':[{'from':'0x1','to':'0x2','mispredicted':true},{'to':'0x4','cycles':9}]}");

	for (size_t i = 0; i < ARRAY_SIZE(yes); i++)
		if (!passes(yes[i], record))
			fail_msg("%s is false", yes[i]);
	for (size_t i = 0; i < ARRAY_SIZE(no); i++)
		if (passes(no[i], record))
			fail_msg("%s is true", no[i]);
}

static bool write_any(struct buf *out, int depth);

/* These write a random expression about a sample whose pid is 1, and return its value. */
static bool write_unit(struct buf *out, int depth)
{
	bool value = random_below(2);

	if (!random_below(4)) {
		buf_puts(out, value ? "not " : "!");
		return !write_unit(out, depth);
	}
	if (!depth || random_below(2)) {
		buf_puts(out, random_below(4) ? value ? "pid==1" : "pid>1"
			      : value	      ? "tid==null"
					      : "pid==null");
		return value;
	}
	buf_puts(out, "(");
	value = write_any(out, depth - 1);
	buf_puts(out, ")");
	return value;
}

static bool write_any(struct buf *out, int depth)
{
	bool any = false, all = write_unit(out, depth);

	for (uint32_t n = random_below(3); n; n--) {
		if (random_below(2)) {
			buf_puts(out, n % 2 ? " and " : "&&");
			all &= write_unit(out, depth);
		} else {
			buf_puts(out, n % 2 ? " or " : "||");
			any |= all;
			all = write_unit(out, depth);
		}
	}
	return any || all;
}

static void not_binds_before_and_before_or(void **state)
{
	const struct record *record = parsed("{'type':'sample','pid':1}");

	for (int round = 0; round < 5000; round++) {
		CLEANUP(buf_done) struct buf text = { 0 };
		bool value = write_any(&text, 3);

		if (passes(buf_string(&text), record) != value)
			fail_msg("%s is not %d", buf_string(&text), value);
	}
}

static void every_field_is_known_and_absence_is_safe(void **state)
{
	for (enum field_id id = 0; id < FIELD_COUNT; id++) {
		CLEANUP(where_freep) struct where *where = NULL;
		char text[64];

		snprintf(text, sizeof(text), "%s != null", sample_fields[id].name);
		assert_int_equal(where_parse(&where, text, NULL), 0);
		assert_int_equal(where_fields(where), BIT(id));
		for (int round = 0; round < 20; round++) {
			const struct record *record = random_sample();

			assert_int_equal(where_match(where, record), record->sample.has >> id & 1);
		}
	}
}

static void patterns_equal_those_of_fnmatch(void **state)
{
	static const char *const pieces[] = { "a",    "b",    "/",     "*",   "*",  "?",
					      "[ab]", "[!a]", "[a-c]", "\\*", "[]]" };
	static struct glob glob;

	for (int round = 0; round < 2000; round++) {
		char pattern[64] = "", *end = pattern;

		for (uint32_t n = random_below(6); n; n--)
			end = stpcpy(end, pieces[random_below(ARRAY_SIZE(pieces))]);
		assert_int_equal(glob_compile(&glob, pattern, NULL), 0);

		for (int i = 0; i < 30; i++) {
			char s[8] = "";

			for (uint32_t n = random_below(7); n; n--)
				s[n - 1] = "aab/*]"[random_below(6)];
			if (glob_match(&glob, s) != !fnmatch(pattern, s, 0))
				fail_msg("'%s' on '%s'", pattern, s);
		}
	}
}

static void expect_refusal(const char *text, const char *message)
{
	struct where *where = NULL;
	struct error err;

	if (where_parse(&where, text, &err) >= 0)
		fail_msg("%s was accepted", text);
	assert_int_equal(err.reason, REASON_INVALID);
	assert_contains(err.message, message);
}

static void mistakes_are_named_with_their_column(void **state)
{
	expect_refusal("", "column 1: expected a field");
	expect_refusal("latncy > 1",
		       "column 1: there is no field 'latncy'; did you mean 'latency'?");
	expect_refusal("latency >", "column 10: expected a value, but the filter ends");
	expect_refusal("latency > fast", "column 11: latency is a whole number");
	expect_refusal("comm == \xc3\xa9 pid",
		       "column 11: expected 'and', 'or' or the end, not 'pid'");
	expect_refusal("(pid", "expected 'and', 'or' or ')'");
	expect_refusal("comm == 'a", "never ends");
	expect_refusal("mem.level == DRAM", "it is one of L1, ");
	expect_refusal("mem.level > L1", "no order");
	expect_refusal("mem == 1", "cannot be compared whole");
	expect_refusal("mem.lvl", "it has op, level");
	expect_refusal("pid ~ 1*", "~ matches text");
	expect_refusal("ip == 0x10000000000000000", "64 bits");
	expect_refusal("comm ~ [a", "without a ]");
	expect_refusal("type == map", "sample, branch");
	expect_refusal("pid \x1b[2J", "\\x1b[2J");
}

static void expect_limit(const char *before, const char *after, int fits, const char *message)
{
	for (int n = fits; n <= fits + 1; n++) {
		CLEANUP(buf_done) struct buf text = { 0 };

		for (int i = 0; i <= 2 * n; i++)
			buf_puts(&text, i < n ? before : i == n ? "pid" : after);
		if (n == fits)
			assert_true(passes(buf_string(&text), parsed("{'type':'sample','pid':1}")));
		else
			expect_refusal(buf_string(&text), message);
	}
}

static void limits_are_exact(void **state)
{
	expect_limit("(", ")", WHERE_DEPTH_MAX, "levels of parentheses");
	expect_limit("pid and ", "", WHERE_TESTS_MAX - 1, "comparisons");
	expect_limit("comm ~ a* or ", "", WHERE_GLOBS_MAX, "patterns");
	expect_limit(" ", "", WHERE_LENGTH_MAX - 3, "longer than");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_kind_of_field_compares),
		cmocka_unit_test(not_binds_before_and_before_or),
		cmocka_unit_test(every_field_is_known_and_absence_is_safe),
		cmocka_unit_test(patterns_equal_those_of_fnmatch),
		cmocka_unit_test(mistakes_are_named_with_their_column),
		cmocka_unit_test(limits_are_exact),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
