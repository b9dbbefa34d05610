/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The driver's objects, and who may touch them.
 *
 * - dsd_lock serialises all that sleeps: ioctls, CPU hotplug, suspend and the dump.
 * - A struct dsd_cpu, and the ring of each link in it, is written only on that CPU, with
 *   interrupts off, between dsd_pmu_enter() and dsd_pmu_exit(). An NMI that finds someone in
 *   there leaves its work to them. So the PMI path takes no lock, and it allocates nothing.
 * - The ring of an offline CPU is written by whoever holds dsd_lock.
 * - A link leaves its CPU in a synchronous call on that CPU, which stops the hardware and points
 *   it away from the link's buffers. After that neither an NMI nor the hardware can reach it.
 *
 * The sessions of a CPU share its buffers, which are the largest that any of them asked for. When
 * one joins or leaves, the driver stops the counters, lets a last record land, drains, programs the
 * PMU anew, raises the CPU's generation and resumes. Other sessions' counters keep their counts.
 *
 * Each drain checks the indices, the record sizes, that the buffers are still ours, and that no
 * hypervisor but KVM has turned VMX on. If a check fails, the CPU gives its PMU back and its
 * sessions stay halted there until they are stopped.
 *
 * device.c checks arguments, and session.c decides where each session runs. pmu.c pauses, drains
 * and resumes a CPU, through the register writes of hw.c. drain.c fills the rings.
 */
#ifndef DSD_H
#define DSD_H

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include "compat.h"
#include "dsd_abi.h"
#include "regs.h"
#include "ring.h"

#include <linux/irq_work.h>
#include <linux/mutex.h>
#include <linux/sched.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#define DSD_MAX_GP 16 /* general-purpose counters; of the fixed ones only the first is used */
#define DSD_FIXED0 BIT_ULL(DSD_COUNTER_FIXED)
#define DSD_MAX_TURNS 256
#define DSD_SESSION_BTS (DSD_SESSION_BTS_USER | DSD_SESSION_BTS_KERNEL)

/* Sets of enum dsd_abi_core. */
#define ON(name) BIT(DSD_ABI_CORE_##name)
#define COVES (ON(GOLDEN_COVE) | ON(REDWOOD_COVE) | ON(LION_COVE) | ON(PANTHER_COVE))
#define MONTS (ON(GRACEMONT) | ON(CRESTMONT) | ON(SKYMONT) | ON(DARKMONT) | ON(ARCTIC_WOLF))

struct dsd_filter;
struct perf_event;

struct dsd_cpuid {
	u32 eax, ebx, ecx, edx;
};

/* A probe on a tracepoint that is found by its name. */
struct dsd_hook {
	const char *name;
	void *probe;
	struct tracepoint *point;
};

enum dsd_event_kind {
	DSD_KIND_PLAIN,
	DSD_KIND_LOAD_LATENCY,
	DSD_KIND_PRECISE_STORE, /* Sandy and Ivy Bridge */
	DSD_KIND_AUXILIARY, /* counts, and makes no records */
};

/* An event as it runs on one CPU. */
struct dsd_event {
	struct dsd_link *link;
	struct dsd_event_config config;
	enum dsd_event_kind kind;
	u64 allowed; /* the counters that it may use */
	int index; /* in the session's configuration; -1 if auxiliary */
	unsigned int counter;
	u32 events_left; /* until its overflow, when the PMU was last given back; or 0 */
	u64 saved_cfg_c;
};

/* A session on one CPU. */
struct dsd_link {
	struct dsd_session *session;
	struct dsd_ring ring;
	void *pebs, *bts; /* this session's offer: the CPU uses the largest that it has */
	bool planned;
	unsigned int nr_events; /* an auxiliary one comes last */
	struct dsd_event events[DSD_ABI_MAX_EVENTS + 1];
	u64 counters; /* those of @events */
	u16 ldlat; /* or 0 */
	unsigned int slot; /* in dsd_cpu.links, while running */
	/* Queued only on the link's CPU: irq_work_sync() cannot wait for work that runs on two. */
	struct irq_work wake;
	u64 paused_at; /* when it last stopped recording, or 0 */
};

