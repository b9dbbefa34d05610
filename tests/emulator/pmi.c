// SPDX-License-Identifier: MIT
/*
 * The performance interrupt. Unless a setting makes it late, it comes before the next instruction.
 *
 * On Intel, delivery masks the entry in the local APIC. One that finds it masked comes when it is
 * unmasked, if its cause is still there.
 */
#include "pmu.h"

/* A late interrupt waits no longer than this for the next record, or for the next MSR access. */
#define INSTRUCTIONS_PER_RECORD 50000
#define INSTRUCTIONS_AFTER_MSR 200

void interrupt_raise(struct cpu *cpu, uint32_t entry)
{
	machine.interrupt(cpu->id, entry);
	cpu->interrupt_raised = cpu->alert = true;
}

void pmi_deliver(struct cpu *cpu)
{
	uint32_t *lvt = machine.lvt(cpu->id);

	cpu->pmu.pmi.pending = false;
	cpu->pmu.pmi.masked = *lvt & LVT_MASKED;
	if (!cpu->pmu.pmi.masked) {
		cpu->tally.pmis++;
		interrupt_raise(cpu, *lvt);
		*lvt |= cpu_is(cpu, INTEL) ? LVT_MASKED : 0;
	}
	counters_update(cpu);
}

/* From perfmon version 4 a status bit does the freezing; before, the enable bits are cleared. */
static void freeze(struct cpu *cpu)
{
	bool by_status = cpu_is(cpu, ZEN4) || perfmon_version() >= 4;
	struct pmu *pmu = &cpu->pmu;

	if (pmu->debugctl & DEBUGCTL_FREEZE_LBR) {
		if (!by_status)
			pmu->debugctl &= ~DEBUGCTL_LBR;
		else if (lbr_is_on(cpu, false) || lbr_is_on(cpu, true))
			pmu->status |= STATUS_LBR_FROZEN;
	}
	if (pmu->debugctl & DEBUGCTL_FREEZE) {
		if (by_status)
			pmu->status |= STATUS_FROZEN;
		else
			pmu->global_ctrl = 0;
	}
}

/* Even a prompt interrupt waits for the end of the instruction, which may make records yet. */
void pmi_request(struct cpu *cpu, bool by_record)
{
	typeof(cpu->pmu.pmi) *pmi = &cpu->pmu.pmi;

	freeze(cpu);
	if (pmi->pending)
		return;
	pmi->pending = cpu->alert = true;
	pmi->records = by_record ? settings.late_pmi : 0;
	pmi->instructions = pmi->records ? INSTRUCTIONS_PER_RECORD : settings.skid;
	if (pmi->instructions) {
		cpu->tally.late_pmis++;
		counters_update(cpu);
	}
}

void pmi_after_record(struct cpu *cpu)
{
	typeof(cpu->pmu.pmi) *pmi = &cpu->pmu.pmi;

	if (pmi->pending && pmi->records)
		pmi->instructions = --pmi->records ? INSTRUCTIONS_PER_RECORD : 0;
}

/* An interrupt that is under way when software stops the PMU arrives in the middle of that. */
void pmi_after_msr(struct cpu *cpu)
{
	typeof(cpu->pmu.pmi) *pmi = &cpu->pmu.pmi;

	if (pmi->pending && pmi->records) {
		pmi->records = 0;
		pmi->instructions = random_below(INSTRUCTIONS_AFTER_MSR);
	}
}

void pmi_after_unmask(struct cpu *cpu)
{
	typeof(cpu->pmu.pmi) *pmi = &cpu->pmu.pmi;

	if (pmi->masked && !pmi->pending &&
	    (cpu->pmu.status || ds_is_past_threshold(cpu, BUFFER_BTS))) {
		pmi->pending = true;
		pmi->records = pmi->instructions = 0;
		counters_update(cpu);
	}
	pmi->masked = false;
}
