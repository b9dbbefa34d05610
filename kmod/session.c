// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Sessions, and where each of them should be running.
 *
 * Start, stop, CPU hotplug, sleep and reboot each change one fact under dsd_lock, and then have
 * link_settle() bring the links in line. A CPU in session_online cannot go away while dsd_lock is
 * held, since its teardown waits for that lock.
 */
#include "dsd.h"

#include <linux/cpuhotplug.h>
#include <linux/cred.h>
#include <linux/reboot.h>
#include <linux/slab.h>
#include <linux/suspend.h>
#include <linux/vmalloc.h>

/* A CPU may write one more record at the maximum, so room for one is mapped behind it. */
#define SPARE_BYTES 256

LIST_HEAD(dsd_sessions);
static struct cpumask session_online;
static enum cpuhp_state session_hotplug;
static bool session_asleep, session_rebooting;

/* The question whether a link may run, put to its CPU. */
struct admission {
	struct dsd_link *link;
	bool now; /* beside those who use the CPU now, rather than on an idle machine */
	struct dsd_cpu_info info;
	struct dsd_refusal refusal;
};

static u32 link_conflict(const struct dsd_link *link, const struct dsd_cpu *cpu)
{
	u32 bts = link->session->config.flags & DSD_SESSION_BTS;
	unsigned int count = 0, i;
	struct dsd_link *other;

	dsd_for_each_link(cpu, other, i) {
		if (link->ldlat && other->ldlat && link->ldlat != other->ldlat)
			return DSD_REFUSAL_LATENCY_CONFLICT;
		if (bts && other->bts && bts != (other->session->config.flags & DSD_SESSION_BTS))
			return DSD_REFUSAL_BTS_CONFLICT;
		count++;
	}
	return count == DSD_ABI_MAX_SESSIONS ? DSD_REFUSAL_TOO_MANY_SESSIONS : DSD_REFUSAL_NONE;
}

static void link_admit(void *data)
{
	const struct dsd_cpu *cpu = this_cpu_ptr(dsd_cpus);
	struct admission *ask = data;
	struct dsd_link *link = ask->link;
	int culprit = -1;
	u64 blockers;
	u32 code;

	dsd_probe(&ask->info);
	blockers = ask->info.blockers;
	if (!ask->now)
		blockers &= DSD_REFUSAL_BIT(DSD_REFUSAL_COUNTERS_HELD) - 1;

	code = dsd_probe_refusal(blockers, link->pebs, link->bts);
	code = code ?: dsd_link_plan(link, &ask->info, &culprit);
	code = code ?: ask->now ? link_conflict(link, cpu) : DSD_REFUSAL_NONE;
	code = code ?: dsd_link_allot(link, ask->now ? cpu->counters : 0, &culprit);
	ask->refusal = (struct dsd_refusal){ code, code ? ask->info.cpu : -1, culprit };
}

static void link_wake(struct irq_work *work)
{
	wake_up_interruptible_all(&container_of(work, struct dsd_link, wake)->session->readers);
}

void dsd_link_commit(struct dsd_link *link)
{
	struct dsd_session *session = link->session;
	bool news = dsd_ring_commit(&link->ring);

	if ((news && dsd_ring_unread(&link->ring) >= session->config.wakeup_bytes) ||
	    link->ring.own.state == DSD_RING_HALTED)
		irq_work_queue(&link->wake);
}

static enum dsd_ring_state link_wanted_state(const struct dsd_link *link)
{
	if (!link->session->started)
		return DSD_RING_STOPPED;
	if (link->ring.own.state == DSD_RING_HALTED)
		return DSD_RING_HALTED;
	if (session_asleep || session_rebooting)
		return DSD_RING_SUSPENDED;
	if (!cpumask_test_cpu(link->ring.own.cpu, &session_online))
		return DSD_RING_OFFLINE;
	return DSD_RING_RUNNING;
}

static void link_set_state(struct dsd_link *link, enum dsd_ring_state state, u32 reason)
{
	if (link->ring.own.state != state)
		dsd_ring_set_state(&link->ring, state, reason, ktime_get_mono_fast_ns());
}

