/* SPDX-License-Identifier: MIT */
/* Goes into one of the x86 helpers' files: the calls from QEMU to the plugin. */

const struct plugin *hooks_plugin;
unsigned int hooks_unreported;

/* Only lends its signature to the plugin's step(). */
void helper_hooks_step(uint64_t ip, uint32_t description)
{
}

void hooks_between(CPUState *cs)
{
	if (hooks_plugin)
		hooks_plugin->between(cs->cpu_index, cs->env_ptr->eip);
}

void hooks_interrupted(CPUState *cs, int vector, bool by_instruction, uint64_t next_ip)
{
	if (hooks_plugin)
		hooks_plugin->interrupted(cs->cpu_index,
					  by_instruction ? next_ip : cs->env_ptr->eip, vector);
}

void hooks_init(CPUState *cs)
{
	if (hooks_plugin)
		hooks_plugin->init(cs->cpu_index);
}

uint64_t hooks_read_cr4(CPUState *cs)
{
	uint64_t value = cs->env_ptr->cr[4];

	return hooks_plugin ? hooks_plugin->read_cr4(cs->cpu_index, value) : value;
}

void hooks_cpuid(CPUState *cs)
{
	CPUX86State *env = cs->env_ptr;
	uint32_t leaf = env->regs[R_EAX], subleaf = env->regs[R_ECX], regs[4];

	cpu_x86_cpuid(env, leaf, subleaf, &regs[0], &regs[1], &regs[2], &regs[3]);
	if (hooks_plugin)
		hooks_plugin->cpuid(cs->cpu_index, leaf, subleaf, regs);
	env->regs[R_EAX] = regs[0];
	env->regs[R_EBX] = regs[1];
	env->regs[R_ECX] = regs[2];
	env->regs[R_EDX] = regs[3];
}

static void hooks_set_edx_eax(CPUX86State *env, uint64_t value)
{
	env->regs[R_EAX] = (uint32_t)value;
	env->regs[R_EDX] = value >> 32;
}

static bool hooks_msr_done(CPUX86State *env, enum msr_result result, uintptr_t caller)
{
	if (result == MSR_FAULT)
		raise_exception_err_ra(env, EXCP0D_GPF, 0, caller);
	return result == MSR_DONE;
}

bool hooks_read_msr(CPUState *cs, uintptr_t caller)
{
	CPUX86State *env = cs->env_ptr;
	uint64_t value;

	if (!hooks_plugin ||
	    !hooks_msr_done(env, hooks_plugin->read_msr(cs->cpu_index, env->regs[R_ECX], &value),
			    caller))
		return false;
	hooks_set_edx_eax(env, value);
	return true;
}

bool hooks_write_msr(CPUState *cs, uintptr_t caller)
{
	CPUX86State *env = cs->env_ptr;
	uint64_t value = env->regs[R_EDX] << 32 | (uint32_t)env->regs[R_EAX];

	return hooks_plugin &&
	       hooks_msr_done(env, hooks_plugin->write_msr(cs->cpu_index, env->regs[R_ECX], value),
			      caller);
}

/* The translator takes RDPMC never to return, so this steps over it and leaves the block. */
void hooks_read_pmc(CPUState *cs, uintptr_t caller)
{
	CPUX86State *env = cs->env_ptr;
	uint64_t value;

	if (!hooks_plugin || ((env->hflags & HF_CPL_MASK) && !(env->cr[4] & CR4_PCE_MASK)))
		return;
	if (!hooks_plugin->read_pmc(cs->cpu_index, env->regs[R_ECX], &value))
		raise_exception_err_ra(env, EXCP0D_GPF, 0, caller);
	hooks_set_edx_eax(env, value);
	env->eip += 2;
	cpu_loop_exit_noexc(cs);
}

bool hooks_read_apic(uint64_t offset, uint32_t *ret)
{
	return hooks_plugin && current_cpu && offset < 0x1000 &&
	       hooks_plugin->read_apic(current_cpu->cpu_index, offset, ret);
}

bool hooks_write_apic(uint64_t offset, uint32_t value)
{
	return hooks_plugin && current_cpu && offset < 0x1000 &&
	       hooks_plugin->write_apic(current_cpu->cpu_index, offset, value);
}
