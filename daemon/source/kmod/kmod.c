// SPDX-License-Identifier: MIT
/*
 * In a drain the driver writes all PEBS records and then all BTS records, so a ring with both is
 * two readers, each in time order. Its space is freed once both, and the dump, are done with it.
 *
 * A record without a TSC is dated at the end of its task's turn. The turn that a flush cuts short
 * ends after the drain's horizon, though nearly all of it lay before; it counts as before, or a
 * flush would hold it back, and a barrier would deliver its branches in both generations. A turn
 * that begins after the horizon waits, since the records that name its task come no earlier.
 */
#include "source/kmod/kmod.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include "decode/ds/refusal.h"

#define DUMP_RINGS 16 /* in one part */

struct kmod_reader {
	struct ring_reader reader;
	struct ds_cursor cursor;
	struct kmod_ring *ring;
};

struct kmod_ring {
	struct kmod_sampler *kmod;
	unsigned int cpu;
	struct dsd_ring_header *header; /* NULL until it is mapped */
	struct kmod_reader readers[2];
	uint64_t dumped; /* position */
	bool described; /* the dump has its CPU as it is known now */
};

struct kmod_sampler {
	struct sampler sampler;
	struct kmod_device device;
	struct kmod_program program;
	struct kmod_ring *rings;
	size_t n_rings, readers_per_ring;
	bool on_exec;
	struct sink before_exec;

	struct json_object *description; /* of the dump, until that has begun */
	struct ds_dump_writer writer;
	bool dumping;

	struct pebs_scratch scratch;
};

static struct kmod_sampler *kmod_of(const struct sampler *sampler)
{
	return container_of(sampler, struct kmod_sampler, sampler);
}

static const char *ring_data(const struct kmod_ring *ring)
{
	return (const char *)ring->header + DSD_RING_DATA;
}

static void ring_dump(struct kmod_ring *ring, uint64_t head)
{
	struct kmod_sampler *kmod = ring->kmod;
	const uint64_t size = kmod->program.config.ring_bytes;
	struct sink *sink = kmod->sampler.sink;

	if (kmod->description) {
		ds_dump_begin(&kmod->writer, kmod->description, &kmod->program.session, sink);
		json_object_put(STEAL(kmod->description));
	}
	if (!ring->described)
		ds_dump_put(&kmod->writer, DS_TAG_CPU, ring->cpu, &kmod->device.cpus[ring->cpu],
			    sizeof(struct dsd_cpu_info), sink);
	ring->described = true;

	while (ring->dumped < head) {
		const uint64_t offset = ring->dumped % size;
		const uint64_t len = MIN(head - ring->dumped, size - offset);

		ds_dump_put(&kmod->writer, DS_TAG_RING, ring->cpu, ring_data(ring) + offset, len,
			    sink);
		ring->dumped += len;
	}
}

static inline uint64_t reader_time(const struct kmod_reader *reader, uint64_t time)
{
	const uint64_t horizon = reader->ring->kmod->sampler.horizon;

	if (likely(time < horizon) || time == DS_CURSOR_EMPTY ||
	    ds_cursor_earliest(&reader->cursor) >= horizon)
		return time;
	return horizon - 1;
}

static uint64_t reader_begin(struct ring_reader *base)
{
	struct kmod_reader *reader = container_of(base, struct kmod_reader, reader);
	struct kmod_ring *ring = reader->ring;
	struct ds_cursor *cursor = &reader->cursor;

	if (!ring->kmod->sampler.resumes)
		cursor->head = __atomic_load_n(&ring->header->head, __ATOMIC_ACQUIRE);
	if (unlikely(!ds_cpu_is_known(cursor->cpu)) && cursor->head != cursor->tail) {
		kmod_device_probe(&ring->kmod->device, ring->cpu);
		ring->described = false;
	}
	return reader_time(reader, ds_cursor_peek(cursor));
}

/* A command is sampled from its exec on; until then its process runs the client's code. */
static void put_before_exec(struct sink *sink, struct record *record)
{
	struct sampler *sampler = &container_of(sink, struct kmod_sampler, before_exec)->sampler;

	if (!record_is_sample(record))
		sampler->sink->put(sampler->sink, record);
}

