/* SPDX-License-Identifier: MIT */
/* When attaching gives up, on a scripted clock and a process whose threads are always busy. */
#include "../seeded.h"
#include "access/ptrace_access.h"
#include "target/attach.h"
#include "target/merge.h"

#define PID 100

static uint64_t now;
static unsigned int drains;
static bool (*drain_brings_thread)(void);

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	*tp = (struct timespec){ (time_t)(now / NS_PER_S), (long)(now % NS_PER_S) };
	return 0;
}

__typeof__(job_has_time) __wrap_job_has_time;
__typeof__(merge_step) __wrap_merge_step;
__typeof__(ptrace_access_check) __wrap_ptrace_access_check;

bool __wrap_job_has_time(void)
{
	return true;
}

int __wrap_merge_step(struct target *target, uint64_t time)
{
	struct record record = { RECORD_TASK, .task = { .pid = PID, .tid = PID + drains } };

	if (time <= target->merged)
		return 0;
	target->merged = time;
	if (!drains++ || drain_brings_thread())
		assert_int_equal(tasks_apply(target->tasks, &record), 0);
	return 0;
}

int __wrap_ptrace_access_check(const struct peer *peer, uint32_t pid, uint32_t tid,
			       struct thread_facts *ret, struct error *err)
{
	*ret = (struct thread_facts){ .pid = pid, .busy = true };
	return 0;
}

static int open_on_thread(struct sampler *sampler, uint32_t tid, struct error *err)
{
	return 0;
}

/* Returns how many threads it has covered, or its error. */
static int attach(bool (*brings_thread)(void), struct error *err)
{
	static const struct sampler_ops ops = { .attach_thread = open_on_thread };
	struct sampler sampler = { .ops = &ops, .coverage = calloc(1, sizeof(*sampler.coverage)) };
	struct target target = { .tasks = tasks_new() };
	struct input input = { .target = &target, .sampler = &sampler };
	int r;

	now = NS_PER_S;
	drains = 0;
	drain_brings_thread = brings_thread;
	list_init(&target.listeners);
	while ((r = attach_step(&input, err)) > 0)
		now += NS_PER_US;
	r = r ?: (int)sampler.coverage->threads.count;
	coverage_free(sampler.coverage);
	tasks_free(target.tasks);
	return r;
}

/* The passes before it have only waited for the busy thread. */
static bool once_after_a_stall(void)
{
	now += drains == 20 ? 10 * NS_PER_S : 0;
	return drains == 20;
}

static bool in_every_other_pass(void)
{
	now += 10 * NS_PER_MS;
	return drains % 2;
}

static void a_stall_does_not_refuse_a_quiet_process(void **state)
{
	struct error err;

	assert_int_equal(attach(once_after_a_stall, &err), 2);
}

static void threads_that_keep_coming_are_refused(void **state)
{
	struct error err;

	assert_int_equal(attach(in_every_other_pass, &err), -EAGAIN);
	assert_contains(err.message, "come and go too fast");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_stall_does_not_refuse_a_quiet_process),
		cmocka_unit_test(threads_that_keep_coming_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