/* On the link's CPU. A link that is running, and should be, is flushed. */
static void link_settle(void *data)
{
	struct dsd_session *session = data;
	struct dsd_cpu *cpu = this_cpu_ptr(dsd_cpus);
	struct dsd_link *link = session->links[smp_processor_id()];
	struct admission ask = { .link = link, .now = true };
	enum dsd_ring_state wanted;

	dsd_pmu_enter(cpu);
	wanted = link_wanted_state(link);
	if (link->ring.own.state == DSD_RING_RUNNING && wanted == DSD_RING_RUNNING) {
		dsd_pmu_switch(cpu, current); /* a filter may have grown */
		dsd_pmu_drain(cpu);
	} else if (wanted == DSD_RING_RUNNING) {
		link_admit(&ask);
		if (ask.refusal.code)
			link_set_state(link, DSD_RING_HALTED, ask.refusal.code);
		else
			dsd_pmu_join(cpu, link, &ask.info);
	} else {
		if (link->ring.own.state == DSD_RING_RUNNING)
			dsd_pmu_leave(cpu, link, wanted);
		link_set_state(link, link_wanted_state(link), DSD_REFUSAL_NONE);
	}
	dsd_link_commit(link);
	dsd_pmu_exit(cpu);
}

static bool session_has_cpu(int cpu, void *data)
{
	return ((struct dsd_session *)data)->links[cpu];
}

void dsd_session_flush(struct dsd_session *session)
{
	struct dsd_link *link;
	unsigned int cpu;

	lockdep_assert_held(&dsd_lock);
	on_each_cpu_cond_mask(session_has_cpu, link_settle, session, true, &session_online);
	for_each_possible_cpu(cpu) {
		link = session->links[cpu];
		if (!link || cpumask_test_cpu(cpu, &session_online))
			continue;
		link_set_state(link, link_wanted_state(link), DSD_REFUSAL_NONE);
		if (dsd_ring_commit(&link->ring))
			wake_up_interruptible_all(&session->readers);
	}
}

static int session_errno(const struct dsd_refusal *refusal)
{
	if (!refusal->code)
		return 0;
	return refusal->code < DSD_REFUSAL_COUNTERS_HELD ? -EOPNOTSUPP : -EBUSY;
}

/* Asks every online CPU, and changes no register. */
static int session_admit(struct dsd_link **links, bool now, struct dsd_refusal *refusal)
{
	struct admission ask = { .now = now };
	bool asked = false, useful = false;
	unsigned int cpu;

	for_each_cpu(cpu, &session_online) {
		ask.link = links[cpu];
		if (!ask.link)
			continue;
		smp_call_function_single(cpu, link_admit, &ask, true);
		*refusal = ask.refusal;
		if (refusal->code)
			return session_errno(refusal);
		asked = true;
		useful |= ask.link->nr_events || ask.link->bts;
	}
	if (asked && !useful) /* every event is for the other type of core */
		*refusal = (struct dsd_refusal){ DSD_REFUSAL_EVENT, -1, 0 };
	return session_errno(refusal);
}

static int session_occupy(struct dsd_session *session, struct dsd_refusal *refusal)
{
	unsigned int cpu;

	for_each_cpu(cpu, &session_online) {
		if (session->links[cpu] && !dsd_counters_occupy(cpu)) {
			*refusal = (struct dsd_refusal){ DSD_REFUSAL_COUNTERS_HELD, cpu, -1 };
			break;
		}
	}
	return session_errno(refusal);
}

int dsd_session_start(struct dsd_session *session, struct dsd_refusal *refusal)
{
	int err;

	lockdep_assert_held(&dsd_lock);
	if (session->started)
		return -EALREADY;
	if (!dsd_counters_reserve()) {
		refusal->code = DSD_REFUSAL_COUNTERS_HELD;
		return session_errno(refusal);
	}
	err = session_admit(session->links, true, refusal) ?: session_occupy(session, refusal);
	if (err) {
		dsd_counters_release();
		return err;
	}
	session->started = true;
	dsd_session_flush(session);
	return 0;
}

void dsd_session_stop(struct dsd_session *session)
{
	bool was_started = session->started;

	session->started = false;
	dsd_session_flush(session);
	if (was_started)
		dsd_counters_release();
}

