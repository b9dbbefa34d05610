/* SPDX-License-Identifier: MIT */
#include "source/perf/remap_events.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "arch/arch.h"
#include "base/file.h"
#include "pmu/probe.h"
#include "source/perf/ring.h"

#define LINGER (2 * NS_PER_S)

static const char *const names[REMAP_EVENTS] = { EVENT_ENTER_MUNMAP, EVENT_ENTER_MREMAP,
						 EVENT_EXIT_MREMAP, EVENT_EXIT_MMAP };

static int read_id(const char *folder, const char *name, uint64_t *ret)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	char path[128];
	int r;

	snprintf(path, sizeof(path), "%s/syscalls/%s/id", folder, name);
	r = file_read(AT_FDCWD, path, 32, &text);
	*ret = r < 0 ? 0 : strtoull(buf_string(&text), NULL, 10);
	return r < 0 ? r : *ret ? 0 : -ENOENT;
}

int remap_events_find(uint64_t ids[static REMAP_EVENTS], struct error *err)
{
	for (size_t i = 0; i < REMAP_EVENTS; i++) {
		int r = read_id(TRACEFS "/events", names[i], &ids[i]);

		if (r < 0 && read_id(TRACEFS_COPIES, names[i], &ids[i]) < 0)
			return error_set(err, r, REASON_UNSUPPORTED, "%s",
					 r == -ENOENT ? TRACEFS
						 " has no tracepoints of system calls"
						      : "dsd may not read " TRACEFS);
	}
	return 0;
}

void remap_events_plan(struct plan *plan)
{
	uint64_t ids[REMAP_EVENTS];

	if (!ARCH_IS_X86 || remap_events_find(ids, NULL) < 0)
		return;
	for (size_t i = 0; i < REMAP_EVENTS; i++) {
		struct plan_event *event = &plan->events[plan->n_events];

		event->name = strdup(names[i]);
		event->leader = plan->n_events++;
		event->cpus = plan->events->cpus;
		event->attr = perf_dummy_attr(false);
		event->attr.type = PERF_TYPE_TRACEPOINT;
		event->attr.config = ids[i];
		event->attr.read_format = plan->events->attr.read_format;
		event->attr.sample_period = 1;
		event->attr.sample_type |= PERF_SAMPLE_REGS_USER;
		event->attr.sample_regs_user = SYSCALL_REGS;
	}
}

/* When the thread below closes its events; 0 while there is no such thread. */
static _Atomic uint64_t linger_until;

static void close_events(int *fds)
{
	for (size_t i = 0; i < REMAP_EVENTS; i++)
		closep(&fds[i]);
	free(fds);
}

static void *close_events_later(void *fds)
{
	uint64_t until = linger_until;

	do {
		const struct timespec time = { (time_t)(until / NS_PER_S),
					       (long)(until % NS_PER_S) };

		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
	} while (!atomic_compare_exchange_strong(&linger_until, &until, 0));
	close_events(fds);
	return NULL;
}

void remap_events_linger(const struct plan *plan)
{
	sigset_t all, before;
	pthread_t thread;
	int *fds;

	if (plan->n_events != 1 + REMAP_EVENTS || atomic_exchange(&linger_until, now_ns() + LINGER))
		return;
	fds = calloc(REMAP_EVENTS, sizeof(*fds));
	for (size_t i = 0; i < REMAP_EVENTS; i++) {
		struct perf_event_attr attr = plan->events[1 + i].attr;

		attr.disabled = 1;
		fds[i] = perf_event_open(&attr, 0, -1, -1, 0);
	}

	/* Signals are for the loop. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (pthread_create(&thread, NULL, close_events_later, fds) == 0) {
		pthread_detach(thread);
	} else {
		linger_until = 0;
		close_events(fds);
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}