/* An open file. */
struct dsd_session {
	struct list_head node; /* in dsd_sessions, once configured */
	struct dsd_session_config config;
	struct dsd_link **links; /* by CPU number; set once, with release, by CONFIGURE */
	struct dsd_filter *filter;
	struct dsd_filter *ignored; /* by BTS; set once, with release */
	bool contiguous; /* its PEBS buffers are, in physical memory */
	bool started;
	wait_queue_head_t readers;
	u64 id;
	kuid_t uid;
	pid_t pid;
	char comm[TASK_COMM_LEN];
};

/* A task's turn on a CPU, which lasts until the next one begins. */
struct dsd_turn {
	u64 tsc;
	u32 pebs_at, bts_at; /* the buffers' fill when it began */
	pid_t pid, tid;
	u8 armed; /* counters whose next record may still be an earlier task's */
	u8 followers; /* a bit for each slot of dsd_cpu.links that wants this task */
	u8 tracers; /* those of them that want its branches */
	bool guest; /* the task runs a virtual CPU */
};

/* What the hardware looked like when a CPU halted, which the halt itself undoes. */
struct dsd_halt {
	u32 reason, generation;
	u64 groups, pebs_fill, bts_fill;
};

/* The registers as the driver found them. */
struct dsd_saved {
	u32 lvtpc;
	u64 global_ctrl, fixed_ctrl, firmware_counters;
	u64 ds_area, data_cfg, pebs_base, pebs_index;
};

struct dsd_cpu {
	struct ds_area ds __aligned(512); /* for architectural PEBS, a copy of its registers */
	struct dsd_cpu_info info; /* as probed when its first link joined */

	bool owned; /* the driver has programmed the PMU and takes its interrupts */
	bool busy; /* between enter and exit */
	bool deferred; /* an NMI has left its work to whoever is busy */
	bool pmi_owed; /* an interrupt may be on its way for records that are already drained */
	struct dsd_halt halt; /* the last one */
	bool in_guest; /* since it last resumed */
	bool pebs_full; /* architectural PEBS said so at the last pause */
	struct dsd_saved saved;
	struct perf_event *perf_blocker; /* under dsd_lock */

	s64 credit_ns; /* the time that records may still take; below 0 the CPU is throttled */
	struct irq_work throttled;
	struct delayed_work unthrottle;

	unsigned int nr_links;
	struct dsd_link *links[DSD_ABI_MAX_SESSIONS];
	struct dsd_event *events[DSD_COUNTER_FIXED + 1]; /* by counter */

	/* The union of the links' needs. */
	u32 generation;
	u64 counters, pebs_counters, pebs_enable, groups, debugctl;
	u16 ldlat;
	void *pebs, *bts;

	struct dsd_stamp resumed, paused;
	unsigned int nr_turns; /* since the last drain; at least 1 while it has links */
	struct dsd_turn turns[DSD_MAX_TURNS];
};

#define dsd_for_each_link(cpu, link, i)                     \
	for (i = 0; i < DSD_ABI_MAX_SESSIONS; i++)          \
		if (!(link = READ_ONCE((cpu)->links[i]))) { \
		} else

#define dsd_for_each_counter(counter, mask, rest) \
	for (rest = (mask); rest && (counter = __ffs64(rest), true); rest &= rest - 1)

static inline u64 dsd_event_groups(const struct dsd_event *event)
{
	return (event->config.flags & DSD_EVENT_MEMORY ? PEBS_MEMORY : 0) |
	       (event->config.flags & DSD_EVENT_REGS ? PEBS_REGS : 0);
}