static void session_free_links(const struct dsd_session *session, struct dsd_link **links)
{
	unsigned int cpu;

	for (cpu = 0; cpu < nr_cpu_ids; cpu++) {
		if (!links[cpu])
			continue;
		/* No CPU knows the link now, so nothing can queue its wake-up again. */
		irq_work_sync(&links[cpu]->wake);
		dsd_ring_free(&links[cpu]->ring);
		if (session->contiguous)
			free_pages((unsigned long)links[cpu]->pebs,
				   get_order(session->config.pebs_bytes));
		else
			vfree(links[cpu]->pebs);
		vfree(links[cpu]->bts);
		kfree(links[cpu]);
	}
	kfree(links);
}

/* vmalloc's pages are what the Debug Store needs: present, dirty, and the same under every CR3. */
static void *session_new_pebs_buffer(const struct dsd_session *session, int node)
{
	struct page *pages;

	if (!session->contiguous)
		return vzalloc_node(session->config.pebs_bytes + SPARE_BYTES, node);
	pages = alloc_pages_node(node, GFP_KERNEL | __GFP_ZERO | __GFP_NOWARN | __GFP_RETRY_MAYFAIL,
				 get_order(session->config.pebs_bytes));
	return pages ? page_address(pages) : NULL;
}

static int session_add_link(struct dsd_session *session, struct dsd_link **links, unsigned int cpu)
{
	const struct dsd_session_config *config = &session->config;
	int node = cpu_to_node(cpu);
	struct dsd_link *link = kzalloc_node(sizeof(*link), GFP_KERNEL, node);

	if (!link)
		return -ENOMEM;
	links[cpu] = link;
	link->session = session;
	init_irq_work(&link->wake, link_wake);
	if (config->nr_events) {
		link->pebs = session_new_pebs_buffer(session, node);
		if (!link->pebs)
			return -ENOMEM;
	}
	if (config->flags & DSD_SESSION_BTS) {
		link->bts = vzalloc_node(config->bts_bytes + SPARE_BYTES, node);
		if (!link->bts)
			return -ENOMEM;
	}
	return dsd_ring_init(&link->ring, cpu, config->ring_bytes);
}

/* vmalloc would sooner wake the OOM killer than fail. */
static bool session_is_affordable(const struct dsd_session_config *config, unsigned int cpus)
{
	u64 bytes = (u64)cpus * (config->ring_bytes + config->pebs_bytes + config->bts_bytes);

	return bytes / PAGE_SIZE <= si_mem_available() / 2;
}

int dsd_session_configure(struct dsd_session *session, struct dsd_session_config *config,
			  const struct cpumask *cpus)
{
	struct dsd_cpu_info first;
	struct dsd_link **links;
	unsigned int cpu;
	int err;

	lockdep_assert_held(&dsd_lock);
	if (session->links)
		return -EALREADY;
	/* All cores of a machine have architectural PEBS, or none. */
	dsd_sessions_probe_first(&first);
	session->contiguous = first.pebs_format == PEBS_ARCHITECTURAL;
	if (session->contiguous)
		config->pebs_bytes = roundup_pow_of_two(config->pebs_bytes);
	if (!session_is_affordable(config, cpumask_weight(cpus)))
		return -ENOMEM;
	links = kcalloc(nr_cpu_ids, sizeof(*links), GFP_KERNEL);
	if (!links)
		return -ENOMEM;

	session->config = *config;
	for_each_cpu(cpu, cpus) {
		err = session_add_link(session, links, cpu);
		if (err)
			goto free_links;
	}
	err = session_admit(links, false, &config->refusal);
	if (err)
		goto free_links;
	if (config->flags & DSD_SESSION_FILTER) {
		session->filter = dsd_filter_new(config->flags & DSD_SESSION_INHERIT);
		err = -ENOMEM;
		if (!session->filter)
			goto free_links;
	}

	list_add_tail(&session->node, &dsd_sessions);
	/* Pairs with mmap and poll, which take no lock. */
	smp_store_release(&session->links, links);
	return 0;

free_links:
	session_free_links(session, links);
	return err;
}

void dsd_session_init(struct dsd_session *session)
{
	static u64 last_id;

	lockdep_assert_held(&dsd_lock);
	init_waitqueue_head(&session->readers);
	session->id = ++last_id;
	session->uid = current_euid();
	session->pid = current->tgid;
	get_task_comm(session->comm, current);
}

