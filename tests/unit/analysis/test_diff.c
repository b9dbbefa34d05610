// SPDX-License-Identifier: MIT
/* Names that last between runs, and the error rates of the verdicts on seeded random runs. */
#include <math.h>

#include "analysis/diff/diff.h"
#include "fixture.h"

#define PAIRS 300

static void test_names_lose_what_changes(void **state)
{
	static const char *const cases[][4] = {
		/* key, name, dso, result */
		{ "function", "triad.constprop.0.isra.0", "/a/old", "triad" },
		{ "function", "ns::f [clone .cold]", "/a/old", "ns::f" },
		{ "function", "main.partition", "/a/old", "main.partition" },
		{ "function", "main.run.func1", "/a/old", "main.run.func1" },
		{ "function", "libz.so.1+0x3340", "/lib/libz.so.1.2.13", "[libz.so]" },
		{ "function", "[unknown]", "/a/old", "[new]" },
		{ "function", "[unknown]", "[kernel]", "[kernel]" },
		{ "object", "[anon:0x7f31c0404000]+0x40", NULL, "[anon]" },
		{ "object", "[anon:arena]", NULL, "[anon:arena]" },
		{ "object", "[stack:815]", NULL, "[stack]" },
		{ "object", "buffer.3", NULL, "buffer" },
		{ "object", "table[3].hits", NULL, "table[3].hits" },
		{ "object", "old:.bss", NULL, "new:.bss" },
		{ "object", "/tmp/a/older", NULL, "older" },
		{ "object", "/tmp/a/segment.2+0x1000", NULL, "segment.2" },
		{ "site", "add_order (orders.cc:9)", NULL, "add_order (orders.cc)" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CLEANUP(json_object_putp) struct json_object *json = json_object_new_object();
		CLEANUP(buf_done) struct buf name = { 0 };

		json_set_string(json, cases[i][0], cases[i][1]);
		json_set_string(json, "dso", cases[i][2]);
		name_add(&name, json, cases[i][0], &(struct program_names){ "old", "new" });
		assert_string_equal(buf_string(&name), cases[i][3]);
	}
}

static void test_events_lose_their_period(void **state)
{
	static const char *const cases[][2] = {
		{ "page-faults/period=9/u", "page-faults:u" },
		{ "cycles:upp", "cycles:u" },
		{ "cpu/mem-loads,freq=99,ldlat=30/P", "cpu/mem-loads,ldlat=30" },
		{ "mem:stats.rx:w", "mem:stats.rx:w" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CLEANUP(buf_done) struct buf name = { 0 };

		event_name_add(&name, cases[i][0]);
		assert_string_equal(buf_string(&name), cases[i][1]);
	}
}

/* How many of @events are sampled, each with a chance of 1 in @period: a Poisson count. */
static size_t draw_samples(unsigned short seed[3], double events, uint64_t period)
{
	size_t n = 0;

	for (double left = events / (double)period; (left += log(1 - erand48(seed))) > 0;)
		n++;
	return n;
}

/*
 * A run of 60 functions with a long tail. The second has 200,000 events, times @factor. With a
 * @period of 0, each function has one of its own. Latencies are mostly short, and a few long.
 */
static struct json_object *draw_run(unsigned short seed[3], uint64_t period, double factor)
{
	struct json_object *answer;
	struct fixture *f;

	assert_int_equal(fixture_start(&f, BIT(REPORT_CODE)), 0);
	f->query.for_diff = true;
	for (int i = 1; i <= 60; i++) {
		const uint64_t own = period ?: 50 + (uint64_t)nrand48(seed) % 100;
		char name[8];

		snprintf(name, sizeof(name), "f%d", i);
		for (size_t n = draw_samples(seed, 8e5 / i / i * (i == 2 ? factor : 1), own); n--;)
			PUT(f, 1, .tid = PID, .sym = name, .period = own,
			    .latency = nrand48(seed) % 20 ? 5 : 300);
	}
	ask(f, REPORT_CODE);
	answer = STEAL(f->answer);
	fixture_teardown((void **)&f);
	return answer;
}

/* In how many pairs @name, or any row for NULL, changed beyond noise. */
static int count_alarms(unsigned short seed[3], double factor, const char *name)
{
	static const uint64_t periods[][2] = { { 100, 100 }, { 130, 70 }, { 0, 0 }, { 100, 5000 } };
	int alarms = 0;

	for (size_t pair = 0; pair < PAIRS; pair++) {
		/* The last has too few samples to find a change. */
		const uint64_t *period = periods[pair % (ARRAY_SIZE(periods) - !!name)];
		struct json_object *answers[] = { draw_run(seed, period[0], 1),
						  draw_run(seed, period[1], factor) };
		CLEANUP(json_object_putp) struct json_object *diff = NULL;
		struct json_object *rows;
		struct error err;
		bool alarm;

		assert_int_equal(
			diff_to_json(&diff, REPORT_CODE, answers, &(struct diff_query){ 0 }, &err),
			0);
		rows = json_get(diff, "rows", json_type_array);
		alarm = !name && !startswith(json_get_string(diff, "summary"), "No change exceeds");
		for (size_t i = 0; name && i < json_length(rows); i++) {
			struct json_object *row = json_object_array_get_idx(rows, i);

			alarm |= streq(json_get_string(row, "name"), name) &&
				 streq(json_get_string(row, "verdict"),
				       factor > 1 ? "more" : "less");
		}
		alarms += alarm;
		json_object_put(answers[BEFORE]);
		json_object_put(answers[AFTER]);
	}
	print_message("%d of %d pairs\n", alarms, PAIRS);
	return alarms;
}

static void test_like_runs_raise_few_alarms(void **state)
{
	assert_in_range(count_alarms((unsigned short[]){ 1, 2, 3 }, 1, NULL), 0, PAIRS / 20 - 1);
}

static void test_a_planted_change_is_found(void **state)
{
	assert_in_range(count_alarms((unsigned short[]){ 4, 5, 6 }, 1.2, "f2"), PAIRS * 19 / 20,
			PAIRS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_names_lose_what_changes),
		cmocka_unit_test(test_events_lose_their_period),
		cmocka_unit_test(test_like_runs_raise_few_alarms),
		cmocka_unit_test(test_a_planted_change_is_found),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
