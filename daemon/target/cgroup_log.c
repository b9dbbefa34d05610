/* SPDX-License-Identifier: MIT */
#include "target/cgroup_log.h"

#include "core/blocking.h"
#include "core/log.h"
#include "target/hotplug.h"

#define LINGER (2 * NS_PER_S)
#define RETRY (10 * NS_PER_S)
#define PROBE_PER_CPU (4 * NS_PER_MS)
#define PROBE_LEAST (100 * NS_PER_MS)

struct cgroup_cpus {
	struct blocking closing;
	size_t n, n_tried;
	struct hotplug_hints hints;
	uint64_t retry; /* if a CPU that is online has no events: when to try again; else 0 */
	struct cgroup_cpu {
		struct cgroup_ring ring;
		struct event *wakeup;
		unsigned int cpu;
		uint64_t stamp;
	} all[];
};

static void cpus_close(struct blocking *call)
{
	struct cgroup_cpus *cpus = container_of(call, struct cgroup_cpus, closing);

	for (size_t i = 0; i < cpus->n; i++)
		cgroup_ring_close(&cpus->all[i].ring);
}

static void cpus_free(struct blocking *call)
{
	cpus_close(call);
	free(container_of(call, struct cgroup_cpus, closing));
}

/* Returns the events, for the caller to close. */
static struct blocking *cgroup_log_detach(struct cgroup_log *log)
{
	struct cgroup_cpus *cpus = STEAL(log->cpus);

	for (size_t i = 0; i < cpus->n; i++)
		event_drop(cpus->all[i].wakeup);
	free(STEAL(log->entries));
	table_done(&log->latest);
	buf_done(&log->batch);
	return &cpus->closing;
}

static void cgroup_log_expire(int fd, short what, void *context)
{
	struct cgroup_log *log = context;
	struct blocking *closing;

	if (log->users || !log->cpus)
		return;
	closing = cgroup_log_detach(log);
	blocking_start(closing);
	blocking_free(closing);
}

void cgroup_log_done(struct cgroup_log *log)
{
	if (log->cpus)
		cpus_free(cgroup_log_detach(log));
	log->timer = event_drop(log->timer);
	cgroup_paths_done(&log->paths);
}

void cgroup_log_unref(struct cgroup_log *log)
{
	if (--log->users || !log->cpus)
		return;
	log->timer = log->timer ?: timer_new(cgroup_log_expire, log);
	timer_arm(log->timer, LINGER);
}

static void cgroup_log_wake(int fd, short what, void *log)
{
	cgroup_log_update(log);
}

/* The new events come first, so that the old ones are not the last of their tracepoints. */
static void cgroup_log_open_cpu(struct cgroup_log *log, struct cgroup_cpu *cpu)
{
	static struct log_limit limit;
	struct cgroup_ring ring = { 0 };
	int r;

	cpu->stamp = hotplug_stamp(cpu->cpu);
	r = cgroup_ring_open(&ring, log->host, cpu->cpu);
	cpu->wakeup = event_drop(cpu->wakeup);
	cgroup_ring_close(&cpu->ring);
	cpu->ring = ring;
	if (r >= 0) {
		cpu->wakeup = event_watch(ring.fds[0], EV_READ | EV_ET | EV_PERSIST,
					  cgroup_log_wake, log);
		return;
	}
	cgroup_ring_close(&cpu->ring);
	cpu->stamp = 0;
	if (r == -ENODEV)
		return;
	log->cpus->retry = now_ns() + RETRY;
	if (log_limit_allows(&limit, 1, 600 * NS_PER_S))
		log_line(LOG_WARNING,
			 "cannot open the tracepoints of cgroups on CPU %u, so samples have no "
			 "cgroup: %s",
			 cpu->cpu, strerror(-r));
}

