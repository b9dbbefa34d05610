// SPDX-License-Identifier: MIT
/* Turns QEMU's answers to CPUID into those of the profile. */
#include "pmu.h"

#include <string.h>

enum {
	EAX,
	EBX,
	ECX,
	EDX
};

#define LAST_QEMU_LEAF 0xd
#define LAST_QEMU_AMD_LEAF 0x8000001e
#define LAST_AMD_LEAF 0x80000022
#define HYPERVISOR BIT(31)

/* The groups of architectural PEBS, as the upper half of CFG_C: LBR, XMM, registers, memory. */
#define ARCH_PEBS_GROUPS (BIT(8) | BIT(9) | BIT(17) | BIT(29) | BIT(30))

static void answer(uint32_t regs[4], uint32_t eax, uint32_t ebx, uint32_t ecx, uint32_t edx)
{
	memcpy(regs, (uint32_t[]){ eax, ebx, ecx, edx }, 4 * sizeof(*regs));
}

static uint32_t signature(uint32_t family_bits)
{
	uint32_t model = settings.model < 0 ? profile->model : settings.model & 0xff;

	return family_bits | (model & 0xf0) << 12 | (model & 0xf) << 4;
}

static bool has_counter_leaf(void)
{
	return profile->cores[0]->design & (REDWOOD_COVE | LION_COVE | DARKMONT);
}

/* Leaf 0xa gives what all the cores of a hybrid part have. */
static void perfmon_leaf(uint32_t regs[4])
{
	const struct core *least = profile->cores[profile_core_types(profile) - 1];
	bool modern = perfmon_version() >= 5;

	answer(regs, 8 << 24 | 48 << 16 | least->general << 8 | perfmon_version(), 0,
	       modern ? BIT(least->fixed) - 1 : 0, (modern ? BIT(15) : 0) | 48 << 5 | least->fixed);
}

static void counter_leaf(const struct cpu *cpu, uint32_t subleaf, uint32_t regs[4])
{
	uint32_t general = all_counters(cpu->core), fixed = all_counters(cpu->core) >> FIXED;
	bool architectural = pebs_format() == FORMAT_ARCHITECTURAL && !settings.no_pebs;

	if (subleaf == 0)
		regs[EAX] = BIT(0) | BIT(1) | (architectural ? BIT(4) | BIT(5) : 0);
	else if (subleaf == 1)
		answer(regs, general, fixed, 0, 0);
	else if (subleaf == 4 && architectural)
		regs[EBX] = ARCH_PEBS_GROUPS;
	else if (subleaf == 5 && architectural)
		answer(regs, general, cpu_is(cpu, E_CORES) ? general : 0x3, fixed, 0x1);
}

static void intel_answer(const struct cpu *cpu, uint32_t leaf, uint32_t subleaf, uint32_t regs[4])
{
	bool arch_lbr = cpu->core->lbr_format == LBR_ARCHITECTURAL;
	uint32_t last = has_counter_leaf() ? 0x23 : arch_lbr ? 0x20 : LAST_QEMU_LEAF;

	if (leaf > LAST_QEMU_LEAF && leaf <= last)
		answer(regs, 0, 0, 0, 0);
	else if (leaf > last)
		return;

	switch (leaf) {
	case 0:
		regs[EAX] = last;
		break;
	case 1:
		regs[EAX] = signature(0x600) | (cpu_is(cpu, SKYLAKE) ? 4 : 6);
		regs[ECX] = (regs[ECX] & ~HYPERVISOR) | (profile->guest ? HYPERVISOR : 0);
		/* PERF_CAPABILITIES; the 64-bit Debug Store, and its filter by mode */
		regs[ECX] |= BIT(15) | (settings.no_ds ? 0 : BIT(2) | BIT(4));
		regs[EDX] |= settings.no_ds ? 0 : BIT(21);
		break;
	case 7:
		if (subleaf == 0) {
			regs[EAX] = has_counter_leaf();
			regs[EDX] |= (profile->cores[1] ? BIT(15) : 0) | (arch_lbr ? BIT(19) : 0);
			/* ARCH_CAPABILITIES, which tells Linux that it needs no KPTI */
			regs[EDX] |= cpu_is(cpu, FROM_ICE_LAKE) ? BIT(29) : 0;
		} else if (subleaf == 1 && has_counter_leaf()) {
			regs[EAX] |= BIT(8);
		}
		break;
	case 0xa:
		perfmon_leaf(regs);
		break;
	case 0x1a:
		if (profile->cores[1] || cpu_is(cpu, E_CORES))
			regs[EAX] =
				(cpu_is(cpu, E_CORES) ? 0x20 : 0x40) << 24 | cpu->core->native_id;
		break;
	case 0x1c: /* depths of 8 to 32; filters and call stacks; mispredicts, cycles and types */
		answer(regs, 0xf, 0x7, 0x7, 0);
		break;
	case 0x23:
		counter_leaf(cpu, subleaf, regs);
		break;
	}
}

static void amd_answer(const struct cpu *cpu, uint32_t leaf, uint32_t regs[4])
{
	if (leaf > LAST_QEMU_AMD_LEAF && leaf <= LAST_AMD_LEAF)
		answer(regs, 0, 0, 0, 0);

	switch (leaf) {
	case 1:
		regs[EAX] = signature(0xa00f01);
		regs[ECX] &= ~HYPERVISOR;
		break;
	case 0x80000000:
		regs[EAX] = LAST_AMD_LEAF;
		break;
	case 0x80000001: /* the extended APIC, IBS and six core counters */
		regs[EAX] = signature(0xa00f01);
		regs[ECX] |= BIT(3) | BIT(10) | BIT(23);
		break;
	case 0x8000001b:
		answer(regs, 0xbff, 0, 0, 0);
		break;
	case 0x80000022: /* PerfMonV2, and LBRs that freeze */
		answer(regs, 0x7, cpu->core->lbr_depth << 4 | cpu->core->general, 0, 0);
		break;
	}
}

void cpuid_answer(const struct cpu *cpu, uint32_t leaf, uint32_t subleaf, uint32_t regs[4])
{
	char name[48] = "";

	if (leaf >= 0x80000002 && leaf <= 0x80000004) {
		snprintf(name, sizeof(name), "%s (emulated PMU)", profile->title);
		memcpy(regs, name + 16 * (leaf - 0x80000002), 16);
	} else if (leaf == 0x80000007) {
		answer(regs, 0, 0, 0, BIT(8)); /* an invariant TSC */
	} else if (cpu_is(cpu, INTEL)) {
		intel_answer(cpu, leaf, subleaf, regs);
	} else {
		amd_answer(cpu, leaf, regs);
	}
}
