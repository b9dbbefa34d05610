/* SPDX-License-Identifier: MIT */
/*
 * A ring belongs to a dummy event on the daemon's own task, so it is there before the first counter
 * and outlives the threads that write into it. Only intel_bts must own its ring. A batched event
 * gets a ring to itself, since its records arrive late and would break another's order. So does
 * each event after the first whose samples cannot be recognised by their id; see ring.c.
 */
#include "source/perf/open.h"

#include <inttypes.h>
#include <sys/ioctl.h>

#include "base/units.h"
#include "source/perf/remap_events.h"

#define RING_SIZE_MIN (16 * KIB) /* that a default is halved to */
#define BTS_DATA_SIZE (64 * KIB) /* beside an AUX area */
#define UNEXPECTED_FIELDS (PERF_SAMPLE_ID | PERF_SAMPLE_CPU)

static bool event_writes(const struct plan_event *event)
{
	return event->output != OUTPUT_COUNT && event->output != OUTPUT_NONE;
}

/* Whether its samples may bear another event's id; see ring.c. Those of a clock never do. */
static bool event_borrows(const struct plan_event *event)
{
	return event->output == OUTPUT_SAMPLES && event->attr.type == PERF_TYPE_SOFTWARE &&
	       event->attr.config > PERF_COUNT_SW_TASK_CLOCK &&
	       event->attr.config != PERF_COUNT_SW_DUMMY;
}

static bool event_arrives_late(const struct plan_event *event)
{
	return event_writes(event) && (event->batched || event->output != OUTPUT_SAMPLES);
}

static int event_ring_key(const struct plan *plan, size_t index)
{
	const struct plan_event *event = &plan->events[index];

	for (size_t i = 0; event_borrows(event) && i < index; i++)
		if (event_borrows(&plan->events[i]))
			return (int)index;
	return event_arrives_late(event) ? (int)index : -1;
}

struct perf_ring *perf_find_ring(const struct perf_sampler *perf, unsigned int cpu, int key)
{
	size_t low = 0, high = perf->sampler.n_readers;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (perf->rings[middle].ring.cpu < cpu)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low < perf->sampler.n_readers && perf->rings[low].ring.cpu == cpu; low++)
		if (perf->rings[low].key == key)
			return &perf->rings[low];
	return NULL;
}

static const struct text *perf_count_name(const struct perf_layout *layout, size_t position,
					  uint64_t id)
{
	const struct ring_event *event = container_of(layout, struct ring_event, layout);

	if (!(layout->attr.read_format & PERF_FORMAT_GROUP))
		return layout->name;
	return position < event->n_members ? event->members[position] : NULL;
}

static void perf_list_members(struct perf_sampler *perf, size_t index)
{
	const struct plan *plan = perf->sampler.plan;
	struct ring_event *event = &perf->events[index];

	for (size_t i = 0; i < plan->n_events; i++) {
		if (plan->events[i].leader != plan->events[index].leader)
			continue;
		array_grow(&event->members, event->n_members);
		event->members[event->n_members++] =
			plan->events[i].output == OUTPUT_NONE ? NULL : perf->events[i].layout.name;
	}
}

static int perf_describe_events(struct perf_sampler *perf, struct error *err)
{
	const struct plan *plan = perf->sampler.plan;

	perf->events = calloc(plan->n_events, sizeof(*perf->events));
	perf->shortfalls = calloc(plan->n_events, sizeof(*perf->shortfalls));
	for (size_t i = 0; i < plan->n_events; i++) {
		const struct plan_event *event = &plan->events[i];
		const size_t time_word = 3 + !!(event->attr.sample_type & PERF_SAMPLE_IP);

		perf->events[i].index = (uint32_t)i;
		perf->events[i].borrows = event_borrows(event);
		perf->events[i].layout = (struct perf_layout){
			.attr = event->attr,
			.name = text_new(event->name, strlen(event->name)),
			.bts = event->output == OUTPUT_BTS_SAMPLES,
			.count_name = perf_count_name,
		};
		perf_layout_prepare(&perf->events[i].layout);

		/* The kernel also counts the missed periods of a timer as lost. */
		perf->needs_polling |= event->attr.pinned || event->hardware ||
				       (event->attr.type == PERF_TYPE_SOFTWARE &&
					event->attr.config <= PERF_COUNT_SW_TASK_CLOCK);
		/* The older BTS route drains only when it is disabled, which would leave a hole. */
		perf->needs_flush |=
			event_arrives_late(event) && event->output != OUTPUT_BTS_SAMPLES;
		if (event->output == OUTPUT_BTS_AUX)
			perf->shared.bts_name = perf->events[i].layout.name;
		else if (event_writes(event) && !perf->shared.time_word)
			perf->shared.time_word = time_word;

		if (event_writes(event) &&
		    ((event->attr.sample_type & UNEXPECTED_FIELDS) ||
		     (event->output != OUTPUT_BTS_AUX && time_word != perf->shared.time_word)))
			return error_set(err, -EINVAL, REASON_FAILED,
					 "the records of '%s' were planned in a layout that dsd "
					 "cannot read; please report this",
					 event->name);
	}
	for (size_t i = 0; i < plan->n_events; i++)
		perf_list_members(perf, i);
	return 0;
}

