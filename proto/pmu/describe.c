/* SPDX-License-Identifier: MIT */
/* Plans, attributes and a machine's events, for people and as JSON. */
#include "spec/event_json.h"
#include "pmu/core.h"
#include "pmu/planner.h"

/* The events that dsd is for, best first. `example` stands in where the name is a pattern. */
static const struct {
	const char *name, *example, *kind, *description;
} main_events[] = {
	{ "mem-loads", NULL, "pebs", "Loads, with address, latency and data source" },
	{ "mem-stores", NULL, "pebs", "Stores, with address and what the CPU tells of the source" },
	{ "cycles:pp", NULL, "pebs", "Core cycles, at the exact instruction" },
	{ "instructions:pp", NULL, "pebs", "Retired instructions, at the exact instruction" },
	{ "bts", NULL, "bts", "Every taken branch; slows the target greatly" },
	{ "ibs_op", NULL, "ibs", "AMD: any operation; loads and stores with address and source" },
	{ "mem:ADDR/LEN:w", "mem:0x1000/8:w", "breakpoint",
	  "Every write to an address; rw for any access, x for execution" },
};

int plan_probe(const char *name, const struct machine *machine, const struct plan_context *context,
	       struct error *err)
{
	struct spec spec = { .events = (char **)&name, .n_events = 1 };
	CLEANUP(plan_freep) struct plan *plan = NULL;

	return plan_new_plain(&plan, &spec, machine, context, err);
}

void plan_offer_events(const struct machine *machine, const struct plan_context *context,
		       const char *except, struct error *err)
{
	static const char *const names[] = {
		"mem-loads", "mem-stores", "ibs_op",	  "cycles:pp",
		"cycles",    "bts",	   "page-faults", "cpu-clock",
	};
	CLEANUP(buf_done) struct buf list = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!streq(names[i], except) && !plan_probe(names[i], machine, context, NULL))
			buf_printf(&list, "%s, ", names[i]);
	if (!machine->direct)
		error_format(err, err->reason,
			     "%s. These work here: %smem:ADDR/LEN:w (`dsctl events` lists all)",
			     err->message, buf_string(&list));
}

static bool is_listed(struct json_object *list, const char *name)
{
	json_for_each(event, list)
		if (streq(json_get_string(event, "name") ?: "", name))
			return true;
	return false;
}

static void list_event(struct json_object *list, const struct machine *machine, event_offer *other,
		       const char *name, const char *example, const char *kind,
		       const char *description)
{
	struct json_object *entry;
	struct error err;
	int r;

	if (is_listed(list, name))
		return;
	r = plan_probe(example ?: name, machine, &(struct plan_context){ 0 }, &err);
	r = r < 0 && other && other(machine, name) ? 0 : r;
	entry = json_append(list, json_object_new_object());
	json_set_string(entry, "name", name);
	json_set_string(entry, "kind", kind);
	json_set_string(entry, "description", description);
	json_set_bool(entry, "available", !r);
	if (r < 0) {
		const char *cause = strstr(err.message, "': ");

		json_set_string(entry, "reason", cause ? cause + 3 : err.message);
	}
}

static void list_pmu(struct json_object *list, const struct machine *machine, event_offer *other,
		     const struct pmu *pmu)
{
	char name[EVENT_TEXT_MAX + 1];

	for (const struct core_event *event = core_events; pmu->core && event->name; event++) {
		/* Only memory events are sure to have a PEBS form. */
		bool precise = pmu->max_precise && !(machine->flags & MACHINE_BASIC_PEBS) &&
			       core_memory(pmu, event->code) != MEMORY_NONE;

		snprintf(name, sizeof(name), "%s%s", event->name, precise ? ":pp" : "");
		if (event->kinds & BIT(pmu->core->kind))
			list_event(list, machine, other, name, NULL, precise ? "pebs" : "hardware",
				   event->description);
	}
	/* The msr PMU only counts. */
	for (size_t i = 0; i < pmu->events.n && !streq(pmu->name, "msr"); i++) {
		const struct pmu_entry *event = &pmu->events.entries[i];

		snprintf(name, sizeof(name), "%s/%s/", pmu->name, event->name);
		if (!pmu->is_core || !is_listed(list, event->name))
			list_event(list, machine, other, name, NULL, "hardware", event->value);
	}
}

/* A core PMU lists in sysfs the generic events that it has. */
static bool machine_lacks(const struct machine *machine, const struct generic_event *event)
{
	const struct pmu *core = machine_next_core(machine, NULL);

	return event->type == PERF_TYPE_HARDWARE && core && core->events.n &&
	       !generic_in_sysfs(event, core);
}

