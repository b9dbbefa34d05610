/* SPDX-License-Identifier: MIT */
#include "core/loop.h"

#include <event2/event_struct.h>

#define JOBS_TIME (4 * JOB_SLICE) /* for all jobs in one turn */
#define WAIT_TIME (250 * NS_PER_US)

DEFINE_CLEANUP(struct event_config, event_config_free)

static struct {
	struct event_base *base;
	struct event *runner;
	struct list jobs;
	uint64_t turn, job_began, jobs_ns;
} loop;

static void loop_run_jobs(int fd, short what, void *context)
{
	while (!list_empty(&loop.jobs) && loop.jobs_ns < JOBS_TIME) {
		struct job *job = list_first(&loop.jobs, struct job, in_queue);

		list_remove(&job->in_queue);
		loop.job_began = now_ns();
		job->run(job);
		loop.jobs_ns += now_ns() - loop.job_began;
	}
	if (!list_empty(&loop.jobs))
		timer_arm(loop.runner, 0);
}

int loop_open(struct error *err)
{
	CLEANUP(event_config_freep) struct event_config *config = event_config_new();

	event_config_require_features(config, EV_FEATURE_ET);
	event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
					      EVENT_BASE_FLAG_PRECISE_TIMER |
					      EVENT_BASE_FLAG_NO_CACHE_TIME);
	loop.base = event_base_new_with_config(config);
	if (!loop.base)
		return error_set(err, -EIO, REASON_FAILED, "cannot set up the event loop: %s",
				 strerror(errno));
	list_init(&loop.jobs);
	loop.runner = timer_new(loop_run_jobs, NULL);
	return 0;
}

void loop_close(void)
{
	loop.runner = event_drop(loop.runner);
	if (loop.base)
		event_base_free(STEAL(loop.base));
}

struct event_base *loop_base(void)
{
	return loop.base;
}

int loop_turn(bool wait)
{
	loop.turn++;
	loop.jobs_ns = 0;
	return event_base_loop(loop.base, EVLOOP_ONCE | (wait ? 0 : EVLOOP_NONBLOCK)) < 0 ? -errno
											  : 0;
}

uint64_t loop_turns(void)
{
	return loop.turn;
}

struct event *timer_new(event_callback_fn callback, void *context)
{
	return evtimer_new(loop.base, callback, context);
}

void timer_arm(struct event *timer, uint64_t ns)
{
	struct timeval after = { (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S / NS_PER_US) };

	evtimer_add(timer, &after);
}

void timer_kick(struct event *timer)
{
	if (!(timer->ev_evcallback.evcb_flags & EVLIST_ACTIVE))
		timer_arm(timer, 0);
}

struct event *event_watch(int fd, short what, event_callback_fn callback, void *context)
{
	struct event *event = event_new(loop.base, fd, what, callback, context);

	return event_add(event, NULL) == 0 ? event : event_drop(event);
}

struct event *event_drop(struct event *event)
{
	if (event)
		event_free(event);
	return NULL;
}

static void job_wake(int fd, short what, void *job)
{
	job_start(job);
}

void job_init(struct job *job, void (*run)(struct job *job))
{
	*job = (struct job){ run, .timer = timer_new(job_wake, job) };
	list_init(&job->in_queue);
}

void job_done(struct job *job)
{
	list_remove(&job->in_queue);
	job->timer = event_drop(job->timer);
}

void job_start(struct job *job)
{
	if (list_empty(&job->in_queue))
		list_append(&loop.jobs, &job->in_queue);
	event_active(loop.runner, EV_TIMEOUT, 0);
}

void job_continue(struct job *job, int step)
{
	timer_arm(job->timer, step == STEP_WAIT ? WAIT_TIME : 0);
}

bool job_has_time(void)
{
	return now_ns() - loop.job_began < JOB_SLICE;
}