static int perf_lay_out_rings(struct perf_sampler *perf, const struct machine *machine)
{
	struct sampler *sampler = &perf->sampler;

	cpuset_for_each(cpu, &sampler->cpus)
		for (size_t i = 0; i < sampler->plan->n_events; i++) {
			const struct plan_event *event = &sampler->plan->events[i];
			const int key = event_ring_key(sampler->plan, i);

			if (!cpuset_has(&event->cpus, cpu))
				continue;
			sampler->cost.descriptors += !sampler->per_task;
			sampler->thread_descriptors += sampler->per_task;
			if (!event_writes(event) || perf_find_ring(perf, cpu, key))
				continue;
			if (array_grow(&perf->rings, sampler->n_readers) < 0)
				return -ENOMEM;
			perf->rings[sampler->n_readers] = (struct perf_ring){
				.ring = { .reader.fd = -1,
					  .cpu = cpu,
					  .index = (uint32_t)sampler->n_readers,
					  .bts = event->output != OUTPUT_SAMPLES,
					  .has_stream_id =
						  event->attr.sample_type & PERF_SAMPLE_STREAM_ID,
					  .trace = { machine_cpu_is_atom(machine, cpu),
						     event->output == OUTPUT_BTS_AUX } },
				.anchor = -1,
				.key = key,
			};
			sampler->n_readers++;
		}

	sampler->cost.descriptors += sampler->n_readers;
	sampler->cost.memory = sampler->n_readers * perf->ring_size;
	sampler->readers = calloc(sampler->n_readers + 1, sizeof(struct ring_reader *));
	for (size_t i = 0; sampler->readers && i < sampler->n_readers; i++)
		sampler->readers[i] = &perf->rings[i].ring.reader;
	return sampler->readers ? 0 : -ENOMEM;
}

static int perf_sampler_init(struct perf_sampler *perf, const struct sampler_request *request,
			     struct error *err)
{
	struct sampler *sampler = &perf->sampler;
	int r;

	for (size_t i = 0; i < sampler->plan->n_events; i++)
		cpuset_or(&sampler->cpus, &sampler->plan->events[i].cpus);
	/* Events on a task wait for an offline CPU; those on a CPU cannot be opened. */
	if (!sampler->per_task)
		cpuset_and(&sampler->cpus, &request->machine->online);
	if (!cpuset_count(&sampler->cpus))
		return error_set(
			err, -ENODEV, REASON_UNSUPPORTED,
			"none of those CPUs is online; see /sys/devices/system/cpu/online");

	r = perf_describe_events(perf, err);
	if (r < 0)
		return r;
	perf->cgroup = request->spec->cgroup ? strdup(request->spec->cgroup) : NULL;
	return perf_lay_out_rings(perf, request->machine) < 0 ? error_oom(err) : 0;
}

int perf_sampler_new(struct sampler **ret, struct plan *plan, const struct sampler_request *request,
		     uint64_t ring_size, struct error *err)
{
	struct perf_sampler *perf = calloc(1, sizeof(*perf));
	int r;

	if (!perf) {
		plan_free(plan);
		return error_oom(err);
	}

	perf->sampler.source = "perf";
	perf->sampler.plan = plan;
	perf->sampler.per_task = request->per_task;
	perf->host = request->host;
	perf->ring_size = perf->wanted_size = ring_size;
	perf->fixed_size = request->spec->buffer;
	perf->on_exec = request->on_exec;
	perf->background =
		!request->per_task && request->spec->max_rate && !plan_needs(plan).pinned;
	perf->shared.sampler = &perf->sampler;
	perf->shared.n_events = plan->n_events;
	perf->shared.perf_clock = plan->perf_clock;
	perf->shared.is_tracker = plan->events->attr.mmap2;
	r = perf_sampler_init(perf, request, err);
	if (r < 0) {
		perf_free(&perf->sampler);
		plan_free(plan);
		return r;
	}
	*ret = &perf->sampler;
	return 0;
}

