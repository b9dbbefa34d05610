/* SPDX-License-Identifier: MIT */
/*
 * A KVM guest lists mem-loads though it cannot set the threshold, and has PEBS whose records may
 * hold no address. A trial that cannot tell, for lack of rights or of a counter, changes nothing.
 */
#include "pmu/probe.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "pmu/planner.h"

#define TRIAL_PERIOD 1024
#define TRIAL_SAMPLES 64 /* without an address, before it is given up; they fit in a page */
#define TRIAL_LOADS 20000000
#define TRIAL_TIME (500 * NS_PER_MS)
#define TRIAL_EVENTS 8 /* a companion and the event, for each type of core */

enum outcome {
	OUTCOME_UNKNOWN,
	OUTCOME_BUSY,
	OUTCOME_INVALID,
	OUTCOME_REFUSED,
	OUTCOME_NO_ADDRESS,
	OUTCOME_ADDRESS,
};

struct probe_events {
	int fds[TRIAL_EVENTS];
	struct perf_event_mmap_page *rings[TRIAL_EVENTS];
	size_t n;
};

int perf_event_open(const struct perf_event_attr *attr, pid_t pid, int cpu, int group,
		    unsigned long flags)
{
	long fd = syscall(SYS_perf_event_open, attr, pid, cpu, group, flags | PERF_FLAG_FD_CLOEXEC);

	return fd < 0 ? -errno : (int)fd;
}

static size_t ring_bytes(void)
{
	return 2 * (size_t)getpagesize();
}

static void probe_events_done(struct probe_events *events)
{
	while (events->n--) {
		if (events->rings[events->n])
			munmap(events->rings[events->n], ring_bytes());
		close(events->fds[events->n]);
	}
}

static int probe_events_open(struct probe_events *events, const struct plan *plan)
{
	for (size_t i = 0; i < MIN(plan->n_events, TRIAL_EVENTS); i++) {
		const struct plan_event *event = &plan->events[i];
		struct perf_event_attr attr = event->attr;
		void *ring;
		int fd;

		attr.sample_type &= PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC;
		attr.wakeup_events = 1; /* which turns batching off */
		fd = perf_event_open(&attr, 0, -1,
				     event->leader == i ? -1 : events->fds[event->leader], 0);
		if (fd < 0)
			return fd;
		events->fds[events->n++] = fd;
		if (event->output != OUTPUT_SAMPLES)
			continue;
		ring = mmap(NULL, ring_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		if (ring == MAP_FAILED)
			return -errno;
		events->rings[i] = ring;
	}
	return 0;
}

/* The rings are never consumed, so their records lie in a row. */
static enum outcome probe_events_judge(const struct probe_events *events)
{
	size_t samples = 0;

	for (size_t i = 0; i < events->n; i++) {
		const struct perf_event_mmap_page *ring = events->rings[i];
		const uint64_t head =
			ring ? __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE) : 0;

		for (uint64_t at = 0; at < head;) {
			const uint64_t *words =
				(const void *)((const char *)ring + getpagesize() + at);
			const struct perf_event_header *header = (const void *)words;

			if (header->type == PERF_RECORD_SAMPLE && words[1])
				return OUTCOME_ADDRESS;
			samples += header->type == PERF_RECORD_SAMPLE;
			at += header->size;
		}
	}
	return samples >= TRIAL_SAMPLES ? OUTCOME_NO_ADDRESS : OUTCOME_UNKNOWN;
}

static enum outcome try_event(const struct machine *machine, const char *name)
{
	const struct spec spec = {
		.events = (char **)&name, .n_events = 1, .period = TRIAL_PERIOD, .pinned = true
	};
	const uint64_t deadline = now_ns() + TRIAL_TIME;
	CLEANUP(probe_events_done) struct probe_events events = { 0 };
	CLEANUP(plan_freep) struct plan *plan = NULL;
	enum outcome outcome = OUTCOME_UNKNOWN;
	void *volatile cell = (void *)&cell;
	int r;

