// SPDX-License-Identifier: MIT
/*
 * From a request to the driver's configuration. The planner is the perf source's, on a machine made
 * from what the driver probed. Whatever that plan asks for and a PEBS or BTS record cannot give is
 * refused, so that `auto` leaves the whole request to perf.
 */
#include "base/units.h"
#include "decode/ds/refusal.h"
#include "source/kmod/kmod.h"

#define RING_LEAST (256 * KIB)
#define RING_USUAL (4 * MIB)
#define RINGS_USUAL (64 * MIB) /* of all CPUs */
#define RING_BUFFERS 4 /* a ring holds at least so many full buffers */
#define FILTER_BYTES (512 * KIB) /* the driver's bitmap of pids, to follow or to ignore */

#define EVENT_LOADS_AUX 0x8203
#define EVENT_CYCLES_BY_UOPS 0x108001c2
#define EVENT_CYCLES_BY_INSTRUCTIONS 0x108000c0
#define EVENT_CYCLES_EVEN 0x108001c0

#define cannot(err, format, ...)                        \
	error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED, \
		  "the module " format "; only the perf source does that", ##__VA_ARGS__)

int kmod_refuse(const struct kmod_program *program, const struct kmod_device *device,
		const struct dsd_refusal *refusal, struct error *err)
{
	const bool on_cpu = (uint32_t)refusal->cpu < device->driver.nr_cpus;
	char event[160] = "", cpu[32] = "";
	struct error why;

	ds_refusal_explain(refusal->code, on_cpu ? &device->cpus[refusal->cpu] : NULL, &why);
	if ((uint32_t)refusal->event < program->config.nr_events)
		snprintf(event, sizeof(event), " '%.150s'", program->events[refusal->event]->name);
	if (on_cpu)
		snprintf(cpu, sizeof(cpu), " on CPU %d", refusal->cpu);
	return error_set(err, why.reason == REASON_BUSY ? -EBUSY : -EOPNOTSUPP, why.reason,
			 "the module cannot sample%s%s: %s", event, cpu, why.message);
}

/* Of @blockers, those that last until a reboot. Who holds the hardware is asked at the start. */
static int check_cpu(const struct kmod_program *program, const struct kmod_device *device,
		     const struct dsd_cpu_info *cpu, uint64_t blockers, struct error *err)
{
	struct dsd_refusal refusal = { .cpu = (int32_t)cpu->cpu, .event = -1 };

	blockers &= cpu->blockers & (DSD_REFUSAL_BIT(DSD_REFUSAL_COUNTERS_HELD) - 1);
	if (!blockers)
		return 0;
	refusal.code = (uint32_t)__builtin_ctzll(blockers);
	return kmod_refuse(program, device, &refusal, err);
}

static int check_request(const struct sampler_request *request, struct error *err)
{
	const struct spec *spec = request->spec;

	if (request->per_task && !request->may_watch_cpus)
		return cannot(err,
			      "watches whole CPUs, and cannot serve users outside the dsd group");
	if (spec->cgroup)
		return cannot(err, "cannot follow a cgroup");
	if (spec->lbr)
		return cannot(err, "cannot record last branches (-b)");
	if (spec->phys)
		return cannot(err, "cannot give physical addresses");
	return 0;
}

static int plan_for_device(struct plan **ret, const struct kmod_device *device,
			   const struct dsd_cpu_info *first, const struct sampler_request *request,
			   struct error *err)
{
	CLEANUP(machine_freep) struct machine *machine = NULL;
	struct cpuset atoms = {};
	int r;

	/* An offline CPU may be an E-core. The driver gives each CPU the events of its own kind. */
	for (unsigned int cpu = 0; cpu < device->driver.nr_cpus; cpu++)
		if (device->cpus[cpu].core_type != DSD_CORE_TYPE_CORE)
			cpuset_add(&atoms, cpu);
	machine = machine_new_intel(first->family, first->model, &request->machine->present,
				    first->core_type ? &atoms : NULL);
	machine->online = request->machine->online;
	machine->flags |= request->machine->flags & MACHINE_RTM;
	if (first->pebs_format >= 4 && first->pebs_format != PEBS_ARCHITECTURAL &&
	    !(first->capabilities & DSD_CAP_BASELINE))
		machine->flags |= MACHINE_BASIC_PEBS;

	r = plan_new(ret, request->spec, machine,
		     &(struct plan_context){ .stretch = request->stretch }, err);
	/* The kernel may know names that this machine lacks; if not, perf says so as well. */
	if (r < 0 && r != -ENOMEM && request->spec->source == SOURCE_AUTO)
		err->reason = REASON_UNSUPPORTED;
	return r;
}

