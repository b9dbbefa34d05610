/* SPDX-License-Identifier: MIT */
/* Which ids a batch of branches keeps, on a kernel whose tasks can take over each other's event. */
#include "../seeded.h"
#include "source/perf/bts.h"

/* No real task has such ids. */
#define TASK(pid, tid) ((uint64_t)(5000000 + (tid)) << 32 | (5000000 + (pid)))

static struct bts_shared shared;
static struct bts_trace trace;

/* Each task comes with the copy of the event that it runs on. */
static void switch_tasks(uint64_t from, uint64_t from_copy, uint64_t to, uint64_t to_copy)
{
	bts_take_switch(&shared, &trace, from, from_copy, true);
	bts_take_switch(&shared, &trace, to, to_copy, false);
}

static uint64_t unknown_in_next_batch(void)
{
	bts_take_batch(&trace, trace.batch_key + 1);
	return trace.batch_mixed;
}

static int reset(void **state)
{
	bts_shared_done(&shared);
	shared = (struct bts_shared){ 0 };
	trace = (struct bts_trace){ 0 };
	return 0;
}

static void a_batch_of_two_tasks_keeps_only_the_ids_that_they_share(void **state)
{
	switch_tasks(TASK(1, 1), 7, TASK(1, 2), 7);
	assert_int_equal(unknown_in_next_batch(), HAS(TID));
	assert_int_equal(unknown_in_next_batch(), 0);
	switch_tasks(TASK(1, 2), 7, TASK(3, 3), 7);
	assert_int_equal(unknown_in_next_batch(), HAS(PID) | HAS(TID));
	switch_tasks(TASK(3, 3), 7, TASK(4, 4), 8);
	assert_int_equal(unknown_in_next_batch(), 0);
}

/* The kernel writes no record for a batch without branches. */
static void an_empty_batch_of_two_tasks_costs_the_next_task_nothing(void **state)
{
	switch_tasks(TASK(1, 1), 7, TASK(1, 2), 7);
	switch_tasks(TASK(1, 2), 7, TASK(3, 3), 8);
	assert_int_equal(unknown_in_next_batch(), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(a_batch_of_two_tasks_keeps_only_the_ids_that_they_share,
					  reset),
		cmocka_unit_test_teardown(an_empty_batch_of_two_tasks_costs_the_next_task_nothing,
					  reset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
