/* SPDX-License-Identifier: MIT */
/*
 * The kernel schedules an event on a CPU ahead of one on a task, and tells nobody when that leaves
 * the second without a counter. Nor does it show who has which events. But whoever samples maps a
 * ring, and every mapping on the machine is in the side-band records already.
 *
 * Monitoring agents map the same rings for BPF, and keep them for ever. So perf counts for as long
 * as it runs, and any other program for a minute, at most once in ten.
 *
 * The records are read ten times a second, which is too late for a short run. A profiler reads the
 * PMU's type from sysfs before it opens an event, so that makes the drains frequent for a while.
 */
#include "target/profilers.h"

#include <sys/inotify.h>

#define RING_PATH "anon_inode:[perf_event]"
#define LONG_AGO 1
#define COURTESY (60 * NS_PER_S)
#define FORGET (600 * NS_PER_S)
#define EXPECT (5 * NS_PER_S)
#define EXPECT_DELAY (2 * NS_PER_MS)

void profilers_done(struct profilers *profilers)
{
	const int fd = profilers->hint ? event_get_fd(profilers->hint) : -1;

	event_drop(profilers->hint);
	if (fd >= 0)
		close(fd);
	table_done(&profilers->since);
}

void profilers_take(struct profilers *profilers, const struct map_record *map)
{
	/* One page alone is for reading a count. */
	if (!streq(map->path, RING_PATH) || map->end - map->start <= (uint64_t)getpagesize() ||
	    map->pid == (uint32_t)getpid() || table_get(&profilers->since, map->pid))
		return;
	table_put(&profilers->since, map->pid, (void *)(uintptr_t)(map->time ?: LONG_AGO));
	profilers->expected_until = 0;
}

/* Distributions install it as perf_VERSION too, and VTune as amplxe-perf. */
static bool is_perf(const struct thread *thread)
{
	return thread->comm && strstr(thread->comm->str, "perf");
}

static bool is_over(uint64_t pid, void *since, void *tasks)
{
	const struct thread *thread = tasks_thread(tasks, (uint32_t)pid);

	return !thread || !thread->process->alive ||
	       (!is_perf(thread) &&
		((uintptr_t)since == LONG_AGO || now_ns() - (uintptr_t)since > FORGET));
}

const struct thread *profilers_find(struct profilers *profilers, const struct tasks *tasks)
{
	if (!profilers->since.count)
		return NULL;
	table_prune(&profilers->since, is_over, (void *)tasks);
	table_for_each(slot, &profilers->since) {
		const struct thread *thread = tasks_thread(tasks, (uint32_t)slot->key);

		if (is_perf(thread) || now_ns() - (uintptr_t)slot->value < COURTESY)
			return thread;
	}
	return NULL;
}

void profilers_drop_hints(struct profilers *profilers)
{
	char events[4096];

	while (profilers->hint && read(event_get_fd(profilers->hint), events, sizeof(events)) > 0)
		continue;
}

static void profilers_hinted(int fd, short what, void *context)
{
	struct profilers *profilers = context;
	char events[4096];

	/* The event is added again only when this wait is over, so no flood of hints can hurt. */
	if (read(fd, events, sizeof(events)) > 0)
		profilers->expected_until = now_ns() + EXPECT;
	timer_kick(profilers->timer);
}

void profilers_watch(struct profilers *profilers, const struct machine *machine,
		     struct event *timer)
{
	int fd;

	if (profilers->timer)
		return;
	profilers->timer = timer;
	fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	if (fd < 0)
		return;
	for (const struct pmu *pmu = machine->pmus; pmu < machine->pmus + machine->n_pmus; pmu++) {
		char path[128];

		snprintf(path, sizeof(path), "/sys/bus/event_source/devices/%s/type", pmu->name);
		if (pmu->is_core || startswith(pmu->name, "ibs_"))
			inotify_add_watch(fd, path, IN_OPEN);
	}
	profilers->hint = event_watch(fd, EV_READ, profilers_hinted, profilers);
	if (!profilers->hint)
		close(fd);
}

uint64_t profilers_delay(struct profilers *profilers)
{
	if (now_ns() < profilers->expected_until)
		return EXPECT_DELAY;
	if (profilers->hint && !event_pending(profilers->hint, EV_READ, NULL))
		event_add(profilers->hint, NULL);
	return UINT64_MAX;
}
