/* SPDX-License-Identifier: MIT */
/* The kernel's errno, read with the attributes and the machine beside it. */
#include <inttypes.h>

#include "pmu/planner.h"

/* Each of these writes the cause and the way out; plan_explain() puts the event before them. */
#define because(err, reason, ...) error_format(err, REASON_##reason, __VA_ARGS__)

static void explain_denied(const struct plan_event *event, const struct perf_event_attr *attr,
			   const struct machine *machine, struct error *err)
{
	const char *use = "use a daemon that root runs (systemctl start dsd)";
	int level = machine->paranoid;

	if (attr->type == PERF_TYPE_BREAKPOINT && (int64_t)attr->bp_addr < 0)
		because(err, DENIED,
			"a breakpoint in the kernel needs CAP_SYS_ADMIN, and some kernels allow "
			"none; give an address in a process");
	else if (level >= 3)
		because(err, DENIED,
			"kernel.perf_event_paranoid is %d, where Debian's kernels want "
			"CAP_SYS_ADMIN "
			"(CAP_PERFMON is not enough); %s, or set it to 2 for your own processes, "
			"or 0 for the whole system",
			level, use);
	else if (level == 2 && (!attr->exclude_kernel || event->output == OUTPUT_BTS_AUX ||
				(attr->sample_type & PERF_SAMPLE_PHYS_ADDR)))
		because(err, DENIED,
			"kernel.perf_event_paranoid is 2, where kernel code, physical addresses "
			"and "
			"intel_bts need CAP_PERFMON; add :u, or %s, or set it to 1 (0 for the "
			"whole "
			"system)",
			use);
	else if (level >= 1)
		because(err, DENIED,
			"kernel.perf_event_paranoid is %d, where whole CPUs and other users' "
			"processes need CAP_PERFMON; %s, or set it to 0. In a container, seccomp "
			"may forbid perf_event_open",
			level, use);
	else
		because(err, DENIED,
			"kernel.perf_event_paranoid (%d) allows it, so the target is another "
			"user's, "
			"or seccomp, a security module or lockdown%s forbids it; %s",
			level, attr->sample_regs_intr ? " (which refuses --regs)" : "", use);
}

static void explain_busy(const struct plan_event *event, const struct perf_event_attr *attr,
			 struct error *err)
{
	if (plan_event_is_bts(event))
		because(err, BUSY,
			"BTS serves one user at a time, and not beside last branch records (-b), "
			"Intel PT or dsd's kernel module; stop the other, then try again");
	else if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
		because(err, BUSY,
			"BTS or Intel PT holds the last branch records, or a driver holds the "
			"counters; stop it, or leave -b out");
	else
		because(err, BUSY,
			"another user holds the counters alone, such as dsd's kernel module or "
			"another profiler; stop it, then try again");
}

static void explain_invalid(const struct plan_event *event, const struct perf_event_attr *attr,
			    const struct machine *machine, struct error *err)
{
	if (attr->inherit && (attr->sample_type & PERF_SAMPLE_READ) &&
	    (machine->flags & MACHINE_NO_INHERITED_COUNTS))
		because(err, UNSUPPORTED,
			"before Linux 6.12 the kernel refuses counts (:S) on events that new "
			"threads inherit; leave :S out, sample CPUs (-a, -C) or a cgroup (-G), "
			"or use a newer kernel");
	else if (attr->freq && attr->sample_freq > machine->max_sample_rate)
		because(err, INVALID,
			"kernel.perf_event_max_sample_rate is now %" PRIu64 "; give a lower -F",
			machine->max_sample_rate);
	else if (attr->type == PERF_TYPE_BREAKPOINT)
		because(err, INVALID,
			"the kernel allows no breakpoint at this address%s; choose another",
			attr->exclude_kernel ? " for user code" : "");
	else if (startswith(event->pmu, "ibs_"))
		because(err, UNSUPPORTED,
			"IBS refused it: it takes no u or k, no unknown config bits, and on older "
			"kernels no single process; try -a, without modifiers");
	else if (attr->sample_regs_intr >> 32)
		because(err, UNSUPPORTED,
			"this PMU gives no XMM registers; leave them out of --regs");
	else if (attr->precise_ip)
		because(err, UNSUPPORTED,
			"this CPU cannot sample it at precision %u, or its group needs more "
			"counters than there are; try fewer p, or a smaller group",
			(unsigned int)attr->precise_ip);
	else if (event->hardware)
		because(err, UNSUPPORTED,
			"its PMU refuses the code, the modifiers or sampling, or its group needs "
			"more counters than there are%s; check the event, or make the group "
			"smaller",
			machine->watchdog ? " (the NMI watchdog holds one)" : "");
	else
		because(err, INVALID,
			"the kernel refuses this combination of options%s; try it with fewer",
			attr->freq ? ", or has lowered kernel.perf_event_max_sample_rate" : "");
}

