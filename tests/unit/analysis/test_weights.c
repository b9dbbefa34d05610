// SPDX-License-Identifier: MIT
/* Every figure of a report weighs a sample by its period; and what the limits say. */
#include "fixture.h"

#define FAR (DATA + 4 * MIB)

/* By samples `rare` has 90%, and by events 10%. */
static void put_steered(struct fixture *f)
{
	PUT(f, 9, .tid = 101, DATA, LOAD_L1, 5, .period = 10, .sym = "rare", .from = 0x100);
	PUT(f, 1, .tid = 102, FAR, LOAD_RAM, 300, .period = 810, .sym = "busy", .from = 0x200,
	    .mispredicted = true);
}

static void test_rows_weigh_their_periods(void **state)
{
	static const struct {
		enum report_kind kind;
		const char *row, *key, *value;
	} firsts[] = {
		{ REPORT_MEM, "/levels/0", "level", "RAM" },
		{ REPORT_CODE, "/functions/0", "function", "busy" },
		{ REPORT_DATA, "/objects/0/code/0", "function", "busy" },
		{ REPORT_DATA, "/objects/0/threads/0", "tid", "102" },
		{ REPORT_PAGES, "/pages/0", "addr", "0x10400000" },
		{ REPORT_PAGES, "/regions/0", "addr", "0x10400000" },
		{ REPORT_BRANCHES, "/edges/0", "from/addr", "0x200" },
	};
	struct fixture *f = *state;

	put_steered(f);
	for (size_t i = 0; i < ARRAY_SIZE(firsts); i++) {
		const char *const expected[][2] = { { firsts[i].key, firsts[i].value },
						    { "estimate", "810" },
						    { "share", "0.9" } };

		ask(f, firsts[i].kind);
		for (size_t k = 0; k < ARRAY_SIZE(expected); k++) {
			char pointer[64];

			snprintf(pointer, sizeof(pointer), "%s/%s", firsts[i].row, expected[k][0]);
			assert_at(f, pointer, expected[k][1]);
		}
		assert_at(f, "/events/0/estimate", "900");
		assert_says(limits_of(f, "method"), "The period varied");
	}
	assert_says(at(f, "/summary"), "90.0% were mispredicted");
}

static void test_percentiles_weigh_their_periods(void **state)
{
	struct fixture *f = *state;

	put_steered(f);
	ask(f, REPORT_DATA);
	assert_at(f, "/objects/0/latency/median", "300");
}

static void test_a_levels_flags_weigh_their_periods(void **state)
{
	struct fixture *f = *state;

	PUT(f, 3, .tid = 101, DATA, LOAD_HITM, .period = 1);
	PUT(f, 1, .tid = 101, DATA, LOCKED_HITM, .period = 97);
	ask(f, REPORT_MEM);
	assert_at(f, "/levels/0/locked", "1");
	assert_at(f, "/levels/0/locked_share", "0.97");
}

static void test_the_config_gives_a_missing_period(void **state)
{
	struct fixture *f = *state;

	PUT(f, 2, .tid = 101, .sym = "early");
	put_json(f, "{'type':'config','gen':2,'events':[{'name':'loads','period':80}]}");
	PUT(f, 1, .tid = 101, .sym = "late");
	ask(f, REPORT_CODE);
	assert_at(f, "/functions/0/function", "late");
	assert_at(f, "/functions/0/share", "0.8");

	put_json(f, "{'type':'config','gen':3,'events':[{'name':'loads','frequency':99}]}");
	PUT(f, 5, .tid = 101, .sym = "late");
	ask(f, REPORT_CODE);
	assert_at(f, "/functions/0/estimate", "absent");
	assert_says(limits_of(f, "partial"), "5 samples have no period");
}

static void test_huge_periods_do_not_wrap(void **state)
{
	struct fixture *f = *state;

	PUT(f, 2, .tid = 101, DATA, LOAD_RAM, 7, .period = BIT(63));
	ask(f, REPORT_DATA);
	assert_at(f, "/objects/0/estimate", "9223372036854775807");
	assert_at(f, "/objects/0/latency/median", "7");
}

static void test_loads_without_a_latency_rank_lowest(void **state)
{
	struct fixture *f = *state;

	PUT(f, 95, .tid = 101, DATA, IBS_L1);
	PUT(f, 5, .tid = 101, DATA, IBS_L3, 400);
	PUT(f, 900, .tid = 101, DATA, STORE);
	for (int i = 0; i < 2; i++) {
		ask(f, i ? REPORT_CODE : REPORT_DATA);
		assert_at(f, i ? "/functions/0/latency" : "/objects/0/latency",
			  "{ \"p99\": 400, \"max\": 400 }");
		assert_says(limits_of(f, "partial"), "95 loads hit L1 and have no latency");
	}
}

