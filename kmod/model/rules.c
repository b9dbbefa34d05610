// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the hardware demands of its buffers and events, and would punish by silence or worse. */
#include "model.h"

#include <linux/mm.h>

#define LEAST_HEADROOM 2 /* records */

static const char *buffer_name(unsigned int buffer)
{
	return buffer == BTS ? "BTS" : "PEBS";
}

static bool is_mapped(u64 address)
{
	const pteval_t needed = _PAGE_PRESENT | _PAGE_RW | _PAGE_ACCESSED | _PAGE_DIRTY;
	unsigned int level;
	pte_t *entry = address >= PAGE_OFFSET ? lookup_address(address, &level) : NULL;

	return entry && (pte_flags(*entry) & needed) == needed;
}

bool rules_check_buffer(const struct pmu *pmu, unsigned int buffer)
{
	u32 record = buffer == BTS ? BRANCH_SIZE : records_size(pmu->data_cfg);
	const char *name = buffer_name(buffer);
	u64 size, threshold;
	const u64 *field;

	if (!is_mapped((u64)pmu->ds)) {
		breach(pmu, "%s enabled without a DS area", name);
		return false;
	}
	field = pmu->ds + buffer;
	size = field[MAXIMUM] - field[BASE];
	threshold = field[THRESHOLD] - field[BASE];
	if (field[BASE] % 8 || size < record || size > U32_MAX || !is_mapped(field[BASE]) ||
	    !is_mapped(field[MAXIMUM] + record - 1) || field[INDEX] - field[BASE] > size) {
		breach(pmu, "the %s buffer, with a spare record, is not writable memory", name);
		return false;
	}

	if (field[INDEX] != field[BASE])
		breach(pmu, "%s resumed without a drain", name);
	if ((buffer == BTS || !part_is_adaptive()) && (threshold % record || size % record))
		breach(pmu, "%s threshold %llu or maximum %llu is not a whole number of records",
		       name, threshold, size);
	if (!threshold || threshold > size || size - threshold < LEAST_HEADROOM * record)
		breach(pmu, "%s threshold %llu leaves no headroom in %llu", name, threshold, size);
	if (buffer == PEBS && part_format() == 0 && size > PAGE_SIZE)
		breach(pmu, "a format 0 buffer is larger than a page");
	if (buffer == PEBS && part_is_adaptive() && pmu->data_cfg & ~0x3ULL) {
		breach(pmu, "PEBS_DATA_CFG asks for groups that are not modelled");
		return false;
	}
	if (buffer == PEBS && pmu->status & OVF_BUFFER)
		breach(pmu, "PEBS resumed with its threshold unacknowledged");
	return true;
}

static bool has_auxiliary_event(const struct pmu *pmu)
{
	unsigned int counter;
	u64 rest;

	for_each_counter(counter, pmu_selected(pmu) & 0xf, rest)
		if ((pmu_select(pmu, counter) & EVT_CONFIG) == 0x8203)
			return true;
	return false;
}

static void check_period(const struct pmu *pmu, unsigned int counter, u64 config)
{
	u64 reset = *records_reset_slot(pmu, counter), period = -reset & COUNTER_MASK;
	u64 least = pmu->design == NHM || pmu->design == HSW ? 32 : 2;

	if (pmu->design == HSW && (config & 0xffff) == 0x01c0)
		least = 128;
	if (reset > COUNTER_MASK || period < least || period > S32_MAX)
		breach(pmu, "counter %u has the reset value %#llx", counter, reset);
	else if (pmu->count[counter] < reset && !((pmu->armed | pmu->flying) & BIT_ULL(counter)))
		breach(pmu, "counter %u is at %#llx and will not overflow in time", counter,
		       pmu->count[counter]);
}

