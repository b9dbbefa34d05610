/* SPDX-License-Identifier: MIT */
/* Each call has its own thread, which shares only the list of returned calls with the loop. */
#include "core/blocking.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/table.h"
#include "core/log.h"
#include "core/loop.h"

#define STACK_SIZE MIB
#define CLOSE_WAIT_MS 200

/* The calls of one key. It exists while any of them runs or holds results. */
struct blocking_queue {
	unsigned int running;
	size_t held;
	struct list waiting;
};

static struct table queues; /* by key */
static struct event *watch;
static int wakeup = -1; /* never closed, since a thread may outlive the loop */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list returned = { &returned, &returned };

static void *blocking_run(void *context)
{
	struct blocking *call = context;

	call->run(call);
	pthread_mutex_lock(&lock);
	list_append(&returned, &call->in_queue);
	pthread_mutex_unlock(&lock);
	eventfd_write(wakeup, 1);
	return NULL;
}

static void blocking_launch(struct blocking_queue *queue, struct blocking *call)
{
	static struct log_limit limit;
	pthread_attr_t attr;
	pthread_t thread;
	sigset_t all;
	int r;

	list_remove(&call->in_queue);
	queue->running++;
	call->running = true;

	sigfillset(&all);
	pthread_attr_init(&attr);
	pthread_attr_setdetachstate(&attr, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attr, STACK_SIZE);
	pthread_attr_setsigmask_np(&attr, &all);
	r = pthread_create(&thread, &attr, blocking_run, call);
	pthread_attr_destroy(&attr);
	if (!r)
		return;

	if (log_limit_allows(&limit, 1, 60 * NS_PER_S))
		log_line(LOG_WARNING, "cannot start a thread, so requests may have to wait: %s",
			 strerror(r));
	blocking_run(call);
}

static void blocking_advance(struct blocking_queue *queue, uint64_t key)
{
	list_for_each(struct blocking, call, &queue->waiting, in_queue) {
		if (queue->running >= BLOCKING_PER_KEY || queue->held >= BLOCKING_HELD_MAX)
			break;
		blocking_launch(queue, call);
	}
	if (!queue->running && !queue->held)
		free(table_remove(&queues, key));
}

static void blocking_finish(struct blocking *call)
{
	struct blocking_queue *queue = table_get(&queues, call->key);

	queue->running--;
	queue->held += call->abandoned ? 0 : call->held;
	blocking_advance(queue, call->key);

	call->running = false;
	call->finished = true;
	if (call->abandoned)
		call->free(call);
	else if (call->done)
		call->done(call);
}

/* One call in each turn, or quick calls that follow each other could keep the loop here. */
static void blocking_collect(int fd, short what, void *context)
{
	struct blocking *call;
	eventfd_t one;

	if (eventfd_read(wakeup, &one) < 0)
		return;
	pthread_mutex_lock(&lock);
	call = container_of(returned.next, struct blocking, in_queue);
	list_remove(&call->in_queue);
	pthread_mutex_unlock(&lock);
	blocking_finish(call);
}

int blocking_open(struct error *err)
{
	if (wakeup < 0)
		wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
	watch = event_watch(wakeup, EV_READ | EV_PERSIST, blocking_collect, NULL);
	if (wakeup < 0 || !watch)
		return error_set(err, -EIO, REASON_FAILED, "cannot set up the event loop: %s",
				 strerror(errno));
	return 0;
}

void blocking_start(struct blocking *call)
{
	struct blocking_queue *queue = table_ensure(&queues, call->key, sizeof(*queue));

	if (!queue->waiting.next)
		list_init(&queue->waiting);
	call->finished = call->abandoned = false;
	list_append(&queue->waiting, &call->in_queue);
	blocking_advance(queue, call->key);
}

bool blocking_is_held_up(const struct blocking *call)
{
	const struct blocking_queue *queue = table_get(&queues, call->key);

	return !call->running && !call->finished && queue->held >= BLOCKING_HELD_MAX;
}

struct blocking *blocking_free(struct blocking *call)
{
	if (call && call->running) {
		call->abandoned = true;
	} else if (call) {
		struct blocking_queue *queue = table_get(&queues, call->key);

		list_remove(&call->in_queue);
		if (call->held) {
			queue->held -= call->held;
			blocking_advance(queue, call->key);
		}
		call->free(call);
	}
	return NULL;
}

void blocking_close(void)
{
	while (queues.count && poll(&(struct pollfd){ wakeup, POLLIN }, 1, CLOSE_WAIT_MS) > 0)
		blocking_collect(wakeup, EV_READ, NULL);
	if (!queues.count)
		table_done(&queues);
	watch = event_drop(watch);
}
