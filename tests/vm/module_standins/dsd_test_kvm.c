// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Stands in for KVM, since QEMU cannot emulate VMX. Writing N to the parameter `run` takes the
 * steps of KVM_RUN, with N entries and a sleep after each. The write fails with EBUSY if the PMU
 * was live at a moment at which that would harm a guest or the host.
 */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/preempt.h>
#include <linux/tracepoint.h>
#include <asm/msr.h>

/* Since these two differ, the plain one adds a suffix to the name. */
#ifndef DECLARE_TRACE_EVENT
#define DECLARE_TRACE_EVENT(name, prototype, arguments) \
	DECLARE_TRACE(name, PARAMS(prototype), PARAMS(arguments))
#endif

struct kvm_vcpu;

DECLARE_TRACE_EVENT(kvm_fpu, TP_PROTO(int load), TP_ARGS(load));
DEFINE_TRACE(kvm_fpu, TP_PROTO(int load), TP_ARGS(load));
DECLARE_TRACE_EVENT(kvm_entry, TP_PROTO(struct kvm_vcpu *vcpu, bool at_once),
		    TP_ARGS(vcpu, at_once));
DEFINE_TRACE(kvm_entry, TP_PROTO(struct kvm_vcpu *vcpu, bool at_once), TP_ARGS(vcpu, at_once));

static bool only_entry;
module_param(only_entry, bool, 0644);
MODULE_PARM_DESC(only_entry,
		 "Leave kvm_fpu out, and with it the check of DEBUGCTL before the entry");

static void switched_in(struct preempt_notifier *notifier, int cpu)
{
}

static void switched_out(struct preempt_notifier *notifier, struct task_struct *next)
{
}

static struct preempt_ops switch_ops = { switched_in, switched_out };

static bool bts_is_on(void)
{
	return native_read_msr(MSR_IA32_DEBUGCTLMSR) & DEBUGCTLMSR_BTS;
}

static bool enter_safely(void)
{
	bool live;

	local_irq_disable();
	live = !only_entry && bts_is_on(); /* KVM would write this back after the exit */
	trace_kvm_entry(NULL, false);
	live |= bts_is_on() || native_read_msr(MSR_IA32_PEBS_ENABLE);
	local_irq_enable();
	return !live;
}

static int run(const char *text, const struct kernel_param *parameter)
{
	struct preempt_notifier notifier;
	unsigned int entries;
	int err = kstrtouint(text, 0, &entries);

	if (err)
		return err;
	preempt_notifier_inc();
	preempt_notifier_init(&notifier, &switch_ops);
	preempt_disable();
	preempt_notifier_register(&notifier);
	preempt_enable();
	if (!only_entry)
		trace_kvm_fpu(1);

	while (entries--) {
		if (!enter_safely())
			err = -EBUSY;
		msleep(1);
	}

	preempt_disable();
	preempt_notifier_unregister(&notifier);
	preempt_enable();
	preempt_notifier_dec();
	return err;
}

static const struct kernel_param_ops run_ops = { .set = run };
module_param_cb(run, &run_ops, NULL, 0200);
MODULE_DESCRIPTION("The steps of KVM_RUN, without a guest");
MODULE_LICENSE("Dual MIT/GPL");
