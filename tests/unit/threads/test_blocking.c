/* SPDX-License-Identifier: MIT */
#include <semaphore.h>

#include "../seeded.h"
#include "core/blocking.h"
#include "core/loop.h"

struct square {
	struct blocking call;
	sem_t *gate; /* that it waits for */
	uint64_t number, result;
};

static unsigned int n_done, n_freed;

static void square_run(struct blocking *call)
{
	struct square *square = container_of(call, struct square, call);

	if (square->gate)
		sem_wait(square->gate);
	square->result = square->number * square->number;
}

static void square_done(struct blocking *call)
{
	const struct square *square = container_of(call, struct square, call);

	assert_true(call->finished);
	assert_int_equal(square->result, square->number * square->number);
	n_done++;
	blocking_free(call);
}

static void square_free(struct blocking *call)
{
	n_freed++;
	free(container_of(call, struct square, call));
}

static struct blocking *square_start(uint64_t key, uint64_t number, sem_t *gate)
{
	struct square *square = malloc(sizeof(*square));

	*square = (struct square){ { square_run, square_done, square_free, key }, gate, number };
	blocking_start(&square->call);
	return &square->call;
}

static void run_until_freed(unsigned int count)
{
	while (n_freed < count)
		assert_int_equal(loop_turn(true), 0);
}

static void every_call_is_done_once(void **state)
{
	for (uint64_t i = 1; i <= 200; i++)
		square_start(i % 3, i, NULL);
	assert_int_equal(n_done, 0);
	run_until_freed(200);
	assert_int_equal(n_done, 200);
}

static void calls_wait_only_for_their_own_key(void **state)
{
	struct blocking *last = NULL;
	sem_t gate;

	sem_init(&gate, 0, 0);
	for (uint64_t i = 0; i < BLOCKING_PER_KEY + 1; i++)
		last = square_start(1, i, &gate);
	assert_false(last->running);
	square_start(2, 7, NULL);
	run_until_freed(1);
	assert_false(last->running);

	for (uint64_t i = 0; i < BLOCKING_PER_KEY + 1; i++)
		sem_post(&gate);
	run_until_freed(BLOCKING_PER_KEY + 2);
	assert_int_equal(n_done, BLOCKING_PER_KEY + 2);
}

static void hold_much(struct blocking *call)
{
	call->held = BLOCKING_HELD_MAX;
}

static void free_nothing(struct blocking *call)
{
}

static void calls_wait_until_large_results_are_freed(void **state)
{
	struct blocking large = { hold_much, NULL, free_nothing, 1 };
	struct blocking *next;

	blocking_start(&large);
	while (!large.finished)
		assert_int_equal(loop_turn(true), 0);
	next = square_start(1, 3, NULL);
	square_start(2, 4, NULL);
	run_until_freed(1);
	assert_true(blocking_is_held_up(next));

	blocking_free(&large);
	run_until_freed(2);
}

static void a_call_that_is_given_up_is_freed_when_it_returns(void **state)
{
	struct blocking *calls[BLOCKING_PER_KEY + 1];
	sem_t gate;

	sem_init(&gate, 0, 0);
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		calls[i] = square_start(1, i, &gate);
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		blocking_free(calls[i]);
	assert_int_equal(n_freed, 1);

	for (size_t i = 0; i < BLOCKING_PER_KEY; i++)
		sem_post(&gate);
	run_until_freed(ARRAY_SIZE(calls));
	assert_int_equal(n_done, 0);
}

static void closing_does_not_wait_for_a_call_that_blocks(void **state)
{
	struct error err;
	sem_t gate;

	sem_init(&gate, 0, 0);
	blocking_free(square_start(1, 1, &gate));
	blocking_close();
	assert_int_equal(n_freed, 0);

	sem_post(&gate);
	assert_int_equal(blocking_open(&err), 0);
	run_until_freed(1);
}

static int set_up(void **state)
{
	struct error err;

	n_done = n_freed = 0;
	return loop_open(&err) ?: blocking_open(&err);
}

static int tear_down(void **state)
{
	blocking_close();
	loop_close();
	return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_call_is_done_once),
		TEST(calls_wait_only_for_their_own_key),
		TEST(calls_wait_until_large_results_are_freed),
		TEST(a_call_that_is_given_up_is_freed_when_it_returns),
		TEST(closing_does_not_wait_for_a_call_that_blocks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