static void perf_close_counter(struct perf_sampler *perf)
{
	struct counter *counter = &perf->counters[--perf->n_counters];

	if (table_get(&perf->shared.events, counter->id))
		table_put(&perf->shared.events, counter->id, &perf->shared.closed);
	if (perf->sampler.plan->events[counter->event].attr.type == PERF_TYPE_TRACEPOINT)
		remap_events_linger(perf->sampler.plan);
	close(counter->fd);
	perf->sampler.cost.descriptors -= perf->sampler.per_task;
}

bool perf_close_one(struct sampler *sampler)
{
	struct perf_sampler *perf = perf_of(sampler);

	if (perf->n_counters) {
		perf_close_counter(perf);
	} else if (perf->n_open_rings) {
		ring_unmap(&perf->rings[--perf->n_open_rings].ring);
		closep(&perf->rings[perf->n_open_rings].anchor);
	} else {
		return false;
	}
	return true;
}

void perf_free(struct sampler *sampler)
{
	struct perf_sampler *perf = perf_of(sampler);

	while (perf_close_one(sampler))
		continue;
	for (size_t i = 0; perf->events && i < sampler->plan->n_events; i++) {
		text_unref((struct text *)perf->events[i].layout.name);
		free(perf->events[i].members);
	}
	table_done(&perf->shared.events);
	perf_scratch_done(&perf->shared.scratch);
	bts_shared_done(&perf->shared.bts);
	free(perf->shortfalls);
	free(perf->events);
	free(perf->rings);
	free(perf->counters);
	free(perf->cgroup);
	free(sampler->readers);
	free(perf);
}

static int perf_map_failed(const struct perf_sampler *perf, unsigned int cpu, int code,
			   struct error *err)
{
	if (code == -EPERM)
		return error_set(
			err, code, REASON_QUOTA,
			"cannot lock a ring of %s for CPU %u: the daemon is at its limit of "
			"locked memory; use a smaller --buffer, or raise `ulimit -l` for dsd",
			format_size(perf->ring_size).s, cpu);
	return error_set(err, code, REASON_FAILED, "cannot map a ring of %s for CPU %u: %s%s",
			 format_size(perf->ring_size).s, cpu, strerror(-code),
			 code == -ENOMEM ? "; try a smaller --buffer" : "");
}

static bool ring_is_aux(const struct perf_sampler *perf, const struct perf_ring *ring)
{
	return ring->key >= 0 && perf->sampler.plan->events[ring->key].output == OUTPUT_BTS_AUX;
}

static int perf_open_ring(struct perf_sampler *perf, struct perf_ring *ring, struct error *err)
{
	struct plan_event dummy = { .name = "dummy",
				    .attr = perf_dummy_attr(perf->shared.perf_clock) };
	const bool aux = ring_is_aux(perf, ring);
	const struct plan_event *event = aux ? &perf->sampler.plan->events[ring->key] : &dummy;
	struct perf_event_attr attr;
	int r;

	/*
	 * An AUX area must belong to an event of its own PMU. On a CPU that is the counter itself.
	 * For tasks it is one more such event, on the daemon's task.
	 */
	if (aux && !perf->sampler.per_task)
		return 0;
	dummy.attr.watermark = 1;
	dummy.attr.wakeup_watermark = perf->sampler.plan->events[0].attr.watermark
					      ? perf->sampler.plan->events[0].attr.wakeup_watermark
					      : (uint32_t)MIN(perf->ring_size / 4, 256 * KIB);
	attr = event->attr;
	attr.disabled = 1;

	r = perf_event_open(&attr, 0, (int)ring->ring.cpu, -1, 0);
	if (r < 0)
		return plan_explain(event, &attr, ring->ring.cpu, r, perf->host->machine, err);
	ring->anchor = ring->ring.reader.fd = r;
	r = ring_map(&ring->ring, &perf->shared, ring->anchor,
		     aux ? BTS_DATA_SIZE : perf->ring_size, aux ? perf->ring_size : 0);
	if (r != -EPERM || perf->fixed_size || perf->ring_size <= RING_SIZE_MIN)
		return r < 0 ? perf_map_failed(perf, ring->ring.cpu, r, err) : 0;

	/* The kernel will not lock that much, so begin again with half. */
	while (perf_close_one(&perf->sampler))
		continue;
	perf->ring_size /= 2;
	perf->sampler.cost.memory /= 2;
	return 0;
}

