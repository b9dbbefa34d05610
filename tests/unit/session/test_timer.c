/* SPDX-License-Identifier: MIT */
#include "../seeded.h"
#include "core/loop.h"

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
		cmocka_unit_test(a_timer_that_is_kicked_in_every_turn_fires),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
