// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The driver's whole state as text: in debugfs on demand, and in the kernel log when a CPU halts.
 * dsd_lock keeps the objects alive. The CPUs are not stopped, so their numbers may be moving.
 *
 * In the text, `kvm` says that KVM's tracepoints are hooked. A `pmu` line ends in `guest` or
 * `throttled` while that CPU does not sample. A `halt` line gives a CPU's last halt, with its
 * reason (an enum dsd_refusal_code) and the indices at that moment.
 */
#include "dsd.h"

#include <linux/debugfs.h>
#include <linux/seq_file.h>
#include <linux/string_helpers.h>
#include <linux/workqueue.h>

#define DUMP_MAX_TASKS 64

#define dump_line(file, format, ...)                                \
	do {                                                        \
		if (file)                                           \
			seq_printf(file, format "\n", __VA_ARGS__); \
		else                                                \
			pr_err(format "\n", __VA_ARGS__);           \
	} while (0)

static const char *const dump_states[] = {
	[DSD_RING_STOPPED] = "stopped", [DSD_RING_RUNNING] = "running",
	[DSD_RING_OFFLINE] = "offline", [DSD_RING_SUSPENDED] = "suspended",
	[DSD_RING_HALTED] = "halted",
};

static struct dentry *dump_folder;

static void dump_event(struct seq_file *file, const struct dsd_event *event)
{
	const struct dsd_event_config *config = &event->config;
	char numbers[40] = "";
	int used = 0;

	if (config->period)
		used = scnprintf(numbers, sizeof(numbers), " period=%u", config->period);
	if (config->ldlat)
		scnprintf(numbers + used, sizeof(numbers) - used, " ldlat=%u", config->ldlat);
	dump_line(file, "    event counter=%u config=%#llx%s%s%s%s%s%s%s", event->counter,
		  config->config, numbers, config->flags & DSD_EVENT_USER ? " user" : "",
		  config->flags & DSD_EVENT_KERNEL ? " kernel" : "",
		  config->flags & DSD_EVENT_MEMORY ? " memory" : "",
		  config->flags & DSD_EVENT_REGS ? " regs" : "",
		  config->flags & DSD_EVENT_EVEN ? " even" : "",
		  event->kind == DSD_KIND_AUXILIARY ? " auxiliary" : "");
}

static void dump_link(struct seq_file *file, const struct dsd_link *link)
{
	const struct dsd_ring_header *ring = &link->ring.own;
	unsigned int i;

	dump_line(file,
		  "  ring cpu=%u state=%s reason=%u unread=%llu written=%llu lost_ring=%llu "
		  "lost_hardware=%llu possible=%llu foreign=%llu interrupts=%llu throttled_ns=%llu "
		  "guest_ns=%llu",
		  ring->cpu, dump_states[ring->state], ring->reason, dsd_ring_unread(&link->ring),
		  ring->written, ring->lost_ring, ring->lost_hardware, ring->possible,
		  ring->foreign, ring->interrupts, ring->throttled_ns, ring->guest_ns);
	for (i = 0; link->counters && i < link->nr_events; i++)
		dump_event(file, &link->events[i]);
}

static void dump_tasks(struct seq_file *file, const struct dsd_filter *filter)
{
	unsigned int count = 0;
	pid_t pid = 0;

	while ((pid = dsd_filter_next(filter, pid)))
		if (++count <= DUMP_MAX_TASKS)
			dump_line(file, "  task pid=%d", pid);
	if (count > DUMP_MAX_TASKS)
		dump_line(file, "  tasks more=%u", count - DUMP_MAX_TASKS);
}