static void explain_unsupported(const struct plan_event *event, const struct perf_event_attr *attr,
				const struct machine *machine, struct error *err)
{
	if (plan_event_is_bts(event))
		because(err, UNSUPPORTED, "the kernel has BTS turned off on this CPU; try -b");
	else if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
		because(err, UNSUPPORTED, "it cannot have last branch records; leave -b out");
	else if (attr->precise_ip)
		because(err, UNSUPPORTED, "precision %u is more than this PMU gives; try fewer p",
			(unsigned int)attr->precise_ip);
	else
		because(err, UNSUPPORTED,
			"its PMU can count but not sample; put it in a group, as in "
			"{cpu-clock,EVENT}:S");
}

/* The causes that depend on nothing but the number. */
static const struct {
	int code;
	enum reason reason;
	const char *text;
} plain[] = {
	{ ESRCH, REASON_NOT_FOUND, "the process has exited" },
	{ EBADF, REASON_NOT_FOUND, "the cgroup is gone, or is not on cgroup2; check its path" },
	{ EMFILE, REASON_FAILED,
	  "too many open files: it takes one for each event, CPU and thread; sample fewer, or "
	  "raise the daemon's limit (LimitNOFILE=, ulimit -n)" },
	{ ENFILE, REASON_FAILED, "too many open files in the system; raise fs.file-max" },
	{ ENOMEM, REASON_FAILED, "the kernel is out of memory; free some, or sample less" },
	{ ENOSYS, REASON_UNSUPPORTED,
	  "the kernel lacks perf events, or a sandbox hides them; use a kernel with "
	  "CONFIG_PERF_EVENTS, and allow perf_event_open" },
	{ E2BIG, REASON_UNSUPPORTED,
	  "the group is too large to read, or the kernel too old; make the group smaller, and use "
	  "Linux 5.14 or later" },
	{ EOVERFLOW, REASON_UNSUPPORTED,
	  "stacks are deeper than kernel.perf_event_max_stack; raise it, or leave -g out" },
	{ ENODATA, REASON_UNSUPPORTED,
	  "this CPU wants a companion event; write {mem-loads-aux,mem-loads}" },
	{ EINTR, REASON_FAILED, "the call was interrupted; try again" },
	{ EAGAIN, REASON_BUSY, "its PMU has no room now; stop another session, then try again" },
	{ ENOSPC, REASON_BUSY, "no counter is free; stop another session, or give fewer events" },
	{ 0, REASON_FAILED, "the kernel gave no reason that dsd knows; see dmesg" },
};

int plan_explain(const struct plan_event *event, const struct perf_event_attr *attr,
		 unsigned int cpu, int code, const struct machine *machine, struct error *err)
{
	struct plan_context context = { .per_task = attr->inherit };
	bool offer = false;

	if (!err)
		return code;
	if (code == -EACCES || code == -EPERM) {
		explain_denied(event, attr, machine, err);
	} else if (code == -EBUSY) {
		explain_busy(event, attr, err);
	} else if (code == -ENOSPC && attr->type == PERF_TYPE_BREAKPOINT) {
		because(err, BUSY,
			"all 4 breakpoint registers are taken, by sessions or a debugger; stop "
			"one, "
			"or give fewer breakpoints");
	} else if (code == -EINVAL) {
		explain_invalid(event, attr, machine, err);
	} else if (code == -EOPNOTSUPP) {
		explain_unsupported(event, attr, machine, err);
	} else if (code == -ENODEV && (!event->hardware || !cpuset_has(&machine->online, cpu))) {
		because(err, NOT_FOUND, "the CPU is offline; bring it online, or choose others");
	} else if (code == -ENOENT && !event->hardware) {
		because(err, NOT_FOUND,
			"the kernel lacks this event, or the cgroup is gone or has no perf_event "
			"controller, which it gets once any controller is enabled in "
			"/sys/fs/cgroup/cgroup.subtree_control");
	} else if (code == -ENOENT || code == -ENODEV || code == -ENXIO) {
		because(err, UNSUPPORTED, "%s",
			machine_next_core(machine, NULL) ? "this CPU does not have the event"
							 : machine_why_no_pmu(machine));
		offer = true;
	} else {
		size_t i = 0;

		while (plain[i].code && plain[i].code != -code)
			i++;
		error_format(err, plain[i].reason, "%s", plain[i].text);
	}
	error_format(err, err->reason, "cannot open %s on CPU %u (%s): %s", event->name, cpu,
		     strerror(-code), err->message);
	if (offer)
		plan_offer_events(machine, &context, event->name, err);
	return code;
}
