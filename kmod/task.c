// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Which task a record belongs to. No record names one, so each context switch adds a turn to its
 * CPU's log, while the hardware runs on. Process filters are applied to turns as they begin.
 */
#include "dsd.h"

#include <linux/rculist.h>
#include <linux/slab.h>
#include <linux/tracepoint.h>
#include <trace/events/sched.h>

struct dsd_filter {
	struct list_head node;
	struct rcu_head rcu;
	bool inherit;
	DECLARE_BITMAP(pids, PID_MAX_LIMIT);
};

static LIST_HEAD(task_filters); /* written under dsd_lock, read under RCU */

static_assert(DSD_ABI_MAX_SESSIONS <= BITS_PER_TYPE(u8), "dsd_turn.followers is too narrow");

struct dsd_filter *dsd_filter_new(bool inherit)
{
	struct dsd_filter *filter = kvzalloc(sizeof(*filter), GFP_KERNEL);

	lockdep_assert_held(&dsd_lock);
	if (filter) {
		filter->inherit = inherit;
		list_add_rcu(&filter->node, &task_filters);
	}
	return filter;
}

void dsd_filter_free(struct dsd_filter *filter)
{
	lockdep_assert_held(&dsd_lock);
	if (filter) {
		list_del_rcu(&filter->node);
		kvfree_rcu(filter, rcu);
	}
}

int dsd_filter_add(struct dsd_filter *filter, pid_t pid)
{
	struct task_struct *task;
	int added;

	rcu_read_lock();
	task = pid_task(find_vpid(pid), PIDTYPE_PID);
	added = task ? !test_and_set_bit(task->tgid, filter->pids) : -ESRCH;
	rcu_read_unlock();
	return added;
}

pid_t dsd_filter_next(const struct dsd_filter *filter, pid_t pid)
{
	unsigned long next = find_next_bit(filter->pids, PID_MAX_LIMIT, pid + 1);

	return next < PID_MAX_LIMIT ? next : 0;
}

void dsd_turns_reset(struct dsd_cpu *cpu)
{
	struct dsd_turn *first = cpu->turns;

	/* Not "current": an NMI may come after the switch is noted and before it happens. */
	*first = cpu->turns[cpu->nr_turns - 1];
	first->tsc = cpu->resumed.tsc;
	first->pebs_at = first->bts_at = 0;
	first->armed = 0;
	cpu->nr_turns = 1;
}

void dsd_turns_add(struct dsd_cpu *cpu, struct task_struct *task)
{
	struct dsd_turn turn = { .pid = task->tgid, .tid = task->pid };
	const struct dsd_filter *filter, *ignored;
	struct dsd_link *link;
	unsigned int i;

	dsd_for_each_link(cpu, link, i) {
		filter = link->session->filter;
		if (filter && !test_bit(turn.pid, filter->pids))
			continue;
		turn.followers |= BIT(i);
		/* Pairs with the release in device_ignore(). */
		ignored = smp_load_acquire(&link->session->ignored);
		if (link->bts && !(ignored && test_bit(turn.pid, ignored->pids)))
			turn.tracers |= BIT(i);
	}
	turn.guest = dsd_task_runs_guest(task);
	/* A counter's status bit is set from its overflow until its record has been written. */
	if (cpu->owned && cpu->pebs && cpu->info.pebs_format < 3)
		turn.armed = dsd_read_msr(REG_STATUS) & cpu->pebs_counters;
	turn.pebs_at = ds_buffer_fill(&cpu->ds.pebs);
	turn.bts_at = ds_buffer_fill(&cpu->ds.bts);
	turn.tsc = rdtsc_ordered();
	cpu->turns[cpu->nr_turns++] = turn;
}

void dsd_task_note(struct task_struct *task)
{
	struct dsd_cpu *cpu;
	unsigned long flags;

	local_irq_save(flags);
	cpu = this_cpu_ptr(dsd_cpus);
	if (READ_ONCE(cpu->nr_links)) {
		dsd_pmu_enter(cpu);
		dsd_pmu_switch(cpu, task);
		dsd_pmu_exit(cpu);
	}
	local_irq_restore(flags);
}

static void task_switch(void *data, bool preempt, struct task_struct *prev,
			struct task_struct *next, unsigned int prev_state)
{
	dsd_task_note(next);
}

/* A thread that calls exec takes over its leader's id, without a switch. */
static void task_exec(void *data, struct task_struct *task, pid_t old_pid,
		      struct linux_binprm *program)
{
	dsd_task_note(task);
}

/* Runs before the child does. It also keeps a reused pid from being followed. */
static void task_fork(void *data, struct task_struct *parent, struct task_struct *child)
{
	struct dsd_filter *filter;

	if (child->pid != child->tgid)
		return;
	rcu_read_lock();
	list_for_each_entry_rcu(filter, &task_filters, node) assign_bit(
		child->tgid, filter->pids, filter->inherit && test_bit(parent->tgid, filter->pids));
	rcu_read_unlock();
}

/* The scheduler's tracepoints are not exported, and have to be found by name. */
static struct dsd_hook task_hooks[] = {
	{ "sched_switch", task_switch },
	{ "sched_process_exec", task_exec },
	{ "sched_process_fork", task_fork },
};

static void task_find_hook(struct tracepoint *point, void *data)
{
	struct dsd_hook *hook = data;

	if (!strcmp(point->name, hook->name))
		hook->point = point;
}

static void task_unhook(unsigned int count)
{
	while (count--)
		tracepoint_probe_unregister(task_hooks[count].point, task_hooks[count].probe, NULL);
	tracepoint_synchronize_unregister();
}

int dsd_task_init(void)
{
	struct dsd_hook *hook;
	int err;

	check_trace_callback_type_sched_switch(task_switch);
	check_trace_callback_type_sched_process_exec(task_exec);
	check_trace_callback_type_sched_process_fork(task_fork);

	for (hook = task_hooks; hook < task_hooks + ARRAY_SIZE(task_hooks); hook++) {
		for_each_kernel_tracepoint(task_find_hook, hook);
		err = hook->point ? tracepoint_probe_register(hook->point, hook->probe, NULL)
				  : -ENOENT;
		if (err) {
			pr_err("cannot attach to the tracepoint %s: error %d\n", hook->name, err);
			task_unhook(hook - task_hooks);
			return err;
		}
	}
	return 0;
}

void dsd_task_cleanup(void)
{
	task_unhook(ARRAY_SIZE(task_hooks));
}