static int check_event(const struct plan_event *event, struct error *err)
{
	const struct perf_event_attr *attr = &event->attr;

	if (event->output == OUTPUT_COUNT || (attr->sample_type & PERF_SAMPLE_READ))
		return cannot(err, "cannot read '%s' as part of a group", event->name);
	if (event->output != OUTPUT_BTS_AUX && (attr->type != PERF_TYPE_RAW || !attr->precise_ip))
		return cannot(err, "cannot sample '%s', which is neither PEBS nor BTS",
			      event->name);
	if (attr->freq)
		return cannot(err, "takes a period (-c), and cannot hold a frequency");
	if (attr->sample_type & PERF_SAMPLE_CALLCHAIN)
		return cannot(err, "cannot record call stacks");
	if (attr->sample_regs_intr & ~PEBS_GENERAL_REGS)
		return cannot(err, "cannot record segment or XMM registers");
	if (attr->exclude_idle || attr->exclude_host ||
	    (attr->exclude_user && attr->exclude_kernel))
		return cannot(err, "cannot apply the modifiers of '%s'", event->name);
	if (attr->config2 ||
	    attr->config1 > (event->memory == MEMORY_LOAD_LATENCY ? UINT16_MAX : 0))
		return cannot(err, "cannot program the extra register that '%s' needs",
			      event->name);
	return 0;
}

/* The fields that the perf source gives for the same attributes. */
static uint64_t event_fields(const struct perf_event_attr *attr)
{
	const uint64_t type = attr->sample_type;

	return (type & PERF_SAMPLE_ADDR ? HAS(ADDR) : 0) |
	       (type & PERF_SAMPLE_DATA_SRC ? HAS(MEM) : 0) |
	       (type & PERF_SAMPLE_WEIGHT_STRUCT
			? HAS(LATENCY) | HAS(INSTR_LATENCY) | HAS(RETIRE_LATENCY)
			: 0) |
	       (type & PERF_SAMPLE_TRANSACTION ? HAS(TSX) | HAS(TSX_CYCLES) : 0) |
	       (attr->sample_regs_intr ? HAS(REGS) : 0);
}

/* Lowers the plan's precision to what is granted: the least that was insisted on, or exact. */
static int settle_precision(struct plan_event *event, const struct dsd_cpu_info *cpu,
			    struct error *err)
{
	struct perf_event_attr *attr = &event->attr;
	const bool exact = pebs_layout_of(cpu, attr->config, 0, 0, 0).exact;

	if (event->min_precise >= 2 && !exact)
		return cannot(err,
			      "cannot make '%s' exact, since this CPU's records hold the address "
			      "of the next instruction",
			      event->name);
	attr->precise_ip = MAX(event->min_precise, exact ? 2 : 1);
	if (attr->precise_ip == 3 &&
	    (attr->config == EVENT_CYCLES_BY_UOPS || attr->config == EVENT_CYCLES_BY_INSTRUCTIONS))
		attr->config = EVENT_CYCLES_EVEN;
	return 0;
}

static int add_pebs(struct kmod_program *program, struct plan_event *event,
		    const struct dsd_cpu_info *cpu, struct error *err)
{
	const struct perf_event_attr *attr = &event->attr;
	const uint64_t fields = event_fields(attr);
	const size_t i = program->config.nr_events;
	int r = settle_precision(event, cpu, err);

	if (r < 0)
		return r;
	if (i == DSD_ABI_MAX_EVENTS)
		return cannot(err, "cannot multiplex more than %d events", DSD_ABI_MAX_EVENTS);

	event->batched = true;
	program->events[i] = event;
	program->config.events[i] = (struct dsd_event_config){
		.config = attr->config,
		.period = (uint32_t)MIN(attr->sample_period, DSD_PERIOD_MAX),
		.flags = (attr->exclude_user ? 0 : DSD_EVENT_USER) |
			 (attr->exclude_kernel ? 0 : DSD_EVENT_KERNEL) |
			 (fields & ~HAS(REGS) ? DSD_EVENT_MEMORY : 0) |
			 (fields & HAS(REGS) ? DSD_EVENT_REGS : 0) |
			 (attr->precise_ip == 3 ? DSD_EVENT_EVEN : 0),
		.ldlat = (uint16_t)attr->config1,
		.core_type = streq(event->pmu, "cpu_atom")   ? DSD_CORE_TYPE_ATOM
			     : streq(event->pmu, "cpu_core") ? DSD_CORE_TYPE_CORE
							     : 0,
	};
	program->session.events[i] = (struct ds_event){
		.name = text_pool_get(&program->names, event->name, strlen(event->name)),
		.fields = fields,
		.regs = attr->sample_regs_intr,
	};
	program->session.n_events = ++program->config.nr_events;
	return 0;
}

static int add_bts(struct kmod_program *program, const struct plan_event *event, struct error *err)
{
	if (program->bts)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "a CPU has one branch trace; ask for bts once");
	program->bts = event;
	program->config.flags |= (event->attr.exclude_user ? 0 : DSD_SESSION_BTS_USER) |
				 (event->attr.exclude_kernel ? 0 : DSD_SESSION_BTS_KERNEL);
	program->session.bts_name =
		text_pool_get(&program->names, event->name, strlen(event->name));
	return 0;
}

