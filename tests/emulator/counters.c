// SPDX-License-Identifier: MIT
/* Which counters run, and what happens when one overflows. */
#include "pmu.h"

#define NEAR_OVERFLOW BIT(30)
/* Of the TSC. A CPU that has not been seen for longer was halted, or the host was busy. */
#define LONGEST_GAP 20000000

/* A fixed counter's controls, as if it had a select. */
uint64_t counter_select(const struct cpu *cpu, unsigned int i)
{
	static const uint16_t configs[] = { 0x0100, 0x003c, 0x0300, 0x0400 };
	uint64_t control;

	if (i < FIXED)
		return cpu->pmu.counters[i].select;
	control = cpu->pmu.fixed_ctrl >> 4 * (i - FIXED);
	return configs[i - FIXED] | (control & 1 ? SELECT_KERNEL | SELECT_ENABLE : 0) |
	       (control & 2 ? SELECT_USER | SELECT_ENABLE : 0) |
	       (control & 8 ? SELECT_INTERRUPT : 0) | (control & BIT(32) ? SELECT_ADAPTIVE : 0);
}

enum msr_result counter_msr(struct counter *counter, uint64_t *value, bool write)
{
	if (write) {
		counter->armed = false;
		counter->waited = 0;
		counter->near_overflow = *value > COUNTER_MASK - NEAR_OVERFLOW;
	}
	return msr_access(&counter->value, value, write, COUNTER_MASK);
}

/* The NMI watchdog's counter and those of firmware never stop, and would slow all code down. */
static bool is_timed(const struct cpu *cpu, unsigned int i, uint64_t select)
{
	const struct counter *counter = &cpu->pmu.counters[i];

	return settings.timed && counter->row->events == EVENT_CYCLE && select & SELECT_USER &&
	       select & SELECT_KERNEL && !counter->near_overflow && !(pebs_enabled(cpu) & BIT(i));
}

static void start_counter(struct cpu *cpu, unsigned int i, uint64_t select)
{
	struct counter *counter = &cpu->pmu.counters[i];

	counter->row = event_find(cpu, select);
	counter->tally = tally_for_event(cpu, i, select);
	if (is_timed(cpu, i, select)) {
		cpu->timed |= BIT(i);
		return;
	}
	for (int user = 0; user < 2; user++) {
		if (select & (user ? SELECT_USER : SELECT_KERNEL)) {
			cpu->counting[user] |= BIT(i);
			cpu->counted[user] |= counter->row->events;
		}
	}
	cpu->needs_cache |= counter->row->events >= EVENT_SLOW_LOAD ||
			    (pebs_enabled(cpu) & BIT(i) && counter->row->fields > FIELDS_ADDRESS);
}

static uint32_t kinds_of_interest(const struct cpu *cpu)
{
	uint32_t counted = cpu->counted[false] | cpu->counted[true];

	if (counted & (EVENT_CYCLE | EVENT_INSTRUCTION))
		return UINT32_MAX;
	if (counted & (EVENT_LOAD - 1) || cpu->tracing[false] || cpu->tracing[true])
		return BIT(KIND_INTERRUPT + 1) - 1;
	return BIT(KIND_SYSCALL);
}

/* To be called after any change to the registers, the settings or what is pending. */
void counters_update(struct cpu *cpu)
{
	struct pmu *pmu = &cpu->pmu;
	bool ibs = ibs_is_counting(cpu);
	unsigned int modes = 0;

	cpu->needs_cache = ibs;
	cpu->timed = 0;
	for (int user = 0; user < 2; user++) {
		cpu->counting[user] = 0;
		cpu->counted[user] = ibs ? EVENT_CYCLE : 0;
		cpu->tracing[user] = bts_is_on(cpu, user) || lbr_is_on(cpu, user);
	}
	for_each_counter(
		i, pmu->status & STATUS_FROZEN ? 0 : pmu->global_ctrl & all_counters(cpu->core))
		if (counter_select(cpu, i) & SELECT_ENABLE)
			start_counter(cpu, i, counter_select(cpu, i));
	cpu->kinds_of_interest = kinds_of_interest(cpu);
	cpu->sampling = pebs_enabled(cpu) & (cpu->counting[false] | cpu->counting[true]);

	ds_set_recording(cpu, BUFFER_BTS, bts_is_on(cpu, false) || bts_is_on(cpu, true));
	ds_set_recording(cpu, BUFFER_PEBS, cpu->sampling && pebs_format() != FORMAT_ARCHITECTURAL);

	cpu->alert |= settings.chaos || pmu->pmi.pending || pmu->late_record.size;
	if (cpu->counted[false] || cpu->tracing[false] || settings.chaos)
		modes |= WATCH_KERNEL;
	if (cpu->counted[true] || cpu->tracing[true])
		modes |= WATCH_USER;
	if (pmu->pmi.pending || pmu->late_record.size)
		modes = WATCH_KERNEL | WATCH_USER;
	machine.watch(cpu->id, modes);
}

/* Whether the counter makes a record now. */
static bool overflow(struct cpu *cpu, unsigned int i)
{
	struct counter *counter = &cpu->pmu.counters[i];
	bool sampling = cpu->sampling & BIT(i);

	counter->value &= COUNTER_MASK;
	cpu->pmu.status |= BIT(i);
	if (counter_select(cpu, i) & SELECT_INTERRUPT) {
		counter->tally->overflows++;
		cpu->tally.overflows++;
		pmi_request(cpu, false);
	}
	counter->armed = sampling;
	return sampling && !settings.arm;
}

void counters_count_time(struct cpu *cpu)
{
	uint64_t now = machine.tsc(cpu->id), gap = now - cpu->last_tsc;
	uint64_t amount = (gap < LONGEST_GAP ? gap : LONGEST_GAP) * settings.cycles;

	cpu->last_tsc = now;
	for_each_counter(i, cpu->timed) {
		struct counter *counter = &cpu->pmu.counters[i];

		counter->tally->events += amount;
		counter->value += amount;
		if (counter->value > COUNTER_MASK)
			overflow(cpu, i);
	}
}

void counters_count(struct cpu *cpu, const struct operation *op)
{
	uint64_t due = 0;

	for_each_counter(i, cpu->counting[op->is.user]) {
		struct counter *counter = &cpu->pmu.counters[i];
		uint32_t events = counter->row->events & op->events;
		uint64_t amount = events == EVENT_CYCLE ? settings.cycles : 1;

		if (!events)
			continue;
		counter->tally->events += amount;
		counter->value += amount;
		if (unlikely(counter->armed && cpu->sampling & BIT(i)) ||
		    (unlikely(counter->value > COUNTER_MASK) && overflow(cpu, i)))
			due |= BIT(i);
	}
	if (unlikely(due & cpu->sampling))
		pebs_take(cpu, op, due & cpu->sampling);
	if (cpu_is(cpu, ZEN4) && op->events & EVENT_CYCLE && ibs_is_counting(cpu))
		ibs_count(cpu, op);
}
