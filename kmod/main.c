// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Loading and unloading. Neither touches the hardware: that starts with the first session. */
#include "dsd.h"

#include <linux/module.h>

DEFINE_MUTEX(dsd_lock);
struct dsd_cpu __percpu *dsd_cpus;

static int __init dsd_init(void)
{
	int err;

	dsd_cpus = alloc_percpu(struct dsd_cpu);
	if (!dsd_cpus)
		return -ENOMEM;
	err = dsd_pmu_init();
	if (err)
		goto free_cpus;
	err = dsd_task_init();
	if (err)
		goto undo_pmu;
	err = dsd_guest_init();
	if (err)
		goto undo_task;
	err = dsd_sessions_init();
	if (err)
		goto undo_guest;
	err = dsd_device_init();
	if (err)
		goto undo_sessions;
	dsd_dump_init();
	return 0;

undo_sessions:
	dsd_sessions_cleanup();
undo_guest:
	dsd_guest_cleanup();
undo_task:
	dsd_task_cleanup();
undo_pmu:
	dsd_pmu_cleanup();
free_cpus:
	free_percpu(dsd_cpus);
	return err;
}

/*
 * Open files pin the module, so every session has stopped. The NMI handler goes last, after a
 * grace period, because it still has to claim a PMI that was on its way at the last stop.
 */
static void __exit dsd_exit(void)
{
	dsd_device_cleanup();
	dsd_dump_cleanup();
	dsd_sessions_cleanup();
	dsd_guest_cleanup();
	dsd_task_cleanup();
	dsd_pmu_cleanup();
	free_percpu(dsd_cpus);
}

module_init(dsd_init);
module_exit(dsd_exit);
MODULE_DESCRIPTION("PEBS and BTS records from Intel's Debug Store");
MODULE_LICENSE("Dual MIT/GPL");
