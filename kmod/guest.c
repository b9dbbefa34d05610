// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * PEBS and BTS write through whichever page tables are live, a guest's included, and KVM stops only
 * the counters that perf knows of. So a CPU gives its PMU back while its task runs a guest.
 *
 * KVM gives a task a preempt notifier for as long as it has a virtual CPU loaded, so a context
 * switch shows such a task. KVM's own tracepoints show one that gets there without a switch.
 */
#include "dsd.h"

#include <linux/module.h>
#include <linux/tracepoint.h>

struct kvm_vcpu;

/* Before the entry, KVM notes DEBUGCTL, to write it back after the exit. This comes before that. */
static void guest_load_fpu(void *data, int load)
{
	dsd_task_note(current);
}

static void guest_enter(void *data, struct kvm_vcpu *vcpu, bool immediate_exit)
{
	if (READ_ONCE(this_cpu_ptr(dsd_cpus)->owned))
		dsd_task_note(current);
}

static struct dsd_hook guest_hooks[] = {
	{ "kvm_fpu", guest_load_fpu },
	{ "kvm_entry", guest_enter },
};

bool dsd_task_runs_guest(const struct task_struct *task)
{
#ifdef CONFIG_PREEMPT_NOTIFIERS
	return !hlist_empty(&task->preempt_notifiers);
#else
	return false;
#endif
}

bool dsd_kvm_is_hooked(void)
{
	return READ_ONCE(guest_hooks[0].point) && READ_ONCE(guest_hooks[1].point);
}

bool dsd_guests_are_unseen(void)
{
	return !dsd_kvm_is_hooked() && __read_cr4() & X86_CR4_VMXE;
}

static void guest_attach(struct tracepoint *point, void *unused)
{
	struct dsd_hook *hook;

	for (hook = guest_hooks; hook < guest_hooks + ARRAY_SIZE(guest_hooks); hook++)
		if (!hook->point && !strcmp(point->name, hook->name) &&
		    !tracepoint_probe_register(point, hook->probe, NULL))
			WRITE_ONCE(hook->point, point);
}

/* Of a module, or with NULL, whatever is left. */
static void guest_detach(const struct module *module)
{
	struct dsd_hook *hook;

	for (hook = guest_hooks; hook < guest_hooks + ARRAY_SIZE(guest_hooks); hook++) {
		if (hook->point && (!module || within_module((unsigned long)hook->point, module))) {
			tracepoint_probe_unregister(hook->point, hook->probe, NULL);
			WRITE_ONCE(hook->point, NULL);
		}
	}
}

/* Called for each module that is already there, and before a new one runs any code. */
static int guest_module(struct notifier_block *block, unsigned long state, void *data)
{
	struct module *module = ((struct tp_module *)data)->mod;
	unsigned int i;

	if (state == MODULE_STATE_GOING)
		guest_detach(module);
	else
		for (i = 0; i < module->num_tracepoints; i++)
			guest_attach(tracepoint_ptr_deref(&module->tracepoints_ptrs[i]), NULL);
	return NOTIFY_OK;
}

static struct notifier_block guest_module_block = { .notifier_call = guest_module };

int dsd_guest_init(void)
{
	int err;

	for_each_kernel_tracepoint(guest_attach, NULL);
	err = register_tracepoint_module_notifier(&guest_module_block);
	if (err)
		guest_detach(NULL);
	return err;
}

/* dsd_task_cleanup() follows, and waits for the probes that still run. */
void dsd_guest_cleanup(void)
{
	unregister_tracepoint_module_notifier(&guest_module_block);
	guest_detach(NULL);
}