static void test_a_sample_without_a_tid_is_not_the_main_threads(void **state)
{
	struct fixture *f = *state;

	PUT(f, 2, .tid = PID, DATA);
	PUT(f, 3, .addr = DATA);
	ask(f, REPORT_DATA);
	assert_at(f, "/objects/0/threads/0/pid", "100");
	assert_at(f, "/objects/0/threads/0/tid", "absent");
	assert_at(f, "/objects/0/threads/1/samples", "2");
	assert_says(limits_of(f, "partial"), "3 samples have no thread id");
	ask(f, REPORT_PAGES);
	assert_at(f, "/working_set/pages", "1");
}

static void test_the_limits_count_what_has_no_name(void **state)
{
	struct fixture *f = *state;

	PUT(f, 6, .tid = 101, DATA, .sym = "known", .period = 10);
	ask(f, REPORT_DATA);
	assert_string_equal(limits_of(f, "unnamed"), "");

	PUT(f, 3, .tid = 101, 0x500, .sym = "known", .period = 10);
	PUT(f, 1, .tid = 101, DATA, .period = 110);
	for (int i = 0; i < 2; i++) {
		ask(f, i ? REPORT_PAGES : REPORT_DATA);
		assert_string_equal(limits_of(f, "unnamed"),
				    "The code of 1 of 10 samples (55%) has no name: 1 outside "
				    "every known mapping."
				    "The data of 3 of 10 samples (15%) has no name: 3 outside "
				    "every known mapping.");
	}
}

static void put_troubles(struct fixture *f, const char *source)
{
	put_json(f, "{'type':'header','format':1,'source':'%s','clock':'monotonic'}", source);
	put_json(f, "{'type':'lost','gen':1,'stage':'kernel','count':3}");
	put_json(f, "{'type':'state','state':'throttled','active':true}");
	put_json(f, "{'type':'task','change':'exit','pid':7,'tid':7}");
	PUT(f, 1, .tid = 101, DATA);
}

static void test_a_perf_data_gets_no_advice_on_our_options(void **state)
{
	struct fixture *f = *state;

	put_troubles(f, "replay");
	for (enum report_kind kind = 0; kind < REPORT_KIND_COUNT; kind++) {
		ask(f, kind);
		assert_says(limits_of(f, "loss"), "were lost in the kernel's ring.");
		assert_silent(limits_of(f, NULL), "-c");
		assert_silent(limits_of(f, NULL), "--buffer");
		assert_silent(limits_of(f, NULL), "--phys");
	}
}

static void test_advice_names_the_option_that_set_the_rate(void **state)
{
	struct fixture *f = *state;

	put_troubles(f, "perf");
	ask(f, REPORT_CODE);
	assert_says(limits_of(f, "loss"), "try a larger --buffer or a longer period (-c)");
	put_json(f, "{'type':'config','gen':2,'events':[{'name':'loads','frequency':99}]}");
	ask(f, REPORT_CODE);
	assert_says(limits_of(f, "few-samples"), "a higher frequency (-F)");
	put_json(f, "{'type':'config','gen':3,'cause':'max-rate','events':[]}");
	ask(f, REPORT_CODE);
	assert_says(limits_of(f, "throttled"), "a lower --max-rate");
}

/* `top` asks again and again, and the pages are sorted each time. */
static void test_pages_go_on_counting_after_an_answer(void **state)
{
	struct fixture *f = *state;
	const void *identity = NULL;

	f->query.rows = 2;
	for (uint64_t round = 1; round <= 3; round++) {
		struct json_object *first;

		for (uint64_t page = 1000; page--;)
			PUT(f, page == 777 ? 3 : 1 + (page == 5), .tid = 101 + page % 2,
			    DATA + page * 4096, .sym = round == 2 ? "other" : "one");
		ask(f, REPORT_PAGES);
		assert_at(f, "/pages/0/addr", "0x10309000");
		assert_at(f, "/pages/1/addr", "0x10005000");
		assert_at(f, "/working_set/pages", "1000");
		assert_at(f, "/omitted", "998");
		assert_int_equal(json_pointer_get(f->answer, "/pages/0", &first), 0);
		assert_int_equal(json_get_uint(first, "samples"), 3 * round);
		assert_ptr_equal(json_object_get_userdata(first),
				 identity ?: json_object_get_userdata(first));
		identity = json_object_get_userdata(first);
	}
	assert_at(f, "/pages/0/code/0/samples", "6");
	assert_at(f, "/regions/0/pages", "512");
	assert_at(f, "/regions/0/threads/0/samples", "771");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_rows_weigh_their_periods),
		TEST(test_percentiles_weigh_their_periods),
		TEST(test_a_levels_flags_weigh_their_periods),
		TEST(test_the_config_gives_a_missing_period),
		TEST(test_huge_periods_do_not_wrap),
		TEST(test_loads_without_a_latency_rank_lowest),
		TEST(test_a_sample_without_a_tid_is_not_the_main_threads),
		TEST(test_the_limits_count_what_has_no_name),
		TEST(test_a_perf_data_gets_no_advice_on_our_options),
		TEST(test_advice_names_the_option_that_set_the_rate),
		TEST(test_pages_go_on_counting_after_an_answer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
