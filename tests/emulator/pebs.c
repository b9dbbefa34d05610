// SPDX-License-Identifier: MIT
/* When a PEBS record is made, where it goes, and what becomes of its counters. */
#include "pmu.h"

#include <inttypes.h>

#define RESET_VALUES 0x40 /* in the DS area */
#define LATE_RECORD_INSTRUCTIONS 50000

/* Architectural PEBS. The index and the threshold are bytes, in steps of 16. */
#define INDEX_BYTES (0x7fffffULL << 4)
#define INDEX_FULL BIT(31)
#define INDEX_INTERRUPTS BIT(32)
#define INDEX_THRESHOLD_SHIFT 32

static bool is_architectural(void)
{
	return pebs_format() == FORMAT_ARCHITECTURAL;
}

uint64_t pebs_enabled(const struct cpu *cpu)
{
	uint64_t enabled = 0;

	if (!is_architectural())
		return cpu->pmu.pebs_enable &
		       (cpu_is(cpu, FROM_ICE_LAKE) ? UINT64_MAX : UINT32_MAX);
	for_each_counter(i, cpu->pmu.global_ctrl & all_counters(cpu->core))
		if (cpu->pmu.counters[i].config_c & CONFIG_C_ENABLE)
			enabled |= BIT(i);
	return enabled;
}

static uint64_t reset_value(struct cpu *cpu, unsigned int i)
{
	unsigned int slot = i < FIXED || pebs_format() >= 5 ? i : 8 + i - FIXED;
	const uint64_t *word;

	if (is_architectural()) {
		uint32_t low = cpu->pmu.counters[i].config_c;

		return low ? (COUNTER_MASK & ~(uint64_t)UINT32_MAX) | low : 0;
	}
	word = ds_word(cpu, RESET_VALUES + 8 * slot);
	return word ? *word & COUNTER_MASK : 0;
}

static uint64_t period(struct cpu *cpu, unsigned int i)
{
	return COUNTER_MASK + 1 - reset_value(cpu, i);
}

/* False if the hardware would make no record. */
static bool check_event(struct cpu *cpu, unsigned int i)
{
	const struct event_row *row = cpu->pmu.counters[i].row;
	bool latency = row->events == EVENT_SLOW_LOAD;

	if (!(row->pebs_counters & BIT(i))) {
		breach(cpu, "counter %u cannot sample the event %#06x", i, row->config);
		return false;
	}
	if (latency && !cpu_is(cpu, FROM_ICE_LAKE) && !(cpu->pmu.pebs_enable & BIT(32 + i))) {
		breach(cpu, "counter %u samples load latency without its bit in PEBS_ENABLE", i);
		return false;
	}
	if (latency && cpu->pmu.latency_threshold < 3)
		breach(cpu, "the latency threshold is %" PRIu64 ", below 3",
		       cpu->pmu.latency_threshold);
	if (cpu_is(cpu, NEHALEM | HASWELL) && period(cpu, i) < 32)
		breach(cpu, "counter %u has the period %" PRIu64 ", below 32", i, period(cpu, i));
	return true;
}

static bool has_room(struct cpu *cpu, size_t size)
{
	const struct pmu *pmu = &cpu->pmu;

	if (!is_architectural())
		return ds_has_room(cpu, BUFFER_PEBS, size);
	return !(pmu->pebs_index & INDEX_FULL) &&
	       (pmu->pebs_index & INDEX_BYTES) + size <= 4096ULL << (pmu->pebs_base & 0xf);
}

static enum append append_physical(struct cpu *cpu, const struct record *record, uint64_t *offset)
{
	struct pmu *pmu = &cpu->pmu;
	uint64_t base = pmu->pebs_base & ~0xfffULL;

