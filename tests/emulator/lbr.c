// SPDX-License-Identifier: MIT
/* The Last Branch Record: Intel's old and architectural kinds, and AMD's. All are one ring here. */
#include "pmu.h"

#include <string.h>

#define MSR_CORE2_FROM 0x40
#define MSR_CORE2_TO 0x60
#define MSR_SELECT 0x1c8
#define MSR_TOP 0x1c9
#define MSR_FROM 0x680
#define MSR_TO 0x6c0
#define MSR_INFO 0xdc0
#define MSR_ARCH_INFO 0x1200
#define MSR_ARCH_CONTROL 0x14ce
#define MSR_ARCH_DEPTH 0x14cf
#define MSR_ARCH_FROM 0x1500
#define MSR_ARCH_TO 0x1600
#define MSR_AMD_SELECT 0xc000010e
#define MSR_AMD_CONTROL 0xc000010f
#define MSR_AMD_ENTRIES 0xc0010300

#define SELECT_CALL_STACK BIT(9)
#define CONTROL_ENABLE BIT(0)
#define CONTROL_CALL_STACK BIT(3)
#define AMD_ENABLE BIT(6)
#define MISPREDICTED BIT(63)

static bool is_architectural(const struct cpu *cpu)
{
	return cpu->core->lbr_format == LBR_ARCHITECTURAL;
}

bool lbr_is_on(const struct cpu *cpu, bool user)
{
	const struct lbr *lbr = &cpu->pmu.lbr;

	if (!lbr->depth || cpu->pmu.status & STATUS_LBR_FROZEN)
		return false;
	if (is_architectural(cpu))
		return lbr->control & CONTROL_ENABLE && lbr->control & BIT(1 + user);
	if (lbr->select & BIT(user))
		return false;
	return cpu_is(cpu, ZEN4) ? lbr->control & AMD_ENABLE : cpu->pmu.debugctl & DEBUGCTL_LBR;
}

/* A bit in the select leaves a kind of branch out; one in the architectural control lets it in. */
static bool is_wanted(const struct cpu *cpu, enum kind kind)
{
	static const struct {
		uint8_t select, control;
	} bits[] = {
		[KIND_CONDITIONAL] = { 2, 16 },	  [KIND_CALL] = { 3, 19 },
		[KIND_INDIRECT_CALL] = { 4, 20 }, [KIND_RETURN] = { 5, 21 },
		[KIND_INDIRECT_JUMP] = { 6, 18 }, [KIND_JUMP] = { 7, 17 },
		[KIND_FAR] = { 8, 22 },
	};
	const struct lbr *lbr = &cpu->pmu.lbr;

	return is_architectural(cpu) ? lbr->control & BIT(bits[kind].control)
				     : !(lbr->select & BIT(bits[kind].select));
}

struct lbr_entry *lbr_newest(struct cpu *cpu, unsigned int age)
{
	struct lbr *lbr = &cpu->pmu.lbr;

	return &lbr->entries[(lbr->top + lbr->depth - age) % lbr->depth];
}

static struct lbr_entry encode(struct cpu *cpu, const struct operation *op, enum kind kind)
{
	uint64_t missed = op->events & EVENT_MISPREDICT ? MISPREDICTED : 0;
	uint64_t cycles = (cpu->instructions - cpu->pmu.lbr.last_cycle) * settings.cycles;
	struct lbr_entry entry = { op->ip, op->next_ip };

	cpu->pmu.lbr.last_cycle = cpu->instructions;
	switch (cpu->core->lbr_format) {
	case LBR_AMD: /* bit 63 of the target says that the entry is valid */
		entry.to = (entry.to & (BIT(61) - 1)) | BIT(63);
		/* fall through */
	case LBR_FLAGS:
	case LBR_TSX_FLAGS:
		entry.from = (entry.from & ~MISPREDICTED) | missed;
		break;
	case LBR_ARCHITECTURAL: /* the type, and that the cycles are valid */
		entry.info = (kind == KIND_FAR ? 8ULL : kind - KIND_CONDITIONAL) << 56 | BIT(60);
		/* fall through */
	case LBR_INFO:
		entry.info |= missed | (cycles < 0xffff ? cycles : 0xffff);
		break;
	}
	return entry;
}