/* Bytes that the hardware has written; the index may be read at any time. */
static inline u64 ds_buffer_fill(const struct ds_buffer *buffer)
{
	return READ_ONCE(buffer->index) - buffer->base;
}

static inline u64 ds_buffer_size(const struct ds_buffer *buffer)
{
	return buffer->maximum - buffer->base;
}

/* main.c */
extern struct mutex dsd_lock;
extern struct dsd_cpu __percpu *dsd_cpus;

/* hw.c. All but the first act on the calling CPU, with interrupts off, and are safe in an NMI. */
u32 dsd_select_msr(const struct dsd_cpu_info *info, unsigned int counter);
/* Notes the registers that stay as they are for as long as the CPU has links. */
void dsd_hw_save(struct dsd_cpu *cpu);
/* Leaves the hardware programmed and quiet. */
void dsd_hw_take(struct dsd_cpu *cpu);
/* These three need it quiet and drained. */
void dsd_hw_give_back(struct dsd_cpu *cpu);
void dsd_hw_run(struct dsd_cpu *cpu, bool trace);
/* Reloads @all counters, or those that have missed a reload. Returns which. */
u64 dsd_hw_revive_counters(const struct dsd_cpu *cpu, bool all);
/* Stops the counters and BTS. It does no harm in the middle of any other of these functions. */
void dsd_hw_freeze(const struct dsd_cpu *cpu);
/* Also stops PEBS. Afterwards the indices in cpu->ds are final. */
void dsd_hw_quiesce(struct dsd_cpu *cpu);
void dsd_hw_trace(const struct dsd_cpu *cpu, bool on);
bool dsd_hw_threshold_reached(const struct dsd_cpu *cpu);
void dsd_hw_acknowledge(const struct dsd_cpu *cpu);
bool dsd_hw_is_masked(void);
/* Whether the hardware still writes to the driver's buffers. */
bool dsd_hw_is_ours(const struct dsd_cpu *cpu);

/* perf.c. All need dsd_lock; the first also runs on a CPU that its holder waits for. */
bool dsd_counters_are_available(void);
/* Keeps perf off the counters of the whole machine. False if it has them. Calls nest. */
bool dsd_counters_reserve(void);
void dsd_counters_release(void);
/* The same for one CPU, where a reservation is not enough. It lasts until the last release. */
bool dsd_counters_occupy(unsigned int cpu);
void dsd_counters_vacate(unsigned int cpu);
/* Whether perf has them back. On a CPU that has links, without the lock; safe in an NMI. */
bool dsd_counters_are_lost(const struct dsd_cpu *cpu);

/* guest.c */
bool dsd_task_runs_guest(const struct task_struct *task);
bool dsd_kvm_is_hooked(void);
/* Whether this CPU has VMX on for a hypervisor that does not say when it enters a guest. */
bool dsd_guests_are_unseen(void);
int dsd_guest_init(void);
void dsd_guest_cleanup(void);

/* probe.c */

/* All zero for a leaf that the CPU does not have. */
struct dsd_cpuid dsd_cpuid(u32 leaf, u32 subleaf);
/*
 * Describes the calling CPU, for the holder of dsd_lock. Writes no register, and reads no MSR
 * unless there is a Debug Store or architectural PEBS.
 */
void dsd_probe(struct dsd_cpu_info *info);
/* The first of @blockers in the way of PEBS, BTS, both or neither; or DSD_REFUSAL_NONE. */
u32 dsd_probe_refusal(u64 blockers, bool pebs, bool bts);

/* event.c. Both return a refusal code, and set *@culprit to the event's index if there is one. */

/* Works out, once, which of the session's events run on this CPU and where they may. */
u32 dsd_link_plan(struct dsd_link *link, const struct dsd_cpu_info *info, int *culprit);
/* Gives each event a counter outside @taken: the one that it had before, if all those are free. */
u32 dsd_link_allot(struct dsd_link *link, u64 taken, int *culprit);