void dsd_session_cleanup(struct dsd_session *session)
{
	if (!session->links)
		return;
	dsd_session_stop(session);
	list_del(&session->node);
	dsd_filter_free(session->filter);
	dsd_filter_free(session->ignored);
	session_free_links(session, session->links);
}

static void sessions_probe_here(void *info)
{
	dsd_probe(info);
}

void dsd_sessions_probe(struct dsd_cpu_info *info)
{
	lockdep_assert_held(&dsd_lock);
	if (cpumask_test_cpu(info->cpu, &session_online))
		smp_call_function_single(info->cpu, sessions_probe_here, info, true);
	else
		*info = (struct dsd_cpu_info){
			.cpu = info->cpu,
			.pebs_refusal = DSD_REFUSAL_OFFLINE,
			.bts_refusal = DSD_REFUSAL_OFFLINE,
			.blockers = DSD_REFUSAL_BIT(DSD_REFUSAL_OFFLINE),
		};
}

void dsd_sessions_probe_first(struct dsd_cpu_info *info)
{
	info->cpu = cpumask_first(&session_online);
	dsd_sessions_probe(info);
}

/* Runs on @cpu. */
static int sessions_set_online(unsigned int cpu, bool online)
{
	struct dsd_session *session;

	mutex_lock(&dsd_lock);
	if (online)
		cpumask_set_cpu(cpu, &session_online);
	else
		cpumask_clear_cpu(cpu, &session_online);
	list_for_each_entry(session, &dsd_sessions, node) {
		if (!session->links[cpu])
			continue;
		if (online && session->started && !dsd_counters_occupy(cpu))
			link_set_state(session->links[cpu], DSD_RING_HALTED,
				       DSD_REFUSAL_COUNTERS_HELD);
		smp_call_function_single(cpu, link_settle, session, true);
	}
	if (!online)
		dsd_counters_vacate(cpu);
	mutex_unlock(&dsd_lock);
	return 0;
}

static int sessions_cpu_up(unsigned int cpu)
{
	return sessions_set_online(cpu, true);
}

static int sessions_cpu_down(unsigned int cpu)
{
	return sessions_set_online(cpu, false);
}

static int sessions_set_fact(bool *fact, bool value)
{
	struct dsd_session *session;

	mutex_lock(&dsd_lock);
	*fact = value;
	list_for_each_entry(session, &dsd_sessions, node)
		dsd_session_flush(session);
	mutex_unlock(&dsd_lock);
	return NOTIFY_OK;
}

/* The registers do not survive sleep, and perf clears DS_AREA on the way back. */
static int sessions_power(struct notifier_block *block, unsigned long action, void *data)
{
	return sessions_set_fact(&session_asleep, action == PM_SUSPEND_PREPARE ||
							  action == PM_HIBERNATION_PREPARE ||
							  action == PM_RESTORE_PREPARE);
}

/* After kexec, the hardware would write into the next kernel's memory. */
static int sessions_reboot(struct notifier_block *block, unsigned long action, void *data)
{
	return sessions_set_fact(&session_rebooting, true);
}

static struct notifier_block sessions_power_block = { .notifier_call = sessions_power };
static struct notifier_block sessions_reboot_block = { .notifier_call = sessions_reboot };

int dsd_sessions_init(void)
{
	int err = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "dsd:online", sessions_cpu_up,
				    sessions_cpu_down);

	if (err < 0)
		return err;
	session_hotplug = err;
	err = register_pm_notifier(&sessions_power_block);
	if (err)
		goto remove_hotplug;
	err = register_reboot_notifier(&sessions_reboot_block);
	if (err)
		goto remove_power;
	return 0;

remove_power:
	unregister_pm_notifier(&sessions_power_block);
remove_hotplug:
	cpuhp_remove_state_nocalls(session_hotplug);
	return err;
}

void dsd_sessions_cleanup(void)
{
	unregister_reboot_notifier(&sessions_reboot_block);
	unregister_pm_notifier(&sessions_power_block);
	cpuhp_remove_state_nocalls(session_hotplug);
}
