/* SPDX-License-Identifier: MIT */
/* Planning: from a spec and a machine to perf attributes. A pure function; it opens nothing. */
#pragma once

#include "base/perf_event.h"
#include "pmu/machine.h"
#include "spec/spec.h"

enum plan_output {
	OUTPUT_SAMPLES,
	OUTPUT_COUNT, /* a group member that only counts; it shows in `counts` */
	OUTPUT_NONE, /* a companion that the hardware needs */
	OUTPUT_BTS_AUX, /* intel_bts: raw records in the AUX ring */
	OUTPUT_BTS_SAMPLES, /* the older route: ip is the source and addr the target */
};

enum plan_memory {
	MEMORY_NONE,
	MEMORY_ADDRESS, /* only `addr` is valid */
	MEMORY_LOAD_LATENCY,
	MEMORY_STORE, /* address, and L1 hit or store status */
	MEMORY_STORE_LATENCY,
	MEMORY_IBS,
};

static inline uint64_t plan_read_format(const struct machine *machine)
{
	return PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING | PERF_FORMAT_ID |
	       (machine->flags & MACHINE_NO_LOST_COUNT ? 0 : PERF_FORMAT_LOST);
}

/* One event to open on each of its CPUs. */
struct plan_event {
	char *name; /* unique in the plan, except that a hybrid event has one entry per core type */
	/*
	 * Complete, but for disabled, inherit, enable_on_exec and the watermark. One that writes
	 * records has sample_id_all, and IDENTIFIER, TID and TIME. read_format is from
	 * plan_read_format(). PERF_SAMPLE_CPU is left out, since the ring says it, and
	 * PERF_SAMPLE_PERIOD is there only with a frequency.
	 */
	struct perf_event_attr attr;
	struct cpuset cpus; /* the present CPUs that its PMU serves and the spec allows */
	size_t leader; /* index of its group's leader, which comes first; its own if alone */
	enum plan_output output;
	enum plan_memory memory;
	unsigned int
		min_precise; /* below attr.precise_ip where "as precise as possible" was asked */
	uint64_t min_period, max_period; /* what the hardware takes */
	bool own_period; /* set by a period= term, so not the spec's to change */
	bool hardware; /* needs a counter */
	bool batched; /* PEBS may collect many records per interrupt; read() flushes */
	const char *unbatched; /* for PEBS that is not batched, what prevents it; static */
	char pmu[64]; /* its PMU's name in sysfs */
	bool hybrid; /* it serves one of several core types */
};

#define PLAN_EVENTS_MAX 64 /* as asked for; companions and core types come on top */

struct plan {
	struct plan_event *events;
	size_t n_events;
	bool perf_clock; /* no event has use_clockid, for batching; else all use CLOCK_MONOTONIC */
	bool raw; /* some event was given by number, or BTS: not for ordinary users */
	bool batching_optional; /* its rate is too low to gain from batched PEBS */
	bool bts;
	bool kernel_breakpoint;
	bool exclusive; /* a second copy could not run beside this one, even if it opened */
	char **notices; /* each choice that was made for the user, in a sentence */
	size_t n_notices;
};

/* Makes each period that is not an event's own @to / @from times as long; with a @to of 0, none. */
struct plan_stretch {
	uint64_t from, to;
};

struct plan_context {
	bool per_task; /* the events will follow tasks, with inherit set */
	bool user_only; /* the daemon may not sample the kernel: narrow with a notice, refuse :k */
	bool no_perf_clock; /* perf's clock cannot be converted here, so nothing is batched */
	bool beside_batched; /* others batch PEBS, which an event that does not would end */
	struct plan_stretch stretch;
};

int plan_new(struct plan **ret, const struct spec *spec, const struct machine *machine,
	     const struct plan_context *context, struct error *err);
struct plan *plan_free(struct plan *plan);
DEFINE_CLEANUP(struct plan, plan_free)

/* Adds a sentence, unless the plan has it already. */
PRINTF(2, 3) void plan_notice(struct plan *plan, const char *format, ...);
/* Whether both would open the same events under the same names. */
bool plan_equal(const struct plan *a, const struct plan *b);

/* What a plan takes of the hardware, as far as that concerns other plans. */
struct plan_needs {
	uint32_t threshold; /* of load latency, or 0 */
	unsigned int counters; /* of one core, without companions */
	bool core; /* counters or BTS */
	bool whole_pmu, pinned, ibs_op, ibs_fetch;
	bool batches, batching_optional;
	bool direct; /* the caller sets this if the module, and not perf, programs the counters */
};

struct plan_needs plan_needs(const struct plan *plan);
/* Why the hardware cannot serve both at once, as a static clause; or NULL. */
const char *plan_needs_conflict(const struct plan_needs *a, const struct plan_needs *b);

/*
 * Says why perf_event_open() gave @code (-errno) for @event on @cpu, and what to try; @attr is what
 * was passed. Sets the fitting reason: REASON_BUSY exactly when others hold what it needs.
 */
int plan_explain(const struct plan_event *event, const struct perf_event_attr *attr,
		 unsigned int cpu, int code, const struct machine *machine, struct error *err);

/* The `events` array of a config record: name, period or frequency, precise, batched, group, ... */
struct json_object *plan_events_json(const struct plan *plan);
/* The members of @attr that are not zero, by name. */
struct json_object *attr_to_json(const struct perf_event_attr *attr);
/* Whether a source other than perf can sample @event. */
typedef bool event_offer(const struct machine *machine, const char *event);
/* The `events` array of daemon.events: name, kind, description, available, and why not. */
struct json_object *machine_events_json(const struct machine *machine,
					event_offer *other /* or NULL */);
