// SPDX-License-Identifier: MIT
/* What QEMU calls: follows each CPU from one instruction to the next. */
#include "label.h"
#include "pmu.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

#define APIC_COMMAND 0x300
#define APIC_LVTPC 0x340
#define CR4_VMXE BIT(13)
#define RDPMC_METRICS BIT(29)
#define RDPMC_FIXED BIT(30)

struct machine machine;
const struct profile *profile;
struct cpu cpus[MAX_CPUS];

static struct cpu *current;

/* splitmix64, whose state is the setting. */
uint64_t random_below(uint64_t limit)
{
	uint64_t x = settings.seed = (int64_t)(settings.seed + 0x9e3779b97f4a7c15);

	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return (x ^ x >> 31) % limit;
}

void power_on(struct cpu *cpu)
{
	struct pmu *pmu = &cpu->pmu;

	cpu->core = profile->cores[cpu->id % profile_core_types(profile)];
	memset(pmu, 0, sizeof(*pmu));
	pmu->global_ctrl = BIT(cpu->core->general) - 1;
	pmu->fixed_ctrl = settings.firmware_fixed;
	pmu->lbr.depth = cpu->core->lbr_depth;
	for (size_t i = 0; i < LENGTH(pmu->ibs.lvt); i++)
		pmu->ibs.lvt[i] = LVT_MASKED;
	counters_update(cpu);
}

static uint32_t access_events(struct cpu *cpu, struct access *access, uint64_t address, bool store)
{
	access->address = address;
	if (!cpu->needs_cache)
		return store ? EVENT_STORE : EVENT_LOAD;
	cache_access(cpu, access, store);
	return events_of_access(cpu, access, store);
}

static void retire_fully(struct cpu *cpu, uint64_t next_ip, bool next_user)
{
	struct accesses *seen = cpu->accesses;
	struct operation op;

	op.ip = cpu->ip;
	op.is = cpu->running;
	op.next_ip = next_ip;
	op.next_user = next_user;
	op.events = op.is.kind == KIND_INTERRUPT ? 0 : EVENT_CYCLE | EVENT_INSTRUCTION;
	if (op.is.kind == KIND_REPEATED && next_ip == op.ip)
		op.events = EVENT_CYCLE;

	if (seen->load)
		op.events |= access_events(cpu, &op.load, seen->load, false) |
			     (op.is.locked ? EVENT_LOCKED : 0);
	if (seen->store)
		op.events |= access_events(cpu, &op.store, seen->store, true);
	*seen = (struct accesses){ 0 };
	if (unlikely(cpu->instructions >= cpu->turn_end))
		turn_end(cpu, false);

	if (op.is.kind <= KIND_INTERRUPT && cpu->kinds_of_interest & BIT(op.is.kind)) {
		op.events |= instruction_branch_events(cpu, &op);
		/* Both filter by the mode in which a branch ends. */
		if (cpu->tracing[next_user] &&
		    (op.events & EVENT_TAKEN || op.is.kind == KIND_INTERRUPT)) {
			lbr_branch(cpu, &op);
			bts_branch(cpu, &op);
		}
		if (op.is.kind == KIND_SYSCALL)
			tally_syscall(cpu);
	}
	if (op.events & cpu->counted[op.is.user])
		counters_count(cpu, &op);
}

static inline void retire(struct cpu *cpu, uint64_t next_ip, bool next_user)
{
	cpu->instructions++;
	if (cpu->accesses->load | cpu->accesses->store ||
	    cpu->kinds_of_interest & BIT(cpu->running.kind))
		retire_fully(cpu, next_ip, next_user);
	cpu->running.word = 0;
}

static void abandon(struct cpu *cpu)
{
	*cpu->accesses = (struct accesses){ 0 };
	cpu->running.word = 0;
}

/* Does what is due before an instruction. True if the CPU has an interrupt to take first. */
static bool attend(struct cpu *cpu, uint64_t ip, union description next)
{
	struct pmu *pmu = &cpu->pmu;
	bool halts = next.kind == KIND_HALT, raised;

	if (settings.chaos)
		chaos_step(cpu, ip);
	if (pmu->late_record.size && (halts || cpu->instructions >= pmu->late_record_due))
		pebs_land_late_record(cpu);
	if (pmu->pmi.pending && (halts || !pmu->pmi.instructions--))
		pmi_deliver(cpu);

	raised = cpu->interrupt_raised;
	cpu->interrupt_raised = false;
	cpu->alert = settings.chaos || pmu->late_record.size || pmu->pmi.pending;
	return raised;
}

static void on_step(uint64_t ip, uint32_t description)
{
	union description next = { .word = description };
	struct cpu *cpu = current;

	cpu->caller = __builtin_return_address(0);
	if (cpu->running.word)
		retire(cpu, ip, next.user);
	if (unlikely(cpu->alert) && attend(cpu, ip, next))
		machine.restart(cpu->id, cpu->caller);
	cpu->ip = ip;
	cpu->running = next;
}