static uint64_t reader_step(struct ring_reader *base)
{
	struct kmod_reader *reader = container_of(base, struct kmod_reader, reader);
	struct kmod_sampler *kmod = reader->ring->kmod;
	struct sink *sink = base->sink;

	if (kmod->on_exec &&
	    kmod->sampler.callbacks->before_exec(sink, ds_cursor_earliest(&reader->cursor)))
		sink = &kmod->before_exec;
	return reader_time(reader, ds_cursor_step(&reader->cursor, sink));
}

static void reader_end(struct ring_reader *base)
{
	struct kmod_reader *reader = container_of(base, struct kmod_reader, reader);
	struct kmod_ring *ring = reader->ring;
	struct kmod_sampler *kmod = ring->kmod;
	uint64_t tail = MIN(ring->readers[0].cursor.tail,
			    ring->readers[kmod->readers_per_ring - 1].cursor.tail);

	if (kmod->dumping) {
		if (kmod->sampler.callbacks->has_subscriber(base->sink))
			ring_dump(ring, reader->cursor.head);
		tail = MIN(tail, ring->dumped);
	}
	__atomic_store_n(&ring->header->tail, tail, __ATOMIC_RELEASE);
}

static struct task_ids reader_peek(const struct ring_reader *base)
{
	const struct dsd_frame *frame =
		container_of(base, struct kmod_reader, reader)->cursor.frame;
	const struct dsd_frame_records *records = (const void *)frame;

	if (frame->type != DSD_FRAME_PEBS && frame->type != DSD_FRAME_BTS)
		return (struct task_ids){};
	return (struct task_ids){ records->pid, records->tid };
}

static const struct ring_reader_ops kmod_reader_ops = { reader_begin, reader_step, reader_end,
							.peek = reader_peek };

static void kmod_free(struct sampler *sampler)
{
	struct kmod_sampler *kmod = kmod_of(sampler);

	for (size_t i = 0; i < kmod->n_rings; i++)
		if (kmod->rings[i].header)
			munmap(kmod->rings[i].header,
			       DSD_RING_DATA + kmod->program.config.ring_bytes);
	kmod_device_done(&kmod->device);
	text_pool_done(&kmod->program.names);
	json_object_put(kmod->description);
	ds_dump_writer_done(&kmod->writer);
	free(kmod->rings);
	free(sampler->readers);
	free(kmod);
}

static void kmod_discard(struct kmod_sampler *kmod)
{
	plan_free(kmod->sampler.plan);
	kmod_free(&kmod->sampler);
}

DEFINE_CLEANUP(struct kmod_sampler, kmod_discard)

static int kmod_new(struct sampler **ret, const struct sampler_request *request, struct error *err)
{
	CLEANUP(kmod_discardp) struct kmod_sampler *kmod = calloc(1, sizeof(*kmod));
	struct kmod_device *device;
	int r;

	if (!kmod)
		return error_oom(err);
	device = &kmod->device;
	r = kmod_device_open(device, err)
		    ?: kmod_device_survey(device, &request->machine->present, err);
	if (r >= 0)
		r = kmod_plan(&kmod->sampler, &kmod->program, device, request, err);
	if (r < 0)
		return r;

	kmod->sampler.source = "kmod";
	kmod->sampler.missed_why = "a CPU ran a virtual machine, or stood still while another "
				   "configuration joined or left it";
	if (device->driver.flags & DSD_INFO_TSC_UNSTABLE)
		sampler_notice(&kmod->sampler, "the kernel distrusts the TSC, so times are rough");
	*ret = &STEAL(kmod)->sampler;
	return 0;
}

bool kmod_offers(const struct machine *machine, const char *event)
{
	CLEANUP(spec_done) struct spec spec = { .all_cpus = true };
	struct error err;
	struct sampler *sampler;

	if (spec_set(&spec, SPEC_EVENT, event, &err) < 0 ||
	    kmod_new(&sampler, &(struct sampler_request){ &spec, machine }, &err) < 0)
		return false;
	kmod_discard(kmod_of(sampler));
	return true;
}

