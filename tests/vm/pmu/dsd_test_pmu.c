// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A PMU with too few counters, so that tests can watch the real perf core multiplex groups and
 * fail pinned ones. Event N counts once in every N nanoseconds that it spends on a counter.
 *
 * The core calls the counter operations on the event's CPU with interrupts off, and the sampling
 * timer is pinned there and runs in the hard interrupt. So they exclude each other without a lock.
 */
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <asm/irq_regs.h>

#define EVENT_MAX 0xff

/* Nothing throttles us, and an emulated CPU would drown in faster interrupts. */
#define INTERVAL_MIN_NS (100 * NSEC_PER_USEC)
#define INTERVAL_MAX_NS (3600ULL * NSEC_PER_SEC)

static unsigned int counters = 2;
module_param(counters, uint, 0444);
MODULE_PARM_DESC(counters, "Counters on each CPU");

static DEFINE_PER_CPU(unsigned int, counters_used);

/* Not 0 while the clock stands, so that a stall of the host cannot part the counts of a group. */
static DEFINE_PER_CPU(u64, frozen_ns);

static void test_pmu_disable(struct pmu *pmu)
{
	__this_cpu_write(frozen_ns, ktime_get_mono_fast_ns());
}

static void test_pmu_enable(struct pmu *pmu)
{
	__this_cpu_write(frozen_ns, 0);
}

/* The period that the event really gets, in its own unit. */
static u64 test_event_period(const struct perf_event *event)
{
	return clamp_t(u64, event->hw.sample_period, INTERVAL_MIN_NS / event->attr.config,
		       INTERVAL_MAX_NS / event->attr.config);
}

static u64 test_event_interval_ns(const struct perf_event *event)
{
	return test_event_period(event) * event->attr.config;
}

static u64 test_event_now(const struct perf_event *event)
{
	return (__this_cpu_read(frozen_ns) ?: ktime_get_mono_fast_ns()) / event->attr.config;
}

static void test_event_read(struct perf_event *event)
{
	u64 now = test_event_now(event);

	if (!(event->hw.state & PERF_HES_STOPPED))
		local64_add(now - local64_xchg(&event->hw.prev_count, now), &event->count);
}

static bool test_event_excludes(const struct perf_event *event, struct pt_regs *regs)
{
	if (event->attr.exclude_idle && is_idle_task(current))
		return true;
	return user_mode(regs) ? event->attr.exclude_user : event->attr.exclude_kernel;
}

static enum hrtimer_restart test_event_overflow(struct hrtimer *timer)
{
	struct perf_event *event = container_of(timer, struct perf_event, hw.hrtimer);
	struct pt_regs *regs = get_irq_regs();
	struct perf_sample_data data;

	test_pmu_disable(event->pmu);
	test_event_read(event);
	if (regs && !test_event_excludes(event, regs)) {
		perf_sample_data_init(&data, 0, test_event_period(event));
		/* perf_event_overflow(), which would also throttle, is not exported. */
		READ_ONCE(event->overflow_handler)(event, &data, regs);
	}
	test_pmu_enable(event->pmu);
	hrtimer_forward_now(timer, ns_to_ktime(test_event_interval_ns(event)));
	return HRTIMER_RESTART;
}

static void test_event_start(struct perf_event *event, int flags)
{
	s64 left_ns = local64_read(&event->hw.period_left);

	event->hw.state = 0;
	local64_set(&event->hw.prev_count, test_event_now(event));
	if (is_sampling_event(event))
		hrtimer_start(&event->hw.hrtimer,
			      ns_to_ktime(left_ns ?: test_event_interval_ns(event)),
			      HRTIMER_MODE_REL_PINNED_HARD);
}

