/* SPDX-License-Identifier: MIT */
/*
 * A LOST record comes only with the next record that fits, and PERF_FORMAT_LOST only when it is
 * read. Both count the same loss from the start, so the larger of the two is the truth so far.
 * A kernel without PERF_FORMAT_LOST never tells of the last loss, so no balance is exact there.
 */
#include "source/perf/perf.h"

#include <poll.h>
#include <sys/ioctl.h>

#include "base/units.h"
#include "source/perf/cgroup_events.h"
#include "source/perf/clock.h"
#include "source/perf/remap_events.h"

#define GROUP_MAX (SPEC_EVENTS_MAX * 2) /* with companions */
#define DUMP_PART 32
#define DUMP_MAX 2048 /* counters of one sampler */
/*
 * A read waits for the counter's CPU, which may have to wake up first, and visits every thread that
 * has inherited the counter. So what a round of reads costs is measured, and the rest is a
 * multiple.
 */
#define FLUSH_REST 10
#define CHECK_REST 20
#define REST_MOST NS_PER_S
#define BACKGROUND_REST 800
#define BACKGROUND_REST_MOST (60 * NS_PER_S)
#define ROUND_STRIDE 4 /* counters between two looks at the clock */
#define ROUND_LEAST 16 /* so few are visited in one step, whatever the time */

struct reading {
	uint64_t enabled, running, lost;
};

/* 1, 0 for a pinned group in its error state, or -errno. */
static int counter_read(const struct perf_sampler *perf, const struct counter *counter,
			struct reading *ret)
{
	const uint64_t format = perf->sampler.plan->events[counter->event].attr.read_format;
	const bool grouped = format & PERF_FORMAT_GROUP, has_lost = format & PERF_FORMAT_LOST;
	uint64_t words[3 + 3 * GROUP_MAX];
	ssize_t len = read(counter->fd, words, sizeof(words));

	if (len < (4 + has_lost) * 8L)
		return len < 0 ? -errno : 0;

	/* After the value and the two times come id and lost; in a group, each after a value. */
	*ret = (struct reading){ words[1], words[2], has_lost && !grouped ? words[4] : 0 };
	for (size_t at = 3; has_lost && grouped && at + 3 <= (size_t)len / 8; at += 3)
		if (words[at + 1] == counter->id)
			ret->lost = words[at + 2];
	return 1;
}

/* Goes on with @round, up to counter @n. At its end, *@ret_time is the CPU time of all of it. */
static int perf_visit_step(struct perf_sampler *perf, struct counter_round *round, size_t n,
			   void (*visit)(struct perf_sampler *perf, const struct counter *counter),
			   uint64_t *ret_time)
{
	const uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	while (round->next < n) {
		visit(perf, &perf->counters[round->next++]);
		if (n > ROUND_LEAST && round->next % ROUND_STRIDE == 0 && !job_has_time())
			break;
	}
	round->cpu_time += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
	if (round->next < n)
		return STEP_MORE;
	*ret_time = round->cpu_time;
	*round = (struct counter_round){ 0 };
	return 0;
}

static void counter_flush(struct perf_sampler *perf, const struct counter *counter)
{
	const struct plan_event *event = &perf->sampler.plan->events[counter->event];
	struct reading reading;

	if (event->batched) {
		counter_read(perf, counter, &reading);
	} else if (event->output == OUTPUT_BTS_AUX) {
		/* It drains only when it stops. This stops and starts it in one go. */
		ioctl(counter->fd, PERF_EVENT_IOC_PERIOD, &event->attr.sample_period);
		if (counter->ring->aux_restarts)
			ioctl(counter->fd, PERF_EVENT_IOC_ENABLE, 0);
	}
}