/* Newer kernels report a group's throttling through its leader alone, even through a companion. */
static bool event_leads_silently(const struct plan *plan, size_t index)
{
	return plan->events[index].leader == index && !event_writes(&plan->events[index]);
}

static int counter_connect(struct perf_sampler *perf, struct counter *counter, struct error *err)
{
	const struct plan *plan = perf->sampler.plan;
	const bool silent = event_leads_silently(plan, counter->event);
	struct perf_ring *ring =
		perf_find_ring(perf, counter->cpu, event_ring_key(plan, counter->event + silent));
	int r;

	counter->ring = silent ? NULL : &ring->ring;
	if (ring->ring.bts && counter->tid < 0)
		ring->ring.trace.fd = counter->fd;
	if (perf->events[counter->event].borrows)
		ring->ring.borrower = &perf->events[counter->event];
	if (table_put(&perf->shared.events, counter->id, &perf->events[counter->event]) < 0)
		return error_oom(err);

	if (ring->ring.page) {
		if (ioctl(counter->fd, PERF_EVENT_IOC_SET_OUTPUT, ring->ring.reader.fd) == 0)
			return 0;
		return error_set(err, -errno, REASON_FAILED,
				 "cannot connect an event to the ring of CPU %u: %s", counter->cpu,
				 strerror(errno));
	}

	ring->ring.reader.fd = counter->fd;
	r = ring_map(&ring->ring, &perf->shared, counter->fd, BTS_DATA_SIZE, perf->ring_size);
	if (r < 0)
		return perf_map_failed(perf, counter->cpu, r, err);
	/* It was opened disabled, since it cannot start without its AUX area. */
	if (!perf->on_exec)
		ioctl(counter->fd, PERF_EVENT_IOC_ENABLE, 0);
	return 0;
}

/* Lowers the precision as far as the request allows, until the kernel agrees. */
static int counter_open_fd(struct perf_sampler *perf, const struct counter *counter, int group,
			   struct error *err)
{
	struct sampler *sampler = &perf->sampler;
	struct plan_event *event = &sampler->plan->events[counter->event];
	struct perf_layout *layout = &perf->events[counter->event].layout;
	const bool in_cgroup = sampler->cgroup_fd >= 0, waits = perf->on_exec && group < 0;
	struct perf_event_attr attr = event->attr;
	int fd;

	if (event_leads_silently(sampler->plan, counter->event)) {
		attr.sample_id_all = 1;
		attr.sample_type = perf_dummy_attr(false).sample_type;
	}
	attr.inherit = sampler->per_task;
	attr.enable_on_exec = waits;
	attr.disabled =
		waits || (event->output == OUTPUT_BTS_AUX &&
			  !perf_find_ring(perf, counter->cpu, (int)counter->event)->ring.page);
	for (;; attr.precise_ip--) {
		fd = perf_event_open(&attr, in_cgroup ? sampler->cgroup_fd : counter->tid,
				     (int)counter->cpu, group,
				     in_cgroup ? PERF_FLAG_PID_CGROUP : 0);
		if ((fd != -EOPNOTSUPP && fd != -EINVAL) || attr.precise_ip <= event->min_precise)
			break;
	}
	if (fd == -ESRCH)
		return error_set(err, fd, REASON_NOT_FOUND, "thread %d has exited", counter->tid);
	if (fd < 0)
		return plan_explain(event, &attr, counter->cpu, fd, perf->host->machine, err);

	event->attr.precise_ip = layout->attr.precise_ip = attr.precise_ip;
	perf_layout_prepare(layout);
	return fd;
}

static int counter_open(struct perf_sampler *perf, int32_t tid, unsigned int cpu, size_t index,
			struct error *err)
{
	struct sampler *sampler = &perf->sampler;
	const struct plan_event *event = &sampler->plan->events[index];
	struct counter counter = { .tid = tid, .event = (uint32_t)index, .cpu = cpu };
	int group = -1;