static int kmod_failed(const struct kmod_sampler *kmod, int code, const struct dsd_refusal *refusal,
		       struct error *err)
{
	if (refusal->code)
		return kmod_refuse(&kmod->program, &kmod->device, refusal, err);
	if (code == -ENOMEM)
		return error_set(err, code, REASON_FAILED,
				 "the module finds no memory for its buffers; lower --buffer");
	if (code == -EPERM)
		return error_set(
			err, code, REASON_DENIED,
			"the kernel is locked down, and shows no registers; leave --regs out");
	return error_set(err, code, REASON_FAILED, "the module cannot start the session: %s",
			 strerror(-code));
}

static int kmod_configure(struct kmod_sampler *kmod, struct error *err)
{
	struct dsd_session_config *config = &kmod->program.config;

	config->cpus = (uintptr_t)kmod->sampler.cpus.words;
	config->cpus_bytes = sizeof(kmod->sampler.cpus.words);
	if (ioctl(kmod->device.fd, DSD_IOC_CONFIGURE, config) < 0)
		return kmod_failed(kmod, -errno, &config->refusal, err);
	return 0;
}

static void ring_add_reader(struct kmod_ring *ring, struct kmod_reader *reader, uint64_t gives)
{
	struct kmod_sampler *kmod = ring->kmod;
	struct sampler *sampler = &kmod->sampler;

	reader->ring = ring;
	/* The device is readable when any of its rings is. */
	reader->reader = (struct ring_reader){ &kmod_reader_ops,
					       .fd = sampler->n_readers ? -1 : kmod->device.fd };
	reader->cursor = (struct ds_cursor){
		.session = &kmod->program.session,
		.cpu = &kmod->device.cpus[ring->cpu],
		.scratch = &kmod->scratch,
		.gives = gives,
		.data = ring_data(ring),
		.mask = kmod->program.config.ring_bytes - 1,
	};
	sampler->readers[sampler->n_readers++] = &reader->reader;
}

static int kmod_map(struct kmod_sampler *kmod, struct error *err)
{
	const struct kmod_program *program = &kmod->program;
	const size_t n_cpus = cpuset_count(&kmod->sampler.cpus);
	const bool both = program->config.nr_events && program->bts;

	kmod->readers_per_ring = 1 + both;
	kmod->rings = calloc(n_cpus, sizeof(*kmod->rings));
	kmod->sampler.readers =
		calloc(n_cpus * kmod->readers_per_ring, sizeof(struct ring_reader *));
	if (!kmod->rings || !kmod->sampler.readers)
		return error_oom(err);

	cpuset_for_each(cpu, &kmod->sampler.cpus) {
		struct kmod_ring *ring = &kmod->rings[kmod->n_rings++];
		void *map = mmap(NULL, DSD_RING_DATA + program->config.ring_bytes,
				 PROT_READ | PROT_WRITE, MAP_SHARED, kmod->device.fd,
				 (off_t)DSD_RING_OFFSET(cpu));

		if (map == MAP_FAILED)
			return error_set(err, -errno, REASON_FAILED,
					 "cannot map the module's ring of CPU %u: %s", cpu,
					 strerror(errno));
		*ring = (struct kmod_ring){ kmod, cpu, map };
		ring_add_reader(ring, &ring->readers[0],
				DS_GIVE_SAMPLES | DS_GIVE_LOSSES | (both ? 0 : DS_GIVE_BRANCHES));
		if (both)
			ring_add_reader(ring, &ring->readers[1], DS_GIVE_BRANCHES);
	}
	return 0;
}

/* The driver itself adds the children that the process has from now on. */
static int kmod_attach(struct sampler *sampler, uint32_t pid, struct error *err)
{
	if (ioctl(kmod_of(sampler)->device.fd, DSD_IOC_FOLLOW, &(int32_t){ (int32_t)pid }) == 0)
		return 0;
	return error_set(err, -errno, REASON_FAILED, "the module cannot follow a process: %s",
			 strerror(errno));
}

static int kmod_ignore_process(const struct kmod_sampler *kmod, int32_t pid)
{
	if (!kmod->program.bts || (kmod->program.config.flags & DSD_SESSION_FILTER))
		return 0;
	return ioctl(kmod->device.fd, DSD_IOC_IGNORE, &pid) < 0 ? -errno : 0;
}

/* This fails only for a process that has gone. */
static void kmod_ignore(struct sampler *sampler, uint32_t pid)
{
	kmod_ignore_process(kmod_of(sampler), (int32_t)pid);
}