/* pmu.c. All run on the CPU concerned, with interrupts off. */
void dsd_pmu_enter(struct dsd_cpu *cpu);
void dsd_pmu_exit(struct dsd_cpu *cpu);
/* The next four run between enter and exit. The first two do nothing on a CPU without links. */
void dsd_pmu_drain(struct dsd_cpu *cpu);
/* @task runs from now on. */
void dsd_pmu_switch(struct dsd_cpu *cpu, struct task_struct *task);
/* Adds a link that has been admitted on the strength of @info. The caller commits it. */
void dsd_pmu_join(struct dsd_cpu *cpu, struct dsd_link *link, const struct dsd_cpu_info *info);
/* Removes a running link after its last drain, and leaves it in @state unless the CPU halts. */
void dsd_pmu_leave(struct dsd_cpu *cpu, struct dsd_link *link, enum dsd_ring_state state);
int dsd_pmu_init(void);
void dsd_pmu_cleanup(void);

/* drain.c */
struct dsd_drain_result {
	u64 pebs_fill, bts_fill;
	bool pebs_full; /* reloads may have been skipped */
	bool corrupt;
};

/* Both move the quiet hardware's records to their rings, uncommitted, and return their number. */
u32 dsd_drain_pebs(struct dsd_cpu *cpu, struct dsd_drain_result *result);
u32 dsd_drain_bts(struct dsd_cpu *cpu, struct dsd_drain_result *result);

/* task.c */

/* Forgets all turns but the present one. The buffers must be empty. */
void dsd_turns_reset(struct dsd_cpu *cpu);
/* Logs that @task runs from now on. Between enter and exit, with room in the log. */
void dsd_turns_add(struct dsd_cpu *cpu, struct task_struct *task);
/* dsd_pmu_switch(), from anywhere but an NMI. */
void dsd_task_note(struct task_struct *task);
/* The filter functions need dsd_lock. */
struct dsd_filter *dsd_filter_new(bool inherit);
void dsd_filter_free(struct dsd_filter *filter);
/* 1 if the process is new to the filter, else 0 or -ESRCH. */
int dsd_filter_add(struct dsd_filter *filter, pid_t pid);
/* The first followed process above @pid, or 0. */
pid_t dsd_filter_next(const struct dsd_filter *filter, pid_t pid);
int dsd_task_init(void);
void dsd_task_cleanup(void);

/* session.c. All but the first and the last two need dsd_lock. */
extern struct list_head dsd_sessions;
/* Publishes the link's ring and wakes its reader. On the link's CPU; safe in an NMI. */
void dsd_link_commit(struct dsd_link *link);
void dsd_session_init(struct dsd_session *session);
void dsd_session_cleanup(struct dsd_session *session);
/* Takes a checked @config, and fills in its refusal. */
int dsd_session_configure(struct dsd_session *session, struct dsd_session_config *config,
			  const struct cpumask *cpus);
int dsd_session_start(struct dsd_session *session, struct dsd_refusal *refusal);
void dsd_session_flush(struct dsd_session *session);
void dsd_session_stop(struct dsd_session *session);
/* dsd_probe() on the CPU numbered @info->cpu, which may be offline. */
void dsd_sessions_probe(struct dsd_cpu_info *info);
void dsd_sessions_probe_first(struct dsd_cpu_info *info);
/* Follow CPU hotplug, system sleep and reboot. */
int dsd_sessions_init(void);
void dsd_sessions_cleanup(void);

/* device.c */
int dsd_device_init(void);
void dsd_device_cleanup(void);

/* dump.c */

/* Has the state written to the kernel log soon. Safe in an NMI. */
void dsd_dump_soon(void);
/* Waits for that, so that a session cannot vanish before it. Takes dsd_lock. */
void dsd_dump_wait(void);
void dsd_dump_init(void);
void dsd_dump_cleanup(void);

#endif