	if (sampler->per_task && sampler->cost.descriptors >= sampler->allowance.descriptors)
		return error_set(
			err, -EMFILE, REASON_QUOTA,
			"sampling these threads on every CPU takes more than the %" PRIu64
			" descriptors left of your quota; name fewer CPUs with -C, or have "
			"%s raised",
			sampler->allowance.descriptors, sampler->allowance.descriptor_limit);
	if (array_grow(&perf->counters, perf->n_counters) < 0)
		return error_oom(err);

	for (size_t i = perf->n_counters; event->leader != index && group < 0 && i--;)
		if (perf->counters[i].event == event->leader) {
			group = perf->counters[i].fd;
			counter.leader_id = perf->counters[i].id;
		}

	counter.fd = counter_open_fd(perf, &counter, group, err);
	/* The kernel refuses a thread a second copy of intel_bts: this one has inherited ours. */
	if (counter.fd == -EBUSY && event->output == OUTPUT_BTS_AUX && sampler->coverage &&
	    coverage_saw_birth(sampler->coverage, (uint32_t)tid))
		return 0;
	if (counter.fd < 0)
		return counter.fd;
	counter.opened = now_ns();
	if (ioctl(counter.fd, PERF_EVENT_IOC_ID, &counter.id) < 0) {
		int r = error_set(err, -errno, REASON_FAILED, "cannot identify %s on CPU %u: %s",
				  event->name, cpu, strerror(errno));

		close(counter.fd);
		return r;
	}
	counter.leader_id = counter.leader_id ?: counter.id;
	sampler->cost.descriptors += sampler->per_task;
	perf->counters[perf->n_counters++] = counter;
	return event_writes(event) || event_leads_silently(sampler->plan, index)
		       ? counter_connect(perf, &perf->counters[perf->n_counters - 1], err)
		       : 0;
}

static int perf_open_cpu(struct perf_sampler *perf, int32_t tid, unsigned int cpu,
			 struct error *err)
{
	const struct plan *plan = perf->sampler.plan;
	int r = 0;

	for (size_t i = 0; r == 0 && i < plan->n_events; i++)
		if (cpuset_has(&plan->events[i].cpus, cpu))
			r = counter_open(perf, tid, cpu, i, err);
	return r;
}

/* Opens a ring in each step, and then the counters of a CPU in each. */
int perf_open(struct sampler *sampler, const struct sampler_request *request, struct error *err)
{
	struct perf_sampler *perf = perf_of(sampler);
	const unsigned int cpu = cpuset_next(&sampler->cpus, perf->next_cpu);

	if (perf->n_open_rings < sampler->n_readers)
		return perf_open_ring(perf, &perf->rings[perf->n_open_rings++], err) ?: STEP_MORE;
	if (!sampler->per_task && cpu < CPUSET_MAX) {
		perf->next_cpu = cpu + 1;
		return perf_open_cpu(perf, -1, cpu, err) ?: STEP_MORE;
	}

	if (perf->ring_size != perf->wanted_size)
		sampler_notice(sampler,
			       "rings have %s and not %s, for the daemon's limit of locked memory",
			       format_size(perf->ring_size).s, format_size(perf->wanted_size).s);
	return 0;
}

int perf_attach(struct sampler *sampler, uint32_t tid, struct error *err)
{
	struct perf_sampler *perf = perf_of(sampler);
	unsigned int cpu = cpuset_next(&sampler->cpus, perf->next_cpu);
	int r;

	if (!perf->next_cpu)
		perf->n_before_attach = perf->n_counters;
	do {
		r = perf_open_cpu(perf, (int32_t)tid, cpu, err);
		cpu = cpuset_next(&sampler->cpus, cpu + 1);
	} while (r == 0 && cpu < CPUSET_MAX && job_has_time());
	perf->next_cpu = r == 0 && cpu < CPUSET_MAX ? cpu : 0;
	if (perf->next_cpu)
		return STEP_MORE;

	for (const struct plan_event *event = sampler->plan->events;
	     r == 0 && event < sampler->plan->events + sampler->plan->n_events; event++)
		if (event->attr.context_switch)
			sampler->cost.descriptors += bts_part_children(
				&perf->shared.bts, tid, event->output == OUTPUT_BTS_AUX);
	/* Only the process that is held waits for an exec. */
	perf->on_exec = false;
	return r;
}

void perf_detach(struct sampler *sampler)
{
	struct perf_sampler *perf = perf_of(sampler);

	while (perf->n_counters > perf->n_before_attach)
		perf_close_counter(perf);
}