	*offset = pmu->pebs_index & INDEX_BYTES;
	if (!base) {
		breach(cpu, "PEBS is on, but PEBS_BASE is not set");
		return APPEND_DROPPED;
	}
	if (!has_room(cpu, record->size)) {
		pmu->pebs_index |= INDEX_FULL;
		return APPEND_DROPPED;
	}
	machine.write_physical(base + *offset, record->words, record->size);
	pmu->pebs_index += record->size;
	if (settings.corrupt == CORRUPT_INDEX) {
		settings.corrupt = 0;
		pmu->pebs_index |= INDEX_BYTES;
	}
	if (pmu->pebs_index & INDEX_INTERRUPTS &&
	    (pmu->pebs_index & INDEX_BYTES) >=
		    (pmu->pebs_index >> INDEX_THRESHOLD_SHIFT & INDEX_BYTES))
		return APPEND_AT_THRESHOLD;
	return APPEND_DONE;
}

static void land(struct cpu *cpu, const struct record *record)
{
	size_t *last_size = &cpu->pmu.buffers[BUFFER_PEBS].record_size;
	uint64_t offset;
	enum append result = is_architectural() ? append_physical(cpu, record, &offset)
						: ds_append(cpu, BUFFER_PEBS, record, &offset);

	tally_record(cpu, RECORD_PEBS, record, offset, result == APPEND_DROPPED);
	if (result != APPEND_DROPPED) {
		cpu->tally.mixed_buffers += offset && *last_size != record->size;
		*last_size = record->size;
		for_each_counter(i, record->counters)
			if (!cpu->pmu.counters[i].armed)
				cpu->pmu.status &= ~BIT(i);
	}
	pmi_after_record(cpu);
	if (result == APPEND_AT_THRESHOLD) {
		cpu->pmu.status |= is_architectural() ? STATUS_ARCH_PEBS : STATUS_PEBS;
		pmi_request(cpu, true);
	}
}

void pebs_land_late_record(struct cpu *cpu)
{
	struct record record = cpu->pmu.late_record;

	if (!record.size)
		return;
	cpu->pmu.late_record.size = 0;
	land(cpu, &record);
	counters_update(cpu);
}

/*
 * At a full buffer a counter is not reloaded: it stays armed and counts on from zero. Each period
 * that it spends so is one dropped record.
 */
static void drop(struct cpu *cpu, struct record *record)
{
	for_each_counter(i, record->counters)
		if (cpu->pmu.counters[i].waited++ % period(cpu, i))
			record->counters &= ~BIT(i);
	if (record->counters)
		land(cpu, record);
}

static void take_one(struct cpu *cpu, const struct operation *op, uint64_t counters)
{
	struct pmu *pmu = &cpu->pmu;
	struct record record;

	pebs_land_late_record(cpu);
	if (settings.collide > 0 && (cpu->tally.pebs + 1) % settings.collide == 0)
		counters |= cpu->sampling;
	record.counters = counters;
	layout_record(cpu, op, &record);
	if (!has_room(cpu, record.size)) {
		drop(cpu, &record);
		return;
	}

	for_each_counter(i, counters)
		counter_msr(&pmu->counters[i], &(uint64_t){ reset_value(cpu, i) }, true);
	if (settings.late_record) {
		pmu->late_record = record;
		pmu->late_record_due = cpu->instructions + LATE_RECORD_INSTRUCTIONS;
		counters_update(cpu);
	} else {
		land(cpu, &record);
	}
}

/* Counters that are due together share a record, except that a store has its own. */
void pebs_take(struct cpu *cpu, const struct operation *op, uint64_t counters)
{
	uint64_t stores = 0;

	for_each_counter(i, counters) {
		struct counter *counter = &cpu->pmu.counters[i];

		if (settings.corrupt == CORRUPT_NO_RECORD || !check_event(cpu, i)) {
			settings.corrupt = 0;
			counter->armed = false;
			counters &= ~BIT(i);
		} else if (counter->row->events & (EVENT_STORE | EVENT_STORE_WALK)) {
			stores |= BIT(i);
		}
	}
	if (counters & ~stores)
		take_one(cpu, op, counters & ~stores);
	if (stores)
		take_one(cpu, op, stores);
}
