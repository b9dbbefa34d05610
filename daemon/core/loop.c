/* SPDX-License-Identifier: MIT */
#include "core/loop.h"

#include <event2/event_struct.h>

#define COMMON_WEIGHT 4 /* the jobs that work for all get as much time as that many users */
#define WAIT_TIME (250 * NS_PER_US)

DEFINE_CLEANUP(struct event_config, event_config_free)

static struct {
	struct event_base *base;
	struct list queues; /* that have jobs */
	struct list later; /* jobs for the next turn */
	struct job_queue common, *running;
	uint64_t least; /* the time that the running queue had used, when it was chosen */
	uint64_t job_began;
} loop;

static struct job *loop_next_job(void)
{
	struct job_queue *next = NULL;

	list_for_each(struct job_queue, queue, &loop.queues, in_loop)
		if (list_empty(&queue->jobs))
			list_remove(&queue->in_loop);
		else if (!next || queue->used < next->used)
			next = queue;
	loop.running = next;
	return next ? list_first(&next->jobs, struct job, in_queue) : NULL;
}

static void loop_run_jobs(void)
{
	uint64_t now = now_ns();
	const uint64_t end = now + JOB_SLICE;

	for (struct job *job; now < end && (job = loop_next_job());) {
		loop.least = loop.running->used;
		loop.job_began = now;
		list_remove(&job->in_queue);
		job->run(job);
		now = now_ns();
		if (loop.running)
			loop.running->used += (now - loop.job_began) /
					      (loop.running == &loop.common ? COMMON_WEIGHT : 1);
	}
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
	list_init(&loop.queues);
	list_init(&loop.later);
	job_queue_init(&loop.common);
	return 0;
}

void loop_close(void)
{
	if (loop.base)
		event_base_free(STEAL(loop.base));
}

struct event_base *loop_base(void)
{
	return loop.base;
}

int loop_turn(bool wait)
{
	list_for_each(struct job, job, &loop.later, in_later)
		job_start(job);
	if (event_base_loop(loop.base,
			    EVLOOP_ONCE | (wait && !loop_next_job() ? 0 : EVLOOP_NONBLOCK)) < 0)
		return -errno;
	loop_run_jobs();
	return 0;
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

void job_wake(int fd, short what, void *job)
{
	job_start(job);
}

void job_queue_init(struct job_queue *queue)
{
	list_init(&queue->jobs);
	list_init(&queue->in_loop);
	queue->used = 0;
}

void job_queue_done(struct job_queue *queue)
{
	list_remove(&queue->in_loop);
	if (loop.running == queue)
		loop.running = NULL;
}

void job_init(struct job *job, void (*run)(struct job *job))
{
	*job = (struct job){ run, .timer = timer_new(job_wake, job) };
	list_init(&job->in_queue);
	list_init(&job->in_later);
}

void job_done(struct job *job)
{
	list_remove(&job->in_queue);
	list_remove(&job->in_later);
	job->timer = event_drop(job->timer);
}

void job_start(struct job *job)
{
	struct job_queue *queue = job->queue ?: &loop.common;

	list_remove(&job->in_later);
	if (list_empty(&job->in_queue))
		list_append(&queue->jobs, &job->in_queue);
	if (list_empty(&queue->in_loop))
		list_append(&loop.queues, &queue->in_loop);
	/* Time that it had no use for is not saved up. */
	queue->used = MAX(queue->used, loop.least);
}

void job_continue(struct job *job, int step)
{
	if (step == STEP_WAIT)
		timer_arm(job->timer, WAIT_TIME);
	else if (list_empty(&job->in_later))
		list_append(&loop.later, &job->in_later);
}

bool job_has_time(void)
{
	return now_ns() - loop.job_began < JOB_SLICE;
}