static void on_between(unsigned int id, uint64_t ip)
{
	struct cpu *cpu = current = &cpus[id];

	cpu->caller = NULL;
	cache_forget_pages();
	turn_begin(cpu);
	/* QEMU starts an instruction again if it wrote to its own block of code. */
	if (cpu->running.kind == KIND_PLAIN && ip == cpu->ip)
		abandon(cpu);
	if (cpu->running.word)
		retire(cpu, ip, machine.in_user_mode(id));
	if (cpu->timed)
		counters_count_time(cpu);
	if (cpu->pmu.pmi.pending && !cpu->pmu.pmi.instructions)
		pmi_deliver(cpu);
	cpu->interrupt_raised = false;
}

static void on_interrupted(unsigned int id, uint64_t ip, unsigned int vector)
{
	struct cpu *cpu = &cpus[id];

	cpu->caller = NULL;
	cache_forget_pages();
	if (cpu->running.word && ip == cpu->ip)
		abandon(cpu);
	else if (cpu->running.word)
		retire(cpu, ip, machine.in_user_mode(id));
	if (cpu->tracing[false]) {
		cpu->ip = ip;
		cpu->running = (union description){ .kind = KIND_INTERRUPT };
	}
}

static void on_init(unsigned int id)
{
	abandon(&cpus[id]);
	if (settings.reset_on_init)
		power_on(&cpus[id]);
}

static void on_cpuid(unsigned int id, uint32_t leaf, uint32_t subleaf, uint32_t regs[4])
{
	if (leaf == LABEL_LEAF)
		tally_label(&cpus[id], subleaf);
	else
		cpuid_answer(&cpus[id], leaf, subleaf, regs);
}

enum msr_result cpu_msr(struct cpu *cpu, uint32_t msr, uint64_t *value, bool write)
{
	bool lands = write && cpu->pmu.late_record.size &&
		     !(cpu->pmu.late_record.counters & cpu->sampling);
	enum msr_result result = lbr_msr(cpu, msr, value, write);

	if (result == MSR_NOT_MINE)
		result = (cpu_is(cpu, INTEL) ? intel_msr : amd_msr)(cpu, msr, value, write);
	if (result != MSR_DONE)
		return result;

	cpu->tally.msr_accesses++;
	if (lands)
		pebs_land_late_record(cpu);
	if (write)
		counters_update(cpu);
	pmi_after_msr(cpu);
	return MSR_DONE;
}

static enum msr_result on_read_msr(unsigned int id, uint32_t msr, uint64_t *ret)
{
	return cpu_msr(&cpus[id], msr, ret, false);
}

static enum msr_result on_write_msr(unsigned int id, uint32_t msr, uint64_t value)
{
	return cpu_msr(&cpus[id], msr, &value, true);
}

static bool on_read_pmc(unsigned int id, uint32_t index, uint64_t *ret)
{
	uint32_t i = index & RDPMC_FIXED ? FIXED + (index & ~RDPMC_FIXED) : index;

	*ret = 0;
	if (i >= COUNTERS || !(all_counters(cpus[id].core) & BIT(i)))
		return index == RDPMC_METRICS && has_metrics(&cpus[id]);
	*ret = cpus[id].pmu.counters[i].value;
	return true;
}

static uint64_t on_read_cr4(unsigned int id, uint64_t value)
{
	return settings.vmx ? value | CR4_VMXE : value;
}

static bool on_read_apic(unsigned int id, uint32_t offset, uint32_t *ret)
{
	return amd_apic(&cpus[id], offset, ret, false);
}

static bool on_write_apic(unsigned int id, uint32_t offset, uint32_t value)
{
	if (offset == APIC_COMMAND)
		turn_end(&cpus[id], true);
	if (offset == APIC_LVTPC && !(value & LVT_MASKED))
		pmi_after_unmask(&cpus[id]);
	return amd_apic(&cpus[id], offset, &value, true);
}

/* @argument is a descriptor for the log of records, and then words as the command `set` takes. */
__attribute__((visibility("default"))) const struct plugin *plugin_start(const struct machine *qemu,
									 const char *argument)
{
	static const struct plugin plugin = {
		.describe = instruction_describe,
		.step = on_step,
		.between = on_between,
		.interrupted = on_interrupted,
		.init = on_init,
		.cpuid = on_cpuid,
		.read_msr = on_read_msr,
		.write_msr = on_write_msr,
		.read_pmc = on_read_pmc,
		.read_cr4 = on_read_cr4,
		.read_apic = on_read_apic,
		.write_apic = on_write_apic,
		.command = control_command,
	};
	const char *error;
	char *words;

	machine = *qemu;
	if (machine.cpus > MAX_CPUS)
		errx(1, "the emulated PMU serves up to %d CPUs", MAX_CPUS);
	for (unsigned int id = 0; id < machine.cpus; id++) {
		cpus[id].id = id;
		cpus[id].accesses = machine.accesses(id);
	}
	cache_start();
	tally_start((int)strtol(argument, &words, 10));
	error = control_set(strdupa(words));
	if (error)
		errx(1, "%s", error);
	return &plugin;
}