	if (plan_new_plain(&plan, &spec, machine, &(struct plan_context){ .per_task = true },
			   NULL) < 0)
		return OUTCOME_UNKNOWN;
	r = probe_events_open(&events, plan);
	if (r == -ENXIO || r == -ENOENT || r == -ENODEV || r == -EOPNOTSUPP)
		return OUTCOME_REFUSED;
	if (r < 0)
		return r == -EBUSY    ? OUTCOME_BUSY
		       : r == -EINVAL ? OUTCOME_INVALID
				      : OUTCOME_UNKNOWN;

	for (size_t loads = 0; !outcome && loads < TRIAL_LOADS && now_ns() < deadline;
	     loads += TRIAL_PERIOD) {
		for (size_t i = 0; i < TRIAL_PERIOD; i++)
			cell = *(void *volatile *)cell;
		outcome = probe_events_judge(&events);
	}
	return outcome;
}

static void try_events(const struct machine *machine, struct machine_probe *probe)
{
	const bool intel = machine_is_intel(machine);
	enum outcome outcome = try_event(machine, intel ? "mem-loads:u" : "ibs_op");

	if (!intel && (outcome == OUTCOME_REFUSED || outcome == OUTCOME_NO_ADDRESS))
		probe->flags |= MACHINE_NO_IBS;
	if (!intel && outcome == OUTCOME_INVALID)
		probe->flags |= MACHINE_NO_TASK_IBS;
	if (intel && outcome == OUTCOME_REFUSED)
		probe->flags |= MACHINE_NO_LOAD_LATENCY;
	if (intel && outcome <= OUTCOME_REFUSED)
		outcome = try_event(machine, "mem-stores:u");
	if (intel && outcome == OUTCOME_NO_ADDRESS)
		probe->flags |= MACHINE_BASIC_PEBS;
	probe->done = outcome != OUTCOME_BUSY;
}

static void try_kernel(struct machine_probe *probe)
{
	static const struct {
		enum machine_flag lack;
		struct perf_event_attr attr;
	} features[] = {
		{ MACHINE_NO_MAPPING_IDS, { .mmap2 = 1, .build_id = 1 } },
		{ MACHINE_NO_LOST_COUNT, { .read_format = PERF_FORMAT_LOST } },
		{ MACHINE_NO_INHERITED_COUNTS,
		  { .inherit = 1, .sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_TID } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(features); i++) {
		struct perf_event_attr attr = features[i].attr;
		CLEANUP(closep) int fd = -1;

		attr.size = sizeof(attr);
		attr.type = PERF_TYPE_SOFTWARE;
		attr.config = PERF_COUNT_SW_DUMMY;
		attr.disabled = attr.exclude_kernel = 1;
		fd = perf_event_open(&attr, 0, -1, -1, 0);
		if (fd == -EINVAL)
			probe->flags |= features[i].lack;
	}
	probe->kernel_done = true;
}

/*
 * caps/max_precise reads 0 until the first event since the boot has made the PEBS buffers. Returns
 * 1 if a driver holds the counters, so that nothing can be tried now.
 */
static int reread_after_first_event(struct machine **machine, struct error *err)
{
	const struct perf_event_attr attr = {
		.type = PERF_TYPE_HARDWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_HW_CPU_CYCLES,
		.disabled = 1,
		.exclude_kernel = 1,
	};
	CLEANUP(closep) int fd = perf_event_open(&attr, 0, -1, -1, 0);

	if (fd < 0)
		return fd == -EBUSY;
	*machine = machine_free(*machine);
	return machine_new(machine, "", err);
}

int machine_new_probed(struct machine **ret, struct machine_probe *probe, struct error *err)
{
	CLEANUP(machine_freep) struct machine *machine = NULL;
	int r = machine_new(&machine, "", err);
	const struct pmu *core = r < 0 ? NULL : machine_next_core(machine, NULL);

	if (core && !probe->done && machine_is_intel(machine) && !core->max_precise)
		r = reread_after_first_event(&machine, err);
	if (r < 0)
		return r;
	if (!probe->kernel_done)
		try_kernel(probe);
	machine->flags |= probe->flags;
	if (core && !probe->done && r == 0)
		try_events(machine, probe);
	machine->flags |= probe->flags;
	*ret = STEAL(machine);
	return 0;
}