static int perf_flush(struct sampler *sampler)
{
	struct perf_sampler *perf = perf_of(sampler);
	uint64_t time;

	if (perf->shared.perf_clock)
		perf_clock_offset(perf->rings[0].ring.page, &perf->shared.clock_offset);
	if (!perf->needs_flush)
		return 0;

	for (size_t i = 0; !perf->flushing.next && i < sampler->n_readers; i++) {
		perf->rings[i].ring.aux_restarts = perf->rings[i].ring.aux_stopped;
		perf->rings[i].ring.aux_stopped = false;
	}
	if (perf_visit_step(perf, &perf->flushing, perf->n_counters, counter_flush, &time))
		return STEP_MORE;
	sampler->flush_rest = MIN(time * FLUSH_REST, REST_MOST);
	return 0;
}

/* An event has an entry in the plan for each type of core. This is the first. */
static size_t first_of_name(const struct plan *plan, size_t index)
{
	size_t first = 0;

	while (plan->events[index].hybrid &&
	       !streq(plan->events[first].name, plan->events[index].name))
		first++;
	return plan->events[index].hybrid ? first : index;
}

/* For a task's event, time on a CPU that it does not serve would look like time without a counter.
 */
static bool perf_can_tell_shortfall(const struct perf_sampler *perf, size_t first)
{
	const struct plan *plan = perf->sampler.plan;
	struct cpuset cpus = { 0 };

	if (!plan->events[first].hardware || !perf->sampler.per_task)
		return plan->events[first].hardware;
	for (size_t i = first; i < plan->n_events; i++)
		if (first_of_name(plan, i) == first)
			cpuset_or(&cpus, &plan->events[i].cpus);
	return cpuset_equal(&cpus, &perf->host->machine->present);
}

static void perf_count_missed(struct perf_sampler *perf, bool last)
{
	struct sampler *sampler = &perf->sampler;
	uint64_t missed = 0;

	sampler->starved = false;
	for (size_t i = 0; i < sampler->plan->n_events; i++)
		if (perf_can_tell_shortfall(perf, i))
			missed = MAX(missed,
				     shortfall_end(&perf->shortfalls[i], last, &sampler->starved));
	if (perf->shared.bts.blind_ns && !missed)
		sampler->missed_why = "another task ran on dsd's CPU while dsd had stopped the "
				      "trace there, to leave its own branches out";
	sampler->missed_ns = MAX(sampler->missed_ns, missed + perf->shared.bts.blind_ns);
}

static void counter_poll(struct perf_sampler *perf, const struct counter *counter)
{
	struct sampler *sampler = &perf->sampler;
	struct reading reading = { 0 };
	int r = counter_read(perf, counter, &reading);

	if (r == 0)
		sampler_fail(sampler, SAMPLER_ERROR,
			     "the pinned event '%s' got no counter on CPU %u",
			     sampler->plan->events[counter->event].name, counter->cpu);
	if (r <= 0)
		return;
	if (counter->ring)
		container_of(counter->ring, struct perf_ring, ring)->lost_read += reading.lost;
	shortfall_add(&perf->shortfalls[first_of_name(sampler->plan, counter->event)], counter->tid,
		      reading.enabled, reading.running);
}

/* Reads every counter, for its loss, its times and its state. */
static int perf_poll_step(struct perf_sampler *perf, uint64_t *ret_time)
{
	/* A thread that has its counters on some CPUs only would seem to miss time. */
	const size_t n =
		perf->sampler.per_task && perf->next_cpu ? perf->n_before_attach : perf->n_counters;

	if (!perf->polling.next) {
		for (size_t i = 0; i < perf->sampler.plan->n_events; i++)
			shortfall_begin(&perf->shortfalls[i]);
		for (size_t i = 0; i < perf->sampler.n_readers; i++) {
			perf->rings[i].ring.crowded = false;
			perf->rings[i].lost_read = 0;
		}
	}
	return perf_visit_step(perf, &perf->polling, n, counter_poll, ret_time);
}

/* In a group's read, the kernel overwrites the loss with that of an inherited copy, which is 0. */
static bool perf_reads_lose_loss(const struct sampler *sampler)
{
	for (size_t i = 0; sampler->per_task && i < sampler->plan->n_events; i++)
		if (sampler->plan->events[i].attr.read_format & PERF_FORMAT_GROUP)
			return true;
	return !(sampler->plan->events->attr.read_format & PERF_FORMAT_LOST);
}

