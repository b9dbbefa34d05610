/* SPDX-License-Identifier: MIT */
/* The control law of --max-rate, against loads whose rate is known. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "session/rate_control.h"

#define TICK (100 * NS_PER_MS)

struct loop {
	uint64_t period, floor, budget, steps;
	uint64_t elapsed, now, repaid;
	double events; /* since the last decision */
};

/* Runs it for @ticks under @rate events a second. Returns the samples that were taken. */
static double run(struct loop *loop, double rate, int ticks)
{
	double taken = 0;

	while (ticks--) {
		uint64_t next, least;

		loop->events += rate / 10;
		loop->elapsed += TICK;
		taken += rate / 10 / (double)loop->period;
		loop->now += TICK;
		loop->repaid = rate_control_charge(loop->repaid, loop->budget,
						   (uint64_t)(rate / 10 / (double)loop->period),
						   loop->now);
		least = rate_control_least(loop->period, loop->floor, loop->repaid, loop->now);
		next = rate_control_period(loop->period, least, loop->budget,
					   (uint64_t)(loop->events / (double)loop->period),
					   loop->elapsed);
		if (!next)
			continue;
		assert_true(next >= loop->floor);
		loop->steps += next != loop->period;
		loop->period = next;
		loop->events = 0;
		loop->elapsed = 0;
	}
	return taken;
}

static void test_a_steady_load_settles_within_the_budget(void **state)
{
	static const uint64_t floors[] = { 1, 2, 10007 }, budgets[] = { 20, 1000, 100000 };
	static const double excess[] = { 1.1, 1.4, 2, 3.3, 50, 12345 };

	for (size_t i = 0; i < ARRAY_SIZE(floors) * ARRAY_SIZE(budgets) * ARRAY_SIZE(excess); i++) {
		struct loop loop = { floors[i % 3], floors[i % 3], budgets[i / 3 % 3] };
		const double rate = excess[i / 9] * (double)(loop.floor * loop.budget);
		double taken;

		run(&loop, rate, 30);
		assert_in_range(loop.steps, 1, 2);
		loop.steps = 0;
		taken = run(&loop, rate, 1000) / 100;
		assert_int_equal(loop.steps, 0);
		assert_true(taken <= (double)loop.budget && taken >= 0.4 * (double)loop.budget);
	}
}

static void test_bursts_stay_within_the_budget_on_average(void **state)
{
	static const int lengths[] = { 1, 3, 20 }, pauses[] = { 2, 15, 35, 100, 600 };

	for (size_t i = 0; i < ARRAY_SIZE(lengths) * ARRAY_SIZE(pauses); i++) {
		struct loop loop = { 1, 1, 2000 };
		double taken = 0;

		for (int burst = 0; burst < 100; burst++)
			taken += run(&loop, 400000, lengths[i % 3]) + run(&loop, 0, pauses[i / 3]);
		/* The last burst may be yet unpaid. */
		assert_true(taken <= 2000.0 * (double)loop.now / NS_PER_S + 45000);
	}
}

static void test_a_burst_is_answered_at_the_first_look(void **state)
{
	assert_int_equal(rate_control_period(1, 1, 1000, 40000, TICK), 501);
}

static void test_a_few_samples_prove_nothing(void **state)
{
	assert_int_equal(rate_control_period(1000, 1, 100, 20, TICK / 10), 0);
	assert_int_equal(rate_control_period(1000, 1, 1000, 140, TICK), 0);
	assert_int_equal(rate_control_period(1000, 1, 1000, 0, 0), 0);
}

static void test_an_idle_target_brings_it_down_by_steps_to_the_floor(void **state)
{
	struct loop loop = { 1000000, 7, 1000 };

	run(&loop, 0, 10);
	assert_int_equal(loop.period, 62501);
	run(&loop, 0, 100);
	assert_int_equal(loop.period, 7);
	assert_int_equal(loop.steps, 5);
}

static void test_extremes_do_not_overflow(void **state)
{
	assert_int_equal(rate_control_period(BIT(59), 1, 1, UINT64_MAX, 1), BIT(60) + 1);
	assert_int_equal(rate_control_period(5, 5, UINT64_MAX, 1, UINT64_MAX), 5);
	assert_int_equal(rate_control_charge(BIT(63), 1, UINT64_MAX, 1), BIT(63));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_steady_load_settles_within_the_budget),
		cmocka_unit_test(test_bursts_stay_within_the_budget_on_average),
		cmocka_unit_test(test_a_burst_is_answered_at_the_first_look),
		cmocka_unit_test(test_a_few_samples_prove_nothing),
		cmocka_unit_test(test_an_idle_target_brings_it_down_by_steps_to_the_floor),
		cmocka_unit_test(test_extremes_do_not_overflow),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