void lbr_branch(struct cpu *cpu, const struct operation *op)
{
	enum kind kind = op->is.kind < KIND_FAR ? op->is.kind : KIND_FAR;
	struct lbr *lbr = &cpu->pmu.lbr;

	if (!lbr_is_on(cpu, op->next_user) || !is_wanted(cpu, kind))
		return;
	if (kind == KIND_RETURN && (is_architectural(cpu) ? lbr->control & CONTROL_CALL_STACK
							  : lbr->select & SELECT_CALL_STACK)) {
		*lbr_newest(cpu, 0) = (struct lbr_entry){ 0 };
		lbr->top = (lbr->top + lbr->depth - 1) % lbr->depth;
	} else {
		lbr->top = (lbr->top + 1) % lbr->depth;
		*lbr_newest(cpu, 0) = encode(cpu, op, kind);
	}
}

/* The architectural MSRs and AMD's number the entries by age. */
static uint64_t *find_by_age(struct cpu *cpu, uint32_t msr)
{
	struct lbr *lbr = &cpu->pmu.lbr;

	if (cpu_is(cpu, ZEN4)) {
		uint32_t i = msr - MSR_AMD_ENTRIES;

		if (i < 2 * lbr->depth)
			return i % 2 ? &lbr_newest(cpu, i / 2)->to : &lbr_newest(cpu, i / 2)->from;
		return msr == MSR_AMD_SELECT	? &lbr->select
		       : msr == MSR_AMD_CONTROL ? &lbr->control
						: NULL;
	}
	if (msr - MSR_ARCH_FROM < lbr->depth)
		return &lbr_newest(cpu, msr - MSR_ARCH_FROM)->from;
	if (msr - MSR_ARCH_TO < lbr->depth)
		return &lbr_newest(cpu, msr - MSR_ARCH_TO)->to;
	if (msr - MSR_ARCH_INFO < lbr->depth)
		return &lbr_newest(cpu, msr - MSR_ARCH_INFO)->info;
	return msr == MSR_ARCH_CONTROL ? &lbr->control : msr == MSR_ARCH_DEPTH ? &lbr->depth : NULL;
}

static uint64_t *find_by_slot(struct cpu *cpu, uint32_t msr)
{
	uint32_t from = cpu_is(cpu, CORE2) ? MSR_CORE2_FROM : MSR_FROM;
	uint32_t to = cpu_is(cpu, CORE2) ? MSR_CORE2_TO : MSR_TO;
	struct lbr *lbr = &cpu->pmu.lbr;

	if (msr - from < lbr->depth)
		return &lbr->entries[msr - from].from;
	if (msr - to < lbr->depth)
		return &lbr->entries[msr - to].to;
	if (msr - MSR_INFO < lbr->depth && cpu->core->lbr_format == LBR_INFO)
		return &lbr->entries[msr - MSR_INFO].info;
	return msr == MSR_SELECT ? &lbr->select : msr == MSR_TOP ? &lbr->top : NULL;
}

enum msr_result lbr_msr(struct cpu *cpu, uint32_t msr, uint64_t *value, bool write)
{
	struct lbr *lbr = &cpu->pmu.lbr;
	uint64_t *found = is_architectural(cpu) || cpu_is(cpu, ZEN4) ? find_by_age(cpu, msr)
								     : find_by_slot(cpu, msr);

	if (!found)
		return MSR_NOT_MINE;
	if (!lbr->depth)
		return MSR_FAULT;
	if (found == &lbr->depth && write) {
		if (!*value || *value % 8 || *value > cpu->core->lbr_depth)
			return MSR_FAULT;
		memset(lbr->entries, 0, sizeof(lbr->entries));
	}
	return msr_access(found, value, write, found == &lbr->top ? lbr->depth - 1 : UINT64_MAX);
}