/* Each read interrupts its CPU. In the background, a CPU gets at most one a second. */
static uint64_t perf_check_rest(const struct perf_sampler *perf, uint64_t time)
{
	const uint64_t cpus = cpuset_count(&perf->sampler.cpus);

	if (!perf->background)
		return MIN(time * CHECK_REST, REST_MOST);
	return MAX((perf->n_counters + cpus - 1) / cpus * NS_PER_S,
		   MIN(time * BACKGROUND_REST, BACKGROUND_REST_MOST));
}

static int perf_check(struct sampler *sampler)
{
	struct perf_sampler *perf = perf_of(sampler);
	bool due = perf->needs_polling || sampler->stopped || perf->polling.next;
	uint64_t time = 0;

	for (size_t i = 0; !due && i < sampler->n_readers; i++)
		due = perf->rings[i].ring.crowded;
	if (due && perf_poll_step(perf, &time))
		return STEP_MORE;
	if (due && !sampler->stopped && sampler->health == SAMPLER_OK)
		perf_count_missed(perf, false);
	sampler->check_rest = due ? perf_check_rest(perf, time) : 0;
	table_done(&perf->shared.bts.parted);

	for (size_t i = 0; i < sampler->n_readers; i++) {
		struct ring *ring = &perf->rings[i].ring;
		const uint64_t lost = perf->rings[i].lost_read;

		ring_tell_lost(ring, lost);
		if (sampler->stopped && ring->overflowed && !lost && perf_reads_lose_loss(sampler))
			ring_put_lost(ring, STAGE_KERNEL, 0);
		ring_tell_throttled(ring, sampler->stopped);
	}
	return 0;
}

static void counter_stop(struct perf_sampler *perf, const struct counter *counter)
{
	if (counter->id == counter->leader_id)
		ioctl(counter->fd, PERF_EVENT_IOC_DISABLE, 0);
}

static int perf_stop(struct sampler *sampler)
{
	struct perf_sampler *perf = perf_of(sampler);
	uint64_t time;

	/* A check that is under way has read some counters too early. */
	if (sampler->checking)
		perf->polling = (struct counter_round){ 0 };
	sampler->checking = 0;

	/* The times come first: while its CPUs stop in turn, a task seems to lack a counter. */
	if (sampler_is_scarce(sampler) && !perf->timed) {
		if (perf_poll_step(perf, &time))
			return STEP_MORE;
		if (sampler->health == SAMPLER_OK)
			perf_count_missed(perf, true);
		perf->timed = true;
	}
	return perf_visit_step(perf, &perf->stopping, perf->n_counters, counter_stop, &time);
}

static bool perf_dump(const struct sampler *sampler, size_t part, struct json_object *events,
		      bool full)
{
	const struct perf_sampler *perf = perf_of(sampler);
	const size_t n = MIN(perf->n_counters, DUMP_MAX), end = (part + 1) * DUMP_PART;

	for (size_t i = part * DUMP_PART; i < MIN(n, end); i++) {
		const struct counter *counter = &perf->counters[i];
		const struct plan_event *event = &sampler->plan->events[counter->event];
		struct json_object *json = json_append(events, json_object_new_object());
		struct perf_event_attr attr = event->attr;

		attr.inherit = sampler->per_task;
		if (!full && attr.type == PERF_TYPE_BREAKPOINT)
			attr.bp_addr = 0;
		json_set_string(json, "event", event->name);
		json_set_uint(json, "id", counter->id);
		json_set_uint(json, "cpu", counter->cpu);
		if (counter->tid >= 0)
			json_set_int(json, "tid", counter->tid);
		json_set_string(json, "cgroup", perf->cgroup);
		json_set_uint(json, "group", counter->leader_id);
		json_set(json, "attr", attr_to_json(&attr));
		if (i == DUMP_MAX - 1 && perf->n_counters > DUMP_MAX)
			json_set_uint(json, "more", perf->n_counters - DUMP_MAX);
	}
	return end < n;
}