int cgroup_log_open_step(struct cgroup_log *log, const struct host *host)
{
	const struct cpuset *present = &host->machine->present;

	log->host = host;
	if (cgroup_events_find(host, NULL) < 0)
		return -EOPNOTSUPP;
	if (!log->cpus) {
		log->entries = calloc(CGROUP_LOG_LENGTH, sizeof(*log->entries));
		log->end = log->whole_from = 1;
		log->cpus = calloc(1, sizeof(*log->cpus) +
					      cpuset_count(present) * sizeof(struct cgroup_cpu));
		log->cpus->closing = (struct blocking){ .run = cpus_close,
							.free = cpus_free,
							.key = UINT64_MAX };
		cpuset_for_each(cpu, present)
			log->cpus->all[log->cpus->n++].cpu = cpu;
	}
	if (!log->entries)
		return -ENOMEM;
	if (log->cpus->n_tried == log->cpus->n)
		return 0;
	if (!log->cpus->retry)
		cgroup_log_open_cpu(log, &log->cpus->all[log->cpus->n_tried]);
	log->cpus->n_tried++;
	return STEP_MORE;
}

/* Returns whether some CPU has run without events. */
static bool cgroup_log_probe(struct cgroup_log *log, uint64_t now)
{
	bool missed = false;

	if (now - log->probed < MAX(PROBE_LEAST, log->cpus->n * PROBE_PER_CPU) ||
	    now < log->cpus->retry)
		return false;
	log->probed = now;
	if (!hotplug_may_have_happened(&log->cpus->hints) && !log->cpus->retry)
		return false;
	log->cpus->retry = 0;
	for (size_t i = 0; i < log->cpus->n_tried && !log->cpus->retry; i++) {
		struct cgroup_cpu *cpu = &log->cpus->all[i];
		const uint64_t stamp = hotplug_stamp(cpu->cpu);

		if (stamp && stamp != cpu->stamp) {
			cgroup_log_open_cpu(log, cpu);
			missed = true;
		}
	}
	return missed;
}

static void cgroup_log_take(void *context, const struct cgroup_event *event, const char *path)
{
	struct cgroup_log *log = context;

	if (path)
		cgroup_paths_add(&log->paths, event->id, path);
	if (event->tid)
		buf_add(&log->batch, event, sizeof(*event));
}

static int compare_times(const void *a, const void *b)
{
	const struct cgroup_event *first = a, *second = b;

	return (first->time > second->time) - (first->time < second->time);
}

static bool cgroup_log_append(struct cgroup_log *log, const struct cgroup_event *event)
{
	struct cgroup_entry *entry = &log->entries[log->end % CGROUP_LOG_LENGTH];

	if (log->end > CGROUP_LOG_LENGTH) {
		const uint64_t oldest = log->end - CGROUP_LOG_LENGTH;

		if ((uintptr_t)table_get(&log->latest, entry->event.tid) == oldest)
			table_remove(&log->latest, entry->event.tid);
		if (log->whole_from <= oldest) {
			log->whole_from = oldest + 1;
			log->whole_since = entry->event.time;
		}
	}
	*entry = (struct cgroup_entry){ *event, (uintptr_t)table_get(&log->latest, event->tid) };
	return table_put(&log->latest, event->tid, (void *)(uintptr_t)log->end++) >= 0;
}

void cgroup_log_update(struct cgroup_log *log)
{
	const uint64_t now = now_ns();
	bool whole = !log->cpus->retry;
	struct cgroup_event *events;
	size_t n;

	for (size_t i = 0; i < log->cpus->n; i++)
		if (log->cpus->all[i].ring.page)
			whole &= cgroup_ring_read(&log->cpus->all[i].ring, now, cgroup_log_take,
						  log);
	whole &= !cgroup_log_probe(log, now) && !log->batch.failed;

	events = (void *)log->batch.data;
	n = log->batch.len / sizeof(*events);
	if (n)
		qsort(events, n, sizeof(*events), compare_times);
	for (size_t i = 0; i < n; i++)
		whole &= cgroup_log_append(log, &events[i]);
	log->batch.len = 0;
	if (whole)
		return;

	/* An entry of no thread, so that every reader finds itself before whole_from. */
	cgroup_log_append(log, &(struct cgroup_event){ .kind = CGROUP_EXIT });
	log->whole_from = log->end;
	log->whole_since = now_ns();
	buf_done(&log->batch);
}

uint64_t cgroup_log_find(const struct cgroup_log *log, uint32_t tid, uint64_t from, uint64_t kinds)
{
	uint64_t found = 0;

	for (uint64_t at = (uintptr_t)table_get(&log->latest, tid);
	     at >= MAX(from, log->whole_from); at = cgroup_log_at(log, at)->previous)
		if (kinds & BIT(cgroup_log_at(log, at)->event.kind))
			found = at;
	return found;
}