struct json_object *machine_events_json(const struct machine *machine, event_offer *other)
{
	struct json_object *list = json_object_new_array();

	for (size_t i = 0; i < ARRAY_SIZE(main_events); i++)
		list_event(list, machine, other, main_events[i].name, main_events[i].example,
			   main_events[i].kind, main_events[i].description);
	for (const struct generic_event *event = generic_events; event->name; event++)
		if (!machine_lacks(machine, event))
			list_event(list, machine, other, event->name, NULL,
				   event->type == PERF_TYPE_SOFTWARE ? "software" : "hardware",
				   event->description);
	for (size_t i = 0; i < machine->n_pmus; i++)
		list_pmu(list, machine, other, &machine->pmus[i]);
	return list;
}

/* The first member of @event's group that users see, or NULL if it has no second. */
static const char *group_name(const struct plan *plan, const struct plan_event *event)
{
	const char *first = NULL;

	for (size_t i = event->leader; i < plan->n_events; i++) {
		if (plan->events[i].leader != event->leader ||
		    plan->events[i].output == OUTPUT_NONE)
			continue;
		if (first)
			return first;
		first = plan->events[i].name;
	}
	return NULL;
}

struct json_object *plan_events_json(const struct plan *plan)
{
	struct json_object *list = json_object_new_array();

	/* Names are unique here, so a hybrid event is described by its first core type. */
	for (size_t i = 0; i < plan->n_events; i++) {
		const struct plan_event *event = &plan->events[i];
		struct json_object *entry;

		if (event->output == OUTPUT_NONE || is_listed(list, event->name))
			continue;
		entry = json_append(list, event_json_new(event->name, &event->attr));
		if (plan_event_is_pebs(event))
			json_set_bool(entry, "batched", event->batched);
		json_set_string(entry, "group", group_name(plan, event));
	}
	return list;
}

struct json_object *attr_to_json(const struct perf_event_attr *attr)
{
	bool breakpoint = attr->type == PERF_TYPE_BREAKPOINT;
	/* clang-format off */
#define NUMBER(member) { #member, (uint64_t)attr->member, false }
#define HEX(member) { #member, attr->member, true }
	const struct {
		const char *name;
		uint64_t value;
		bool hex;
	} members[] = {
		NUMBER(type), NUMBER(size), HEX(config),
		{ attr->freq ? "sample_freq" : "sample_period", attr->sample_period, false },
		HEX(sample_type), HEX(read_format), NUMBER(disabled), NUMBER(inherit),
		NUMBER(pinned), NUMBER(exclusive), NUMBER(exclude_user), NUMBER(exclude_kernel),
		NUMBER(exclude_hv), NUMBER(exclude_idle), NUMBER(mmap), NUMBER(comm), NUMBER(freq),
		NUMBER(inherit_stat), NUMBER(enable_on_exec), NUMBER(task), NUMBER(watermark),
		NUMBER(precise_ip), NUMBER(mmap_data), NUMBER(sample_id_all), NUMBER(exclude_host),
		NUMBER(exclude_guest), NUMBER(exclude_callchain_kernel),
		NUMBER(exclude_callchain_user), NUMBER(mmap2), NUMBER(comm_exec),
		NUMBER(use_clockid), NUMBER(context_switch), NUMBER(write_backward),
		NUMBER(namespaces), NUMBER(ksymbol), NUMBER(bpf_event), NUMBER(aux_output),
		NUMBER(cgroup), NUMBER(text_poke), NUMBER(build_id), NUMBER(inherit_thread),
		NUMBER(remove_on_exec), NUMBER(sigtrap),
		{ attr->watermark ? "wakeup_watermark" : "wakeup_events", attr->wakeup_events },
		NUMBER(bp_type),
		{ breakpoint ? "bp_addr" : "config1", attr->config1, true },
		{ breakpoint ? "bp_len" : "config2", attr->config2, !breakpoint },
		HEX(branch_sample_type), HEX(sample_regs_user), NUMBER(sample_stack_user),
		NUMBER(clockid), HEX(sample_regs_intr), NUMBER(aux_watermark),
		NUMBER(sample_max_stack), NUMBER(aux_sample_size), HEX(sig_data),
	};
	/* clang-format on */
	struct json_object *object = json_object_new_object();

	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		if (members[i].value)
			(members[i].hex ? json_set_hex : json_set_uint)(object, members[i].name,
									members[i].value);
	return object;
}
