// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The model's parameters and files, and the moments at which the PMU must have been given back. */
#include "model.h"

#include <linux/cpuhotplug.h>
#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/reboot.h>
#include <linux/seq_file.h>
#include <linux/suspend.h>
#include <asm/msr-index.h>
#include <asm/nmi.h>

#define MAX_BREACHES 32

DEFINE_PER_CPU(struct pmu, pmus);

struct knobs knobs = {
	.tick_us = 1000,
	.events = 20000,
	.branches = 50,
	.format = -1,
	.version = -1,
	.model = -1,
};

#define KNOB(name, type) module_param_named(name, knobs.name, type, 0644)
KNOB(tick_us, uint);
KNOB(events, uint);
KNOB(branches, uint);
KNOB(late_pmi, uint);
KNOB(late_record, bool);
KNOB(stray_nmi, bool);
KNOB(last_record, int);
KNOB(collide, uint);
KNOB(corrupt, uint);
KNOB(format, int);
KNOB(version, int);
KNOB(model, int);
KNOB(no_ds, bool);
KNOB(no_pebs, bool);
KNOB(no_bts, bool);
KNOB(vmx, bool);
KNOB(foreign, bool);

static char *part_name = "skylake";
module_param_named(cpu, part_name, charp, 0444);

static bool holding;
static char breaches[MAX_BREACHES][128];
static atomic_t breach_count;
static struct dentry *folder;
static enum cpuhp_state hotplug;

static int hold(bool wanted)
{
	if (wanted && !holding && !reserve_evntsel_nmi(MSR_P6_EVNTSEL0 + 1))
		return -EBUSY;
	if (holding && !wanted)
		release_evntsel_nmi(MSR_P6_EVNTSEL0 + 1);
	holding = wanted;
	return 0;
}

static int hold_set(const char *text, const struct kernel_param *parameter)
{
	bool wanted;

	return kstrtobool(text, &wanted) ?: hold(wanted);
}

static const struct kernel_param_ops hold_ops = { .set = hold_set, .get = param_get_bool };
module_param_cb(hold_counters, &hold_ops, &holding, 0644);

void breach(const struct pmu *pmu, const char *format, ...)
{
	unsigned int slot = atomic_fetch_inc(&breach_count);
	struct va_format message;
	va_list arguments;

	if (slot >= MAX_BREACHES)
		return;
	va_start(arguments, format);
	message = (struct va_format){ format, &arguments };
	snprintf(breaches[slot], sizeof(breaches[slot]), "cpu %u: %pV", pmu->cpu, &message);
	va_end(arguments);
}