static int kmod_ignore_self(const struct kmod_sampler *kmod, struct error *err)
{
	const int r = kmod_ignore_process(kmod, getpid());

	if (r == -ENOTTY)
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "the loaded module is older than dsd, and would trace dsd itself; "
				 "run `systemctl restart dsd-kmod`");
	return r < 0 ? kmod_failed(kmod, r, &(struct dsd_refusal){}, err) : 0;
}

static struct json_object *kmod_describe(const struct kmod_sampler *kmod,
					 const struct sampler_request *request)
{
	const struct dsd_cpu_info *first = kmod_device_first_cpu(&kmod->device);
	const struct dsd_driver_info *driver = &kmod->device.driver;
	const struct plan *plan = kmod->sampler.plan;
	struct json_object *json = json_object_new_object(), *member;
	CLEANUP(buf_done) struct buf cpus = {};
	struct utsname system;

	json_set_string(json, "source", kmod->sampler.source);
	json_set_string(json, "version", DSD_VERSION);
	json_set_string(json, "kernel", uname(&system) ? NULL : system.release);
	json_set_string(json, "hardware", driver->hardware);
	json_set_uint(json, "tsc_khz", driver->tsc_khz);
	json_set_uint(json, "time", now_ns());
	json_set_uint(json, "buffer", kmod->program.config.pebs_bytes);
	cpuset_format(&kmod->sampler.cpus, &cpus);
	json_set_string(json, "cpus", buf_string(&cpus));

	member = json_set(json, "cpu", json_object_new_object());
	json_set_string(member, "name", request->machine->cpu_name);
	json_set_string(member, "vendor", "GenuineIntel");
	json_set_uint(member, "family", first->family);
	json_set_uint(member, "model", first->model);
	json_set_uint(member, "stepping", first->stepping);

	spec_to_json(request->spec, json_set(json, "request", json_object_new_object()));
	json_set(json, "events", plan_events_json(plan));
	member = json_set(json, "notices", json_object_new_array());
	for (size_t i = 0; i < plan->n_notices; i++)
		json_append(member, json_string(plan->notices[i]));
	return json;
}

static int kmod_open(struct sampler *sampler, const struct sampler_request *request,
		     struct error *err)
{
	static uint32_t dump_parts;
	struct kmod_sampler *kmod = kmod_of(sampler);
	struct dsd_refusal refusal = {};
	int r = kmod_configure(kmod, err) ?: kmod_map(kmod, err);

	if (r >= 0)
		r = kmod_ignore_self(kmod, err);
	if (r < 0)
		return r;

	kmod->on_exec = request->on_exec;
	kmod->before_exec.put = put_before_exec;
	if (request->raw) {
		kmod->dumping = true;
		kmod->writer.part = ++dump_parts;
		kmod->description = kmod_describe(kmod, request);
	}
	if (ioctl(kmod->device.fd, DSD_IOC_START, &refusal) < 0)
		return kmod_failed(kmod, -errno, &refusal, err);
	return 0;
}

static void kmod_command(struct sampler *sampler, unsigned long command, const char *verb)
{
	if (ioctl(kmod_of(sampler)->device.fd, command, 0) < 0)
		sampler_fail(sampler, SAMPLER_BROKEN, "the module cannot %s the session: %s", verb,
			     strerror(errno));
}

static int kmod_flush(struct sampler *sampler)
{
	kmod_command(sampler, DSD_IOC_FLUSH, "flush");
	return 0;
}

static void ring_check_halt(struct kmod_ring *ring)
{
	struct kmod_sampler *kmod = ring->kmod;
	uint32_t reason;
	struct error why;

	if (__atomic_load_n(&ring->header->state, __ATOMIC_ACQUIRE) != DSD_RING_HALTED)
		return;
	reason = __atomic_load_n(&ring->header->reason, __ATOMIC_RELAXED);
	ds_refusal_explain(reason, &kmod->device.cpus[ring->cpu], &why);
	sampler_fail(&kmod->sampler, reason == DSD_REFUSAL_CORRUPT ? SAMPLER_BROKEN : SAMPLER_ERROR,
		     "the module halted on CPU %u: %s", ring->cpu, why.message);
}

