/* SPDX-License-Identifier: MIT */
/* Follows calls.inc: loads the plugin, and does what it asks. */

#include <dlfcn.h>

#include "hw/i386/apic_internal.h"
#include "sysemu/sysemu.h"

static CPUState **hooks_cpus;

static CPUX86State *hooks_env(unsigned int cpu)
{
	return hooks_cpus[cpu]->env_ptr;
}

static struct accesses *hooks_accesses(unsigned int cpu)
{
	return &hooks_env(cpu)->hooks_accesses;
}

static void hooks_leave_block(unsigned int cpu)
{
	qatomic_set(&cpu_neg(hooks_cpus[cpu])->icount_decr.u16.high, -1);
}

static void hooks_watch(unsigned int cpu, unsigned int modes)
{
	for (int ring = 0; ring < 4; ring++)
		hooks_env(cpu)->hooks_flags[ring] =
			modes & (ring ? WATCH_USER : WATCH_KERNEL) ? HOOKS_WATCHED : 0;
	hooks_leave_block(cpu);
}

static void hooks_end_turn(unsigned int cpu)
{
	cpu_exit(hooks_cpus[cpu]);
}

static void hooks_restart(unsigned int cpu, void *caller)
{
	cpu_loop_exit_restore(hooks_cpus[cpu], (uintptr_t)caller);
}

static void hooks_registers(unsigned int cpu, void *caller, struct registers *ret)
{
	uint64_t state[TARGET_INSN_START_WORDS];
	CPUX86State *env = hooks_env(cpu);
	int cc_op = env->cc_op;

	/* Within a block, only the translator knows how the flags are to be computed. */
	if (caller && cpu_unwind_state_data(hooks_cpus[cpu], (uintptr_t)caller, state) &&
	    state[1] != CC_OP_DYNAMIC)
		cc_op = state[1];
	ret->flags = env->eflags | cpu_cc_compute_all(env, cc_op) | (env->df & DF_MASK);
	for (int i = 0; i < 16; i++) {
		ret->general[i] = env->regs[i];
		memcpy(ret->xmm[i], &env->xmm_regs[i], sizeof(ret->xmm[i]));
	}
}

static uint64_t hooks_cr3(unsigned int cpu)
{
	return hooks_env(cpu)->cr[3];
}

static uint64_t hooks_fs_base(unsigned int cpu)
{
	return hooks_env(cpu)->segs[R_FS].base;
}

static uint64_t hooks_tsc(unsigned int cpu)
{
	return cpu_get_tsc(hooks_env(cpu)) + hooks_env(cpu)->tsc_offset;
}

static bool hooks_in_user_mode(unsigned int cpu)
{
	return hooks_env(cpu)->hflags & HF_CPL_MASK;
}

static bool hooks_in_nmi(unsigned int cpu)
{
	return hooks_env(cpu)->hflags2 & HF2_NMI_MASK;
}

static uint64_t hooks_physical(unsigned int cpu, uint64_t address, bool store)
{
	CPUX86State *env = hooks_env(cpu);
	int mmu = cpu_mmu_index(env, false);
	CPUTLBEntry *entry = tlb_entry(env, mmu, address);
	hwaddr page;

	if (likely(tlb_hit(store ? tlb_addr_write(entry) : entry->addr_read, address)))
		page = env_tlb(env)->d[mmu].fulltlb[tlb_index(env, mmu, address)].phys_addr;
	else
		page = cpu_get_phys_page_debug(hooks_cpus[cpu], address & TARGET_PAGE_MASK);
	return page == -1 ? UINT64_MAX : (page & TARGET_PAGE_MASK) | (address & ~TARGET_PAGE_MASK);
}

static void *hooks_map(unsigned int cpu, uint64_t address)
{
	CPUX86State *env = hooks_env(cpu);
	void *host = NULL;

	probe_access_flags(env, address, MMU_DATA_STORE, cpu_mmu_index_kernel(env), true, &host, 0);
	return host;
}

static void hooks_write_physical(uint64_t address, const void *data, size_t size)
{
	cpu_physical_memory_write(address, data, size);
}

static APICCommonState *hooks_apic(unsigned int cpu)
{
	return APIC_COMMON(X86_CPU(hooks_cpus[cpu])->apic_state);
}

static uint32_t *hooks_lvt(unsigned int cpu)
{
	return &hooks_apic(cpu)->lvt[APIC_LVT_PERFORM];
}

static void hooks_interrupt(unsigned int cpu, uint32_t entry)
{
	bool locked = qemu_mutex_iothread_locked();

	if (!locked)
		qemu_mutex_lock_iothread();
	apic_deliver_irq(hooks_apic(cpu)->id, 0, entry >> 8 & 7, entry, APIC_TRIGGER_EDGE);
	if (!locked)
		qemu_mutex_unlock_iothread();
}

static struct machine hooks_machine = {
	.accesses = hooks_accesses,
	.watch = hooks_watch,
	.leave_block = hooks_leave_block,
	.end_turn = hooks_end_turn,
	.restart = hooks_restart,
	.registers = hooks_registers,
	.cr3 = hooks_cr3,
	.fs_base = hooks_fs_base,
	.tsc = hooks_tsc,
	.in_user_mode = hooks_in_user_mode,
	.in_nmi = hooks_in_nmi,
	.physical = hooks_physical,
	.map = hooks_map,
	.write_physical = hooks_write_physical,
	.lvt = hooks_lvt,
	.interrupt = hooks_interrupt,
};

static void hooks_answer(CPUState *cs, run_on_cpu_data data)
{
	char text[4096] = "", *reply;
	size_t size;
	FILE *stream;

	if (recv(data.host_int, text, sizeof(text) - 1, 0) <= 0)
		exit(1);
	stream = open_memstream(&reply, &size);
	hooks_plugin->command(text, stream);
	if (fclose(stream) || send(data.host_int, reply, size, 0) < 0)
		exit(1);
	free(reply);
}

static void hooks_readable(void *fd)
{
	run_on_cpu(first_cpu, hooks_answer, RUN_ON_CPU_HOST_INT((intptr_t)fd));
}

static void hooks_start(Notifier *notifier, void *unused)
{
	const char *path = getenv("QEMU_HOOKS_PLUGIN"), *fd = getenv("QEMU_HOOKS_FD");
	typeof(plugin_start) *start;
	CPUState *cs;
	void *library;

	if (!path)
		return;
	library = dlopen(path, RTLD_NOW);
	start = library ? dlsym(library, "plugin_start") : NULL;
	if (!start) {
		fprintf(stderr, "cannot load the plugin: %s\n", dlerror());
		exit(1);
	}
	CPU_FOREACH(cs)
	{
		hooks_cpus = g_renew(CPUState *, hooks_cpus, ++hooks_machine.cpus);
		hooks_cpus[cs->cpu_index] = cs;
	}
	hooks_plugin = start(&hooks_machine, getenv("QEMU_HOOKS_ARGUMENT"));
	if (fd)
		qemu_set_fd_handler(atoi(fd), hooks_readable, NULL, (void *)(intptr_t)atoi(fd));
}

static void hooks_register(void)
{
	static Notifier machine_done = { .notify = hooks_start };

	qemu_add_machine_init_done_notifier(&machine_done);
}

type_init(hooks_register)