static int breaches_show(struct seq_file *file, void *unused)
{
	unsigned int count = atomic_read(&breach_count), i;

	for (i = 0; i < count && i < MAX_BREACHES; i++)
		seq_printf(file, "%s\n", breaches[i]);
	if (count > MAX_BREACHES)
		seq_printf(file, "and %u more\n", count - MAX_BREACHES);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(breaches);

static int stats_show(struct seq_file *file, void *unused)
{
	const struct tally *tally;
	const struct pmu *pmu;
	unsigned int cpu;

	for_each_possible_cpu(cpu) {
		pmu = per_cpu_ptr(&pmus, cpu);
		for (tally = pmu->pebs; tally < pmu->pebs + COUNTERS; tally++)
			if (tally->produced)
				seq_printf(file,
					   "pebs cpu=%u counter=%td config=%#llx produced=%llu "
					   "dropped=%llu\n",
					   cpu, tally - pmu->pebs, tally->config, tally->produced,
					   tally->dropped);
		seq_printf(file, "bts cpu=%u produced=%llu dropped=%llu\n", cpu, pmu->bts.produced,
			   pmu->bts.dropped);
		seq_printf(file,
			   "cpu cpu=%u pmis=%llu late_pmis=%llu msr_accesses=%llu "
			   "mixed_buffers=%llu stray_nmis=%llu\n",
			   cpu, pmu->pmis, pmu->late_pmis, pmu->msr_accesses, pmu->mixed_buffers,
			   pmu->stray_nmis);
	}
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(stats);

static ssize_t reset_write(struct file *file, const char __user *text, size_t size, loff_t *at)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		memset(&per_cpu(pmus, cpu).statistics, 0, sizeof(pmus.statistics));
	return size;
}

static const struct file_operations reset_fops = { .owner = THIS_MODULE, .write = reset_write };

/* Stands where perf's handler would, which follows a null pointer if it sees the threshold. */
static int other_nmi(unsigned int type, struct pt_regs *regs)
{
	struct pmu *pmu = this_cpu_ptr(&pmus);
	bool mine = pmu->stray;

	rules_check_threshold_hidden(pmu);
	pmu->stray = false;
	return mine;
}

static int cpu_dead(unsigned int cpu)
{
	struct pmu *pmu = per_cpu_ptr(&pmus, cpu);

	hrtimer_cancel(&pmu->timer);
	rules_check_idle(pmu, "CPU offline");
	pmu_power_on(pmu);
	return 0;
}

static bool all_idle(const char *when)
{
	unsigned int cpu;
	bool idle = true;

	for_each_possible_cpu(cpu)
		idle &= rules_check_idle(per_cpu_ptr(&pmus, cpu), when);
	return idle;
}

static int on_power(struct notifier_block *block, unsigned long action, void *data)
{
	if (action == PM_SUSPEND_PREPARE || action == PM_HIBERNATION_PREPARE)
		all_idle("sleep");
	return NOTIFY_OK;
}

/* Nobody can read the breaches after this, so the console gets the verdict. */
static int on_reboot(struct notifier_block *block, unsigned long action, void *data)
{
	pr_emerg("the PMU is %s at reboot\n", all_idle("reboot") ? "idle" : "still programmed");
	return NOTIFY_OK;
}

/* Both come after the driver's. */
static struct notifier_block power_block = { .notifier_call = on_power, .priority = -1 };
static struct notifier_block reboot_block = { .notifier_call = on_reboot, .priority = -1 };

static int __init model_init(void)
{
	unsigned int cpu;
	struct pmu *pmu;
	int err = -EINVAL;

	part = part_find(part_name);
	if (!part)
		goto release;
	model_hw.name = part->name;
	for_each_possible_cpu(cpu) {
		pmu = per_cpu_ptr(&pmus, cpu);
		pmu->cpu = cpu;
		pmu->design = cpu % 2 ? part->odd : part->even;
		hrtimer_init(&pmu->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
		pmu->timer.function = records_tick;
		pmu_power_on(pmu);
	}

	err = cpuhp_setup_state_nocalls(CPUHP_BP_PREPARE_DYN, "dsd_model:dead", NULL, cpu_dead);
	if (err < 0)
		goto release;
	hotplug = err;
	err = register_nmi_handler(NMI_LOCAL, other_nmi, 0, "dsd_model");
	if (err)
		goto remove_hotplug;
	err = dsd_hw_attach(&model_hw);
	if (err)
		goto remove_nmi;

	register_pm_notifier(&power_block);
	register_reboot_notifier(&reboot_block);
	folder = debugfs_create_dir("dsd_model", NULL);
	debugfs_create_file("breaches", 0400, folder, NULL, &breaches_fops);
	debugfs_create_file("stats", 0400, folder, NULL, &stats_fops);
	debugfs_create_file("reset", 0200, folder, NULL, &reset_fops);
	return 0;

remove_nmi:
	unregister_nmi_handler(NMI_LOCAL, "dsd_model");
remove_hotplug:
	cpuhp_remove_state_nocalls(hotplug);
release:
	hold(false);
	return err;
}

static void __exit model_exit(void)
{
	unsigned int cpu;

	debugfs_remove(folder);
	unregister_reboot_notifier(&reboot_block);
	unregister_pm_notifier(&power_block);
	dsd_hw_detach();
	for_each_possible_cpu(cpu)
		hrtimer_cancel(&per_cpu(pmus, cpu).timer);
	unregister_nmi_handler(NMI_LOCAL, "dsd_model");
	cpuhp_remove_state_nocalls(hotplug);
	hold(false);
	all_idle("unloading");
	if (atomic_read(&breach_count))
		pr_err("%d breaches; the first: %s\n", atomic_read(&breach_count), breaches[0]);
}

module_init(model_init);
module_exit(model_exit);
MODULE_DESCRIPTION("A model of Intel's PMU and Debug Store, for testing dsd.ko");
MODULE_LICENSE("Dual MIT/GPL");
