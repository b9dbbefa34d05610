/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <stdatomic.h>

#include "../seeded.h"
#include "pmu/plan.h"
#include "source/perf/remap_events.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __wrap_perf_event_open(void);
int __wrap_close(int fd);
int __real_close(int fd);

static atomic_int n_opened, n_closed;

int __wrap_perf_event_open(void)
{
	n_opened++;
	return open("/dev/null", O_RDONLY | O_CLOEXEC);
}

int __wrap_close(int fd)
{
	n_closed++;
	return __real_close(fd);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void many_calls_share_the_events_and_a_thread_closes_them(void **state)
{
	CLEANUP(freep) struct plan_event *events = calloc(1 + REMAP_EVENTS, sizeof(*events));
	const struct plan plan = { events, 1 + REMAP_EVENTS };

	for (int i = 0; i < 20; i++) {
		remap_events_linger(&plan);
		usleep(1000);
	}
	assert_in_range(n_opened, REMAP_EVENTS, 10 * REMAP_EVENTS);
	for (int i = 0; i < 6000 && n_closed < n_opened; i++)
		usleep(10000);
	assert_int_equal(n_closed, n_opened);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(many_calls_share_the_events_and_a_thread_closes_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
