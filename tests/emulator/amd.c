// SPDX-License-Identifier: MIT
/* AMD's core counters and IBS. An instruction is one op. Fetches are not sampled. */
#include "pmu.h"

#include <string.h>

#define MSR_DEBUGCTL 0x1d9
#define MSR_STATUS 0xc0000300
#define MSR_GLOBAL_CTRL 0xc0000301
#define MSR_STATUS_RESET 0xc0000302
#define MSR_HWCR 0xc0010015
#define MSR_SELECT 0xc0010200 /* selects and counters alternate */
#define MSR_IBS 0xc0011030

/* From MSR_IBS on. */
enum {
	OP_CTL = 3,
	OP_RIP,
	OP_DATA,
	OP_DATA2,
	OP_DATA3,
	LINEAR,
	PHYSICAL,
	IBS_CTL,
	BRANCH_TARGET
};

#define OP_L3_MISS_ONLY BIT(16)
#define OP_ENABLE BIT(17)
#define OP_VALID BIT(18)
#define OP_COUNT_OPS BIT(19)
#define OP_COUNT_SHIFT 32
#define OP_COUNT_MASK (BIT(27) - 1)
#define LVT_OFFSET_VALID BIT(8)

#define APIC_FEATURES 0x400
#define APIC_EXTENDED_LVT 0x500

bool ibs_is_counting(const struct cpu *cpu)
{
	return (cpu->pmu.ibs.msrs[OP_CTL] & (OP_ENABLE | OP_VALID)) == OP_ENABLE;
}

/* The CPU varies the period a little, or it would tag the same op of a loop each time. */
static void ibs_restart(struct ibs *ibs, uint64_t count)
{
	uint64_t control = ibs->msrs[OP_CTL];
	uint64_t period = (control & 0xffff) << 4 | (control & 0x7f00000);

	ibs->count = count;
	ibs->target = period ? period - 7 + random_below(15) : 0;
}

static void ibs_describe_access(struct cpu *cpu, const struct operation *op, uint64_t *msrs)
{
	bool load = op->events & EVENT_LOAD, store = op->events & EVENT_STORE;
	const struct access *access = load ? &op->load : &op->store;

	if (!load && !store)
		return;
	/* Bits 17 and 18 say that the two addresses are valid. */
	msrs[OP_DATA3] = load | store << 1 | access->tlb_miss << 2 | access->walk << 3 |
			 (access->level > LEVEL_L1) << 7 | op->is.locked << 15 | BIT(17) | BIT(18) |
			 (access->level > LEVEL_L2) << 20;
	msrs[LINEAR] = access->address;
	msrs[PHYSICAL] = access->physical;
	msrs[OP_DATA] += (uint64_t)access->latency << 16;
	if (load && access->level > LEVEL_L1)
		msrs[OP_DATA3] |= (uint64_t)access->latency << 32;
	/* Bit 5 is clear if another cache had the line modified. */
	if (load && access->level > LEVEL_L2)
		msrs[OP_DATA2] = cpu->core->sources[access->level] |
				 (access->level == LEVEL_HITM ? 0 : BIT(5));
}

void ibs_count(struct cpu *cpu, const struct operation *op)
{
	struct ibs *ibs = &cpu->pmu.ibs;
	uint64_t *msrs = ibs->msrs;
	struct record record;

	ibs->count += msrs[OP_CTL] & OP_COUNT_OPS ? 1 : settings.cycles;
	if (ibs->count < ibs->target)
		return;
	ibs_restart(ibs, 0);
	if (msrs[OP_CTL] & OP_L3_MISS_ONLY && !(op->events & EVENT_L3_MISS))
		return;

	msrs[OP_CTL] |= OP_VALID;
	msrs[OP_RIP] = op->ip;
	/* One cycle from completion to retirement, and two from tagging. */
	msrs[OP_DATA] = 1 | 2 << 16 | (op->events & EVENT_RETURN ? BIT(34) : 0) |
			(op->events & EVENT_TAKEN ? BIT(35) : 0) |
			(op->events & EVENT_MISPREDICT ? BIT(36) : 0) |
			(op->events & EVENT_BRANCH ? BIT(37) : 0);
	msrs[OP_DATA2] = msrs[OP_DATA3] = 0;
	msrs[BRANCH_TARGET] = op->events & EVENT_TAKEN ? op->next_ip : 0;
	ibs_describe_access(cpu, op, msrs);

	record.counters = 0;
	record.fs_base = machine.fs_base(cpu->id);
	record.user = op->is.user;
	record.size = (IBS_CTL - OP_CTL) * sizeof(*msrs);
	memcpy(record.words, &msrs[OP_CTL], record.size);
	tally_record(cpu, RECORD_IBS, &record, 0, false);
	if (!(ibs->lvt[0] & LVT_MASKED))
		interrupt_raise(cpu, ibs->lvt[0]);
}

static enum msr_result ibs_msr(struct ibs *ibs, unsigned int i, uint64_t *value, bool write)
{
	if (write && i == OP_CTL) {
		ibs->msrs[i] = *value & UINT32_MAX;
		ibs_restart(ibs, *value >> OP_COUNT_SHIFT & OP_COUNT_MASK);
	} else if (write) {
		ibs->msrs[i] = *value;
	} else {
		*value = i == IBS_CTL ? LVT_OFFSET_VALID
			 : i == OP_CTL
				 ? ibs->msrs[i] | (ibs->count & OP_COUNT_MASK) << OP_COUNT_SHIFT
				 : ibs->msrs[i];
	}
	return MSR_DONE;
}

enum msr_result amd_msr(struct cpu *cpu, uint32_t msr, uint64_t *value, bool write)
{
	struct pmu *pmu = &cpu->pmu;

	if (msr - MSR_IBS < LENGTH(pmu->ibs.msrs))
		return ibs_msr(&pmu->ibs, msr - MSR_IBS, value, write);
	if (msr - MSR_SELECT < 2U * cpu->core->general) {
		struct counter *counter = &pmu->counters[(msr - MSR_SELECT) / 2];

		return msr % 2 ? counter_msr(counter, value, write)
			       : msr_access(&counter->select, value, write, UINT64_MAX);
	}
	switch (msr) {
	case MSR_HWCR: /* the TSC runs at the nominal frequency */
		return write ? MSR_NOT_MINE : msr_access(&(uint64_t){ BIT(24) }, value, false, 0);
	case MSR_DEBUGCTL:
		return msr_access(&pmu->debugctl, value, write, 0x183f);
	case MSR_GLOBAL_CTRL:
		return msr_access(&pmu->global_ctrl, value, write, all_counters(cpu->core));
	case MSR_STATUS:
		return write ? MSR_FAULT : msr_access(&pmu->status, value, false, 0);
	case MSR_STATUS_RESET:
		if (!write)
			return MSR_FAULT;
		pmu->status &= ~*value;
		return MSR_DONE;
	default:
		return MSR_NOT_MINE;
	}
}

/* IBS interrupts through the first entry of the extended local vector table. */
bool amd_apic(struct cpu *cpu, uint32_t offset, uint32_t *value, bool write)
{
	uint32_t *lvt = cpu->pmu.ibs.lvt, i = (offset - APIC_EXTENDED_LVT) / 16;

	if (!cpu_is(cpu, ZEN4))
		return false;
	if (offset == APIC_FEATURES)
		*value = LENGTH(cpu->pmu.ibs.lvt) << 16;
	else if (i >= LENGTH(cpu->pmu.ibs.lvt))
		return false;
	else if (write)
		lvt[i] = *value;
	else
		*value = lvt[i];
	return true;
}
