/* SPDX-License-Identifier: MIT */
/* Taking turns, and getting no turn at all. */
#include "../seeded.h"
#include "source/perf/shortfall.h"

static struct shortfall shortfall;
static bool starved;

/* One thread with a counter on each of two CPUs. All times are milliseconds. */
static uint64_t read_thread(uint64_t enabled, uint64_t on_first, uint64_t on_second, bool last)
{
	starved = false;
	shortfall_begin(&shortfall);
	shortfall_add(&shortfall, 7, enabled * NS_PER_MS, on_first * NS_PER_MS);
	shortfall_add(&shortfall, 7, enabled * NS_PER_MS, on_second * NS_PER_MS);
	return shortfall_end(&shortfall, last, &starved) / NS_PER_MS;
}

static void only_a_long_wait_for_a_turn_is_starving(void **state)
{
	shortfall = (struct shortfall){ 0 };
	assert_int_equal(read_thread(100, 60, 40, false), 0);
	assert_int_equal(read_thread(200, 100, 50, false), 50);
	assert_int_equal(read_thread(600, 100, 50, false), 450);
	assert_false(starved);
	assert_int_equal(read_thread(800, 100, 50, false), 650);
	assert_true(starved);
	read_thread(900, 101, 50, false);
	assert_false(starved);
}

static void an_event_that_never_ran_is_judged_at_the_end_at_the_latest(void **state)
{
	shortfall = (struct shortfall){ 0 };
	assert_int_equal(read_thread(0, 0, 0, true), 0);
	assert_false(starved);
	assert_int_equal(read_thread(10, 0, 0, false), 0);
	assert_false(starved);
	assert_int_equal(read_thread(12, 0, 0, true), 12);
	assert_true(starved);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_long_wait_for_a_turn_is_starving),
		cmocka_unit_test(an_event_that_never_ran_is_judged_at_the_end_at_the_latest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