static void check_event(const struct pmu *pmu, unsigned int counter)
{
	u64 select = pmu_select(pmu, counter), config = select & EVT_CONFIG;
	bool latency = design_is_load_latency(pmu->design, config);

	if (!(select & EVT_EN))
		breach(pmu, "PEBS enabled on counter %u, which has no event", counter);
	if (select & (EVT_INT | EVT_EDGE | EVT_ANY))
		breach(pmu, "PEBS counter %u has the select %#llx", counter, select);
	if (!(design_pebs_counters(pmu->design, config) & BIT_ULL(counter)) ||
	    (config == 0x0100 && counter != FIXED))
		breach(pmu, "counter %u cannot sample the event %#llx", counter, config);
	if (latency && pmu->ldlat < 3)
		breach(pmu, "load latency with a threshold of %llu", pmu->ldlat);
	if (pmu->design < ICL && latency != !!(pmu->pebs_enable & BIT_ULL(32 + counter)))
		breach(pmu, "the load-latency bit of counter %u does not match its event", counter);
	if (latency && pmu->design == GLC && !has_auxiliary_event(pmu))
		breach(pmu, "load latency without the auxiliary event");
	if (pmu->design == NHM && !(pmu->sound & BIT_ULL(counter)))
		breach(pmu, "counter %u got its event without the workaround for AAK100", counter);
	check_period(pmu, counter, config);
}

void rules_check_events(const struct pmu *pmu)
{
	unsigned int counter;
	u64 rest;

	for_each_counter(counter, pmu_sampling(pmu), rest)
		check_event(pmu, counter);
}

void rules_check_drained(const struct pmu *pmu, const char *what)
{
	if (pmu->flying || (pmu->ds && pmu->ds[PEBS + INDEX] != pmu->ds[PEBS + BASE]))
		breach(pmu, "%s changed without a flush", what);
}

static bool is_untouched(const struct pmu *pmu, unsigned int buffer, unsigned int words)
{
	unsigned int i;

	if (!pmu_is_live(pmu, buffer))
		return true;
	if (!pmu->ds || !is_mapped(pmu->seen[buffer + BASE])) {
		breach(pmu, "the %s buffer was taken away while in use", buffer_name(buffer));
		return false;
	}
	for (i = buffer; i < buffer + words; i++) {
		if (pmu->ds[i] != pmu->seen[i]) {
			breach(pmu, "DS field %#x written while %s runs", i * 8,
			       buffer_name(buffer));
			return false;
		}
	}
	return true;
}

void rules_check_untouched(struct pmu *pmu)
{
	if (!is_untouched(pmu, BTS, 4))
		pmu->debugctl &= ~CTL_TR_BTS;
	if (!is_untouched(pmu, PEBS, DS_WORDS - PEBS))
		pmu->pebs_enable = pmu->flying = 0;
}

void rules_check_threshold_hidden(const struct pmu *pmu)
{
	const u64 *field = pmu->seen + PEBS;
	unsigned int counter;
	u64 rest;

	if (pmu->status & OVF_BUFFER)
		breach(pmu, "perf's NMI handler would have seen the PEBS threshold");
	for_each_counter(counter, pmu_sampling(pmu) & pmu->global_ctrl, rest)
		if (pmu_select(pmu, counter) & EVT_OS &&
		    field[INDEX] + records_size(pmu->data_cfg) >= field[THRESHOLD])
			breach(pmu, "perf's NMI handler could itself reach the PEBS threshold");
}

bool rules_check_idle(const struct pmu *pmu, const char *when)
{
	bool idle = !pmu->ds && !pmu_selected(pmu) && !pmu_is_live(pmu, PEBS) &&
		    pmu->debugctl == CTL_OF_OTHERS &&
		    pmu->global_ctrl == (u32)design_counters(pmu->design);

	if (!idle)
		breach(pmu, "the PMU is still programmed at %s", when);
	else if (pmu->data_cfg != DATA_CFG_OF_PERF)
		breach(pmu, "PEBS_DATA_CFG is not as perf left it at %s", when);
	return idle;
}