bool perf_has_hung_up(const struct sampler *sampler)
{
	struct perf_sampler *perf = perf_of(sampler);

	while (perf->n_hung_up < perf->n_counters) {
		struct pollfd state = { perf->counters[perf->n_hung_up].fd };

		if (poll(&state, 1, 0) < 0 || !(state.revents & POLLHUP))
			return false;
		if (++perf->n_hung_up % ROUND_LEAST == 0 && !job_has_time())
			break;
	}
	return perf->n_hung_up >= perf->n_counters;
}

static void perf_ignore(struct sampler *sampler, uint32_t pid)
{
	if (sampler->plan->bts && !sampler->per_task)
		bts_add_reader(&perf_of(sampler)->shared.bts, sampler, pid);
}

uint64_t perf_find_cut_off(struct sampler *sampler, const struct cpuset *among, struct cpuset *cpus)
{
	struct perf_sampler *perf = perf_of(sampler);
	uint64_t first = 0;

	for (size_t i = 0; i < perf->n_counters; i++) {
		struct counter *counter = &perf->counters[i];
		struct reading before = { 0 }, after = { 0 };

		if (counter->event || !cpuset_has(among, counter->cpu) ||
		    counter_read(perf, counter, &before) <= 0 ||
		    counter_read(perf, counter, &after) <= 0)
			continue;
		/* A coarse clock can stand still between two reads, but not near the present. */
		if (before.enabled != after.enabled ||
		    now_ns() - counter->opened < after.enabled + NS_PER_MS)
			continue;
		cpuset_add(cpus, counter->cpu);
		if (counter->enabled != after.enabled)
			first = MIN(first ?: UINT64_MAX, counter->opened + after.enabled);
		counter->enabled = after.enabled;
	}
	return first;
}

/* A power of two between @least and @most, so that the rings of all CPUs take about @total. */
static uint64_t share_per_cpu(const struct machine *machine, uint64_t total, uint64_t least,
			      uint64_t most)
{
	uint64_t size = most;

	while (size > least && size * cpuset_count(&machine->present) > total)
		size /= 2;
	return size;
}

static uint64_t perf_ring_size(const struct sampler_request *request, const struct plan *plan)
{
	uint64_t size = (uint64_t)getpagesize();

	if (request->spec->buffer) {
		while (size < request->spec->buffer && size < BIT(40))
			size *= 2;
		return size;
	}
	/* A stack dump takes its full size in the ring, however little of it is filled. */
	if (spec_stack_dump(request->spec))
		return request->host->may_lock
			       ? share_per_cpu(request->machine, 256 * MIB, MIB, 64 * MIB)
			       : share_per_cpu(request->machine, 4 * MIB, 256 * KIB, 2 * MIB);
	if (!request->host->may_lock)
		return share_per_cpu(request->machine, 2 * MIB, 128 * KIB, MIB);
	/* Without intel_bts a branch takes a whole sample, and a client's start fills 4 MiB. */
	for (size_t i = 0; i < plan->n_events; i++)
		if (plan->events[i].output == OUTPUT_BTS_SAMPLES)
			return share_per_cpu(request->machine, 256 * MIB, 256 * KIB, 16 * MIB);
	return share_per_cpu(request->machine, 64 * MIB, 256 * KIB, 4 * MIB);
}

