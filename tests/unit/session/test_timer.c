/* SPDX-License-Identifier: MIT */
#include "../seeded.h"
#include "core/timer.h"

static bool no_memory;

static void *realloc_or_fail(void *old, size_t size)
{
	return no_memory ? NULL : realloc(old, size);
}

static void a_timer_that_was_made_can_be_armed_without_memory(void **state)
{
	struct event *timers[5000];
	struct event_base *base;
	size_t n = 0;

	event_set_mem_functions(malloc, realloc_or_fail, free);
	base = event_base_new();
	for (; n < ARRAY_SIZE(timers); n++) {
		no_memory = n >= 1000;
		timers[n] = timer_new(base, NULL, NULL);
		if (!timers[n])
			break;
	}
	assert_in_range(n, 1000, ARRAY_SIZE(timers) - 1);

	for (size_t i = 0; i < n; i++) {
		timer_arm(timers[i], NS_PER_S);
		assert_true(evtimer_pending(timers[i], NULL));
	}
	while (n)
		event_drop(timers[--n]);
	event_base_free(base);
	no_memory = false;
}

static void ask(int fd, short what, void *context)
{
	timer_kick(context);
}

static void count(int fd, short what, void *context)
{
	++*(int *)context;
}

/* As by requests for one session, which are served before its drain in every turn. */
static void a_timer_that_is_kicked_in_every_turn_fires(void **state)
{
	struct event_base *base = event_base_new();
	int fired = 0;
	struct event *target = evtimer_new(base, count, &fired);
	struct event *asker = evtimer_new(base, ask, target);

	timer_kick(target);
	for (int turn = 0; turn < 100; turn++) {
		event_active(asker, EV_TIMEOUT, 0);
		event_base_loop(base, EVLOOP_ONCE);
	}
	assert_in_range(fired, 50, 100);

	event_free(asker);
	event_free(target);
	event_base_free(base);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_timer_that_was_made_can_be_armed_without_memory),
		cmocka_unit_test(a_timer_that_is_kicked_in_every_turn_fires),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
