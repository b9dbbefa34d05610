// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Looks at the PMU right after dsd.ko, where the host cannot: in each NMI, and at reboot. It claims
 * every NMI, so that those which the emulator raises at random have an owner.
 */
#include <linux/module.h>
#include <linux/reboot.h>
#include <linux/smp.h>
#include <asm/msr.h>
#include <asm/nmi.h>

#define PEBS_THRESHOLDS (BIT_ULL(62) | BIT_ULL(54))

static unsigned int thresholds;
module_param(thresholds, uint, 0644);
MODULE_PARM_DESC(thresholds, "NMIs in which perf's handler would have seen the PEBS threshold");

static int observe_nmi(unsigned int type, struct pt_regs *regs)
{
	thresholds += !!(native_read_msr(MSR_CORE_PERF_GLOBAL_STATUS) & PEBS_THRESHOLDS);
	return NMI_HANDLED;
}

static void observe_cpu(void *live)
{
	if (native_read_msr(MSR_IA32_DEBUGCTLMSR) & DEBUGCTLMSR_BTS ||
	    native_read_msr(MSR_IA32_PEBS_ENABLE))
		*(bool *)live = true;
}

static int observe_reboot(struct notifier_block *block, unsigned long action, void *data)
{
	bool live = false;

	on_each_cpu(observe_cpu, &live, true);
	pr_emerg("the PMU is %s at reboot\n", live ? "still recording" : "idle");
	return NOTIFY_OK;
}

static struct notifier_block reboot_block = { .notifier_call = observe_reboot, .priority = -1 };

static int __init observer_init(void)
{
	int err = register_nmi_handler(NMI_LOCAL, observe_nmi, 0, "observer");

	return err ?: register_reboot_notifier(&reboot_block);
}

static void __exit observer_exit(void)
{
	unregister_reboot_notifier(&reboot_block);
	unregister_nmi_handler(NMI_LOCAL, "observer");
}

module_init(observer_init);
module_exit(observer_exit);
MODULE_DESCRIPTION("Looks at the PMU after dsd.ko");
MODULE_LICENSE("Dual MIT/GPL");