static int perf_new(struct sampler **ret, const struct sampler_request *request, struct error *err)
{
	const struct plan_context context = {
		.stretch = request->stretch,
		.per_task = request->per_task,
		.beside_batched = request->beside_batched,
		.user_only = host_user_only(request->host),
		.no_perf_clock = !perf_clock_is_usable(),
	};
	struct plan *plan;
	uint64_t size;
	int r;

	if (request->raw)
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "only the kmod source has raw Debug Store data; load dsd.ko, and "
				 "ask for events that it serves");

	r = plan_new(&plan, request->spec, request->machine, &context, err);
	if (r < 0)
		return r;
	cgroup_ids_plan(plan, request->host);
	size = perf_ring_size(request, plan);
	r = perf_sampler_new(ret, plan, request, size, err);
	if (r < 0)
		return r;

	if (request->spec->buffer && size != request->spec->buffer)
		sampler_notice(*ret, "the buffer is rounded up to %s", format_size(size).s);
	if (request->machine->flags & MACHINE_NO_LOST_COUNT)
		sampler_notice(*ret,
			       "this kernel does not report the last samples that it drops, so "
			       "the count of lost samples is not exact; Linux 6.0 does");
	if (plan->bts && !request->per_task) {
		sampler_notice(*ret, "perf does not say whose branch it is when it traces a CPU, "
				     "so branches have no pid");
		sampler_notice(*ret, NOTICE_READERS_IGNORED);
		bts_add_reader(&perf_of(*ret)->shared.bts, *ret, (uint32_t)getpid());
	}
	return 0;
}

/* A burst of mappings comes on one CPU. 8 MiB hold tens of thousands while the daemon waits. */
static uint64_t tracker_ring_size(const struct sampler_request *request)
{
	const struct machine *machine = request->machine;

	if (!request->host->may_lock)
		return share_per_cpu(machine, MIB, 64 * KIB, 256 * KIB);
	return share_per_cpu(machine, MIN(request->spare_memory, 64 * MIB),
			     share_per_cpu(machine, 32 * MIB, 128 * KIB, MIB), 8 * MIB);
}

static int tracker_new(struct sampler **ret, const struct sampler_request *request,
		       struct error *err)
{
	struct plan *plan = calloc(1, sizeof(*plan));
	struct plan_event *event = calloc(1 + REMAP_EVENTS, sizeof(*event));
	const uint64_t size = tracker_ring_size(request);

	plan->events = event;
	plan->n_events = 1;
	event->name = strdup("task and mapping records");

	event->cpus = request->machine->present;
	event->attr = perf_dummy_attr(false);
	event->attr.read_format = plan_read_format(request->machine);
	event->attr.task = event->attr.comm = event->attr.comm_exec = 1;
	event->attr.mmap = event->attr.mmap2 = event->attr.mmap_data = 1;
	event->attr.build_id = !(request->machine->flags & MACHINE_NO_MAPPING_IDS);
	event->attr.watermark = request->prompt;
	event->attr.wakeup_watermark = request->prompt;
	if (request->remaps && request->host->may_monitor)
		remap_events_plan(plan);
	return perf_sampler_new(ret, plan, request, size, err);
}

bool perf_offers(const struct host *host, const char *event, struct error *err)
{
	const struct plan_context context = { .user_only = host_user_only(host) };
	CLEANUP(plan_freep) struct plan *plan = NULL;
	CLEANUP(spec_done) struct spec spec = { 0 };

	return spec_set(&spec, SPEC_EVENT, event, err) >= 0 &&
	       plan_new(&plan, &spec, host->machine, &context, err) >= 0;
}

static int perf_probe(struct error *err)
{
	if (access("/proc/sys/kernel/perf_event_paranoid", F_OK) == 0)
		return 0;
	return error_set(err, -ENOSYS, REASON_UNSUPPORTED,
			 "this kernel has no perf events; boot one with CONFIG_PERF_EVENTS");
}

#define PERF_OPS                                                                        \
	.probe = perf_probe, .open = perf_open, .attach_thread = perf_attach,           \
	.detach_thread = perf_detach, .close_one = perf_close_one, .flush = perf_flush, \
	.check = perf_check, .stop = perf_stop, .dump = perf_dump, .free = perf_free

const struct sampler_ops perf_source = {
	.name = "perf", .new = perf_new, .ignore = perf_ignore, PERF_OPS
};
const struct sampler_ops perf_tracker = { .name = "tracker", .new = tracker_new, PERF_OPS };