static int add_events(struct sampler *sampler, struct kmod_program *program,
		      const struct dsd_cpu_info *cpu, struct error *err)
{
	for (size_t i = 0; i < sampler->plan->n_events; i++) {
		struct plan_event *event = &sampler->plan->events[i];
		int r;

		/* The driver adds it by itself. */
		if (event->attr.type == PERF_TYPE_RAW && event->attr.config == EVENT_LOADS_AUX &&
		    i + 1 < sampler->plan->n_events && event[1].memory == MEMORY_LOAD_LATENCY)
			continue;
		r = check_event(event, err);
		if (r >= 0)
			r = event->output == OUTPUT_BTS_AUX ? add_bts(program, event, err)
							    : add_pebs(program, event, cpu, err);
		if (r < 0)
			return r;
		cpuset_or(&sampler->cpus, &event->cpus);
	}
	return 0;
}

/* --buffer is the hardware's buffer, as far as that goes. The ring is never smaller. */
static void choose_sizes(struct sampler *sampler, struct dsd_session_config *config,
			 const struct dsd_cpu_info *cpu, uint64_t asked)
{
	const uint64_t n_cpus = cpuset_count(&sampler->cpus);
	const bool bts = config->flags & (DSD_SESSION_BTS_USER | DSD_SESSION_BTS_KERNEL);
	const uint64_t least =
		config->flags & DSD_SESSION_BTS_KERNEL ? DSD_BUFFER_DEFAULT : DSD_BUFFER_MIN;
	uint64_t buffer = asked ? MIN(MAX(asked, least), DSD_BUFFER_MAX) : DSD_BUFFER_DEFAULT;
	uint64_t ring = RING_LEAST, buffers;

	if (cpu->pebs_format == PEBS_ARCHITECTURAL && config->nr_events)
		buffer = BIT(64 - __builtin_clzll(buffer - 1));
	buffers = buffer * (bts + !!config->nr_events);
	while (ring < DSD_RING_MAX && ring < MAX(asked, RING_BUFFERS * buffers))
		ring *= 2;
	while (!asked && ring < RING_USUAL && 2 * ring * n_cpus <= RINGS_USUAL)
		ring *= 2;

	config->pebs_bytes = config->bts_bytes = (uint32_t)buffer;
	config->ring_bytes = (uint32_t)ring;
	config->wakeup_bytes = (uint32_t)ring / RING_BUFFERS;
	sampler->cost.descriptors = 1;
	sampler->cost.memory = n_cpus * (DSD_RING_DATA + ring + buffers) +
			       (bts || config->flags & DSD_SESSION_FILTER ? FILTER_BYTES : 0);
	if (asked && asked != buffer)
		sampler_notice(sampler, "each CPU has a Debug Store buffer of %s and a ring of %s",
			       format_size(buffer).s, format_size(ring).s);
}

int kmod_plan(struct sampler *sampler, struct kmod_program *program,
	      const struct kmod_device *device, const struct sampler_request *request,
	      struct error *err)
{
	const uint64_t against_bts = DSD_REFUSAL_BIT(DSD_REFUSAL_NO_BTS);
	const uint64_t against_pebs =
		DSD_REFUSAL_BIT(DSD_REFUSAL_NO_PEBS) | DSD_REFUSAL_BIT(DSD_REFUSAL_PEBS_FORMAT) |
		DSD_REFUSAL_BIT(DSD_REFUSAL_CPU_MODEL) | DSD_REFUSAL_BIT(DSD_REFUSAL_ERRATUM);
	const struct dsd_cpu_info *first = kmod_device_first_cpu(device);
	int r;

	if (!first)
		return kmod_refuse(program, device,
				   &(struct dsd_refusal){ DSD_REFUSAL_OFFLINE, -1, -1 }, err);
	r = check_cpu(program, device, first, ~(against_pebs | against_bts), err)
		    ?: check_request(request, err);
	if (r < 0)
		return r;

	r = plan_for_device(&sampler->plan, device, first, request, err);
	if (r >= 0)
		r = add_events(sampler, program, first, err);
	/* Where there is no PEBS, that says more than what the planner made of its absence. */
	if (r == -EOPNOTSUPP || program->config.nr_events)
		r = check_cpu(program, device, first, against_pebs, err) ?: r;
	if (r >= 0 && program->bts)
		r = check_cpu(program, device, first, against_bts, err);
	if (r < 0)
		return r;

	/* The driver says when two sets of counters do not fit. Two traces would share branches. */
	sampler->plan->exclusive = program->bts;
	program->config.version = DSD_ABI_VERSION;
	if (request->per_task)
		program->config.flags |= DSD_SESSION_FILTER | DSD_SESSION_INHERIT;
	else if (program->bts)
		sampler_notice(sampler, NOTICE_READERS_IGNORED);
	choose_sizes(sampler, &program->config, first, request->spec->buffer);
	return 0;
}
