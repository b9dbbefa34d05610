/* SPDX-License-Identifier: MIT */
/*
 * The daemon's one event loop. Nothing that runs on it may take long, or the rings would overflow
 * and requests would wait. Slow work is therefore a job, which does a few steps at a time.
 *
 * Each user has a queue of jobs. The next job comes from the queue that has had the least time, so
 * whoever asks for little waits for one slice, however many jobs the others have.
 */
#pragma once

#include <event2/event.h>

#include "base/error.h"
#include "base/list.h"

#define JOB_SLICE NS_PER_MS /* how long a job works at a time */

/* A function named *_step() does a piece of slow work. It returns 0 when done, -errno, or: */
enum {
	STEP_MORE = 1, /* call it again */
	STEP_WAIT, /* call it again, after the loop has had a turn */
};

int loop_open(struct error *err);
void loop_close(void);
struct event_base *loop_base(void);
/* Runs everything that is ready. With @wait, it first sleeps until something is. */
int loop_turn(bool wait);

struct event *timer_new(event_callback_fn callback, void *context);
/* With 0, it fires in the next turn, after everything that is ready now. */
void timer_arm(struct event *timer, uint64_t ns);
/*
 * Has it fire in this turn if it is due, and otherwise in the next. timer_arm() postpones a timer
 * that is due, so one that was armed in every turn would never fire.
 */
void timer_kick(struct event *timer);
/* A new event that is already added, or NULL if the kernel refuses to watch @fd. */
struct event *event_watch(int fd, short what, event_callback_fn callback, void *context);
/* Frees a timer or any other event. */
struct event *event_drop(struct event *event);

struct job_queue {
	struct list jobs, in_loop;
	uint64_t used; /* ns */
};

void job_queue_init(struct job_queue *queue);
/* Its jobs must be done. One of them may be the caller. */
void job_queue_done(struct job_queue *queue);

struct job {
	void (*run)(struct job *job); /* may free the job */
	struct job_queue *queue; /* of the user whom it works for; NULL if it works for all */
	struct list in_queue, in_later;
	struct event *timer;
};

void job_init(struct job *job, void (*run)(struct job *job));
void job_done(struct job *job);
/* Has it run in this turn, if there is time left. */
void job_start(struct job *job);
/* The same as the callback of an event. */
void job_wake(int fd, short what, void *job);
/* Has it run in a later turn, as its last step has asked with STEP_MORE or STEP_WAIT. */
void job_continue(struct job *job, int step);
/* Whether the job that is running may take another step. */
bool job_has_time(void);