static int kmod_stop(struct sampler *sampler)
{
	struct kmod_sampler *kmod = kmod_of(sampler);

	for (size_t i = 0; i < kmod->n_rings; i++)
		ring_check_halt(&kmod->rings[i]);
	kmod_command(sampler, DSD_IOC_STOP, "stop");
	return 0;
}

/* Returns whether the ring has stopped, and all of it has been read. */
static bool ring_check(struct kmod_ring *ring)
{
	struct sampler *sampler = &ring->kmod->sampler;
	const char *fault = NULL;
	bool over = sampler->stopped;
	uint64_t records = 0;

	ring_check_halt(ring);
	for (size_t i = 0; i < ring->kmod->readers_per_ring; i++) {
		const struct ds_cursor *cursor = &ring->readers[i].cursor;

		fault = fault ?: cursor->fault;
		over &= cursor->fault || cursor->tail == ring->header->head;
		records += cursor->records;
		sampler->missed_ns = MAX(sampler->missed_ns, cursor->missed_ns);
	}
	if (over && !fault && records != ring->header->written)
		fault = "it holds another number of records than the driver wrote";
	if (!fault)
		return over;

	if (sampler->health == SAMPLER_OK)
		sampler->sink->put(
			sampler->sink,
			&(struct record){ RECORD_LOST, .lost = { .cpu = (int)ring->cpu,
								 .stage = STAGE_KERNEL } });
	sampler_fail(sampler, SAMPLER_BROKEN,
		     "cannot decode the ring of CPU %u: %s; please report it, with a dump from "
		     "`dsctl record --ds-dump`",
		     ring->cpu, fault);
	return over;
}

static int kmod_check(struct sampler *sampler)
{
	struct kmod_sampler *kmod = kmod_of(sampler);
	bool over = true;

	for (size_t i = 0; i < kmod->n_rings; i++)
		over &= ring_check(&kmod->rings[i]);
	if (!over || !kmod->dumping)
		return 0;

	for (struct kmod_ring *ring = kmod->rings; ring < kmod->rings + kmod->n_rings; ring++) {
		ring_dump(ring, ring->header->head);
		ds_dump_put(&kmod->writer, DS_TAG_TOTALS, ring->cpu, ring->header,
			    sizeof(*ring->header), sampler->sink);
	}
	ds_dump_put(&kmod->writer, DS_TAG_END, 0, NULL, 0, sampler->sink);
	kmod->dumping = false;
	return 0;
}

static struct json_object *dump_event(const struct plan_event *event, unsigned int cpu,
				      struct json_object *events)
{
	struct json_object *json = json_append(events, json_object_new_object());

	json_set_string(json, "event", event->name);
	json_set_uint(json, "cpu", cpu);
	json_set(json, "attr", attr_to_json(&event->attr));
	return json;
}

static bool kmod_dump(const struct sampler *sampler, size_t part, struct json_object *events,
		      bool full)
{
	const struct kmod_sampler *kmod = kmod_of(sampler);
	const struct kmod_program *program = &kmod->program;
	const size_t end = MIN((part + 1) * DUMP_RINGS, kmod->n_rings);

	for (const struct kmod_ring *ring = kmod->rings + part * DUMP_RINGS;
	     ring < kmod->rings + end; ring++) {
		const struct ds_counter *counters = ring->readers[0].cursor.counters;

		for (size_t i = 0; i < program->config.nr_events; i++) {
			struct json_object *json;

			if (!cpuset_has(&program->events[i]->cpus, ring->cpu))
				continue;
			json = dump_event(program->events[i], ring->cpu, events);
			if (counters[i].bit)
				json_set_int(json, "counter", __builtin_ctzll(counters[i].bit));
		}
		if (program->bts)
			dump_event(program->bts, ring->cpu, events);
	}
	return end < kmod->n_rings;
}

static int kmod_probe(struct error *err)
{
	CLEANUP(kmod_device_done) struct kmod_device device = KMOD_DEVICE_CLOSED;

	return kmod_device_open(&device, err);
}

const struct sampler_ops kmod_source = {
	.name = "kmod",
	.probe = kmod_probe,
	.new = kmod_new,
	.open = kmod_open,
	.attach_process = kmod_attach,
	.ignore = kmod_ignore,
	.flush = kmod_flush,
	.check = kmod_check,
	.stop = kmod_stop,
	.dump = kmod_dump,
	.free = kmod_free,
};