/* A session's events are one group: they run together or not at all. None has a cgroup. */
static void dump_session(struct seq_file *file, const struct dsd_session *session)
{
	const struct dsd_session_config *config = &session->config;
	char comm[4 * TASK_COMM_LEN];
	unsigned int cpu;

	comm[string_escape_str(session->comm, comm, sizeof(comm) - 1, ESCAPE_HEX | ESCAPE_NAP,
			       NULL)] = '\0';
	dump_line(file,
		  "session id=%llu uid=%u pid=%d comm=%s %s pebs_bytes=%u bts_bytes=%u "
		  "ring_bytes=%u%s%s%s%s",
		  session->id, from_kuid(&init_user_ns, session->uid), session->pid, comm,
		  session->started ? "started" : "stopped", config->pebs_bytes, config->bts_bytes,
		  config->ring_bytes, config->flags & DSD_SESSION_BTS_USER ? " bts_user" : "",
		  config->flags & DSD_SESSION_BTS_KERNEL ? " bts_kernel" : "",
		  config->flags & DSD_SESSION_FILTER ? " filter" : "",
		  config->flags & DSD_SESSION_INHERIT ? " inherit" : "");
	if (session->filter)
		dump_tasks(file, session->filter);
	for_each_possible_cpu(cpu)
		if (session->links[cpu])
			dump_link(file, session->links[cpu]);
}

/* Offsets only: the kernel's addresses stay out of the log. */
static void dump_buffer(struct seq_file *file, const char *name, const struct ds_buffer *buffer)
{
	if (buffer->base)
		dump_line(file, "  %s index=%lld threshold=%lld maximum=%lld", name,
			  ds_buffer_fill(buffer), buffer->threshold - buffer->base,
			  ds_buffer_size(buffer));
}

static void dump_cpu(struct seq_file *file, const struct dsd_cpu *cpu)
{
	const struct dsd_halt *halt = &cpu->halt;

	if (halt->reason)
		dump_line(file,
			  "halt cpu=%u reason=%u generation=%u groups=%#llx pebs_index=%lld "
			  "bts_index=%lld",
			  cpu->info.cpu, halt->reason, halt->generation, halt->groups,
			  halt->pebs_fill, halt->bts_fill);
	if (!READ_ONCE(cpu->nr_links))
		return;
	dump_line(file,
		  "pmu cpu=%u generation=%u model=%#x format=%u counters=%#llx pebs_enable=%#llx "
		  "groups=%#llx debugctl=%#llx turns=%u%s",
		  cpu->info.cpu, cpu->generation, cpu->info.model, cpu->info.pebs_format,
		  cpu->counters, cpu->pebs_enable, cpu->groups, cpu->debugctl, cpu->nr_turns,
		  cpu->owned	  ? ""
		  : cpu->in_guest ? " guest"
				  : " throttled");
	dump_buffer(file, "pebs", &cpu->ds.pebs);
	dump_buffer(file, "bts", &cpu->ds.bts);
}

/* Writes to the kernel log if @file is NULL. */
static int dump_show(struct seq_file *file, void *unused)
{
	const struct dsd_session *session;
	unsigned int cpu;

	mutex_lock(&dsd_lock);
	dump_line(file, "driver abi=%u%s", DSD_ABI_VERSION, dsd_kvm_is_hooked() ? " kvm" : "");
	list_for_each_entry(session, &dsd_sessions, node)
		dump_session(file, session);
	for_each_possible_cpu(cpu)
		dump_cpu(file, per_cpu_ptr(dsd_cpus, cpu));
	mutex_unlock(&dsd_lock);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(dump);

static void dump_to_log(struct work_struct *work)
{
	pr_err("a CPU has halted its sessions; the state follows\n");
	dump_show(NULL, NULL);
}

static DECLARE_WORK(dump_work, dump_to_log);

static void dump_leave_nmi(struct irq_work *work)
{
	schedule_work(&dump_work);
}

static struct irq_work dump_irq_work = IRQ_WORK_INIT(dump_leave_nmi);

void dsd_dump_soon(void)
{
	irq_work_queue(&dump_irq_work);
}

void dsd_dump_wait(void)
{
	irq_work_sync(&dump_irq_work);
	flush_work(&dump_work);
}

void dsd_dump_init(void)
{
	dump_folder = debugfs_create_dir("dsd", NULL);
	debugfs_create_file("state", 0400, dump_folder, NULL, &dump_fops);
}

void dsd_dump_cleanup(void)
{
	debugfs_remove(dump_folder);
	irq_work_sync(&dump_irq_work);
	synchronize_rcu(); /* it may have run on two CPUs, and that waited for only one */
	cancel_work_sync(&dump_work);
}