static void test_event_stop(struct perf_event *event, int flags)
{
	if (event->hw.state & PERF_HES_STOPPED)
		return;

	/* Keep the rest of the period, or one that is longer than a time slice would never end. */
	if (is_sampling_event(event)) {
		s64 left_ns = ktime_to_ns(hrtimer_get_remaining(&event->hw.hrtimer));

		local64_set(&event->hw.period_left, max_t(s64, left_ns, 1));
		hrtimer_cancel(&event->hw.hrtimer);
	}
	test_event_read(event);
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

static int test_event_add(struct perf_event *event, int flags)
{
	if (__this_cpu_read(counters_used) == counters)
		return -EAGAIN;

	__this_cpu_inc(counters_used);
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	if (flags & PERF_EF_START)
		test_event_start(event, PERF_EF_RELOAD);
	perf_event_update_userpage(event);
	return 0;
}

static void test_event_del(struct perf_event *event, int flags)
{
	test_event_stop(event, PERF_EF_UPDATE);
	__this_cpu_dec(counters_used);
	perf_event_update_userpage(event);
}

/* The counters that the group of @event needs once @event has joined it. */
static unsigned int test_event_group_size(struct perf_event *event)
{
	struct perf_event *leader = event->group_leader, *sibling;
	unsigned int size = 1;

	if (leader == event)
		return size;
	size += leader->pmu == event->pmu;
	for_each_sibling_event(sibling, leader) size += sibling->pmu == event->pmu;
	return size;
}

static int test_event_init(struct perf_event *event)
{
	struct perf_event_attr *attr = &event->attr;

	if (attr->type != event->pmu->type)
		return -ENOENT;
	if (attr->precise_ip || has_branch_stack(event))
		return -EOPNOTSUPP;
	if (!attr->config || attr->config > EVENT_MAX || test_event_group_size(event) > counters)
		return -EINVAL;

	hrtimer_init(&event->hw.hrtimer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
	event->hw.hrtimer.function = test_event_overflow;

	/* The rate is known, so a frequency is a fixed period. */
	if (attr->freq && attr->sample_freq) {
		attr->sample_period =
			max_t(u64, NSEC_PER_SEC / attr->sample_freq / attr->config, 1);
		attr->freq = 0;
		event->hw.sample_period = attr->sample_period;
	}
	/* We keep nanoseconds there, and 0 for a whole period. */
	local64_set(&event->hw.period_left, 0);
	return 0;
}

PMU_FORMAT_ATTR(event, "config:0-7");
PMU_EVENT_ATTR_STRING(ticks, event_attr_ticks, "event=0x01");
PMU_EVENT_ATTR_STRING(halves, event_attr_halves, "event=0x02");
PMU_EVENT_ATTR_STRING(quarters, event_attr_quarters, "event=0x04");

static struct attribute *format_attrs[] = { &format_attr_event.attr, NULL };
static struct attribute *event_attrs[] = {
	&event_attr_ticks.attr.attr,
	&event_attr_halves.attr.attr,
	&event_attr_quarters.attr.attr,
	NULL,
};

static const struct attribute_group format_group = { .name = "format", .attrs = format_attrs };
static const struct attribute_group event_group = { .name = "events", .attrs = event_attrs };
static const struct attribute_group *attr_groups[] = { &format_group, &event_group, NULL };

static struct pmu test_pmu = {
	.module = THIS_MODULE,
	.task_ctx_nr = perf_hw_context, /* 6.1 never rotates a software context */
	.attr_groups = attr_groups,
	.pmu_disable = test_pmu_disable,
	.pmu_enable = test_pmu_enable,
	.event_init = test_event_init,
	.add = test_event_add,
	.del = test_event_del,
	.start = test_event_start,
	.stop = test_event_stop,
	.read = test_event_read,
};

/* There is no exit: on 6.1 a task's context points to the PMU even after its last event closed. */
static int __init test_pmu_init(void)
{
	return perf_pmu_register(&test_pmu, "dsd_test", -1);
}
module_init(test_pmu_init);

MODULE_DESCRIPTION("A PMU with too few counters, for dsd's tests");
MODULE_LICENSE("Dual MIT/GPL");
