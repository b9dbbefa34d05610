// SPDX-License-Identifier: MIT
/*
 * Overcommits the two counters of the test PMU and prints what the kernel says, as JSON lines.
 *
 *	pmu_probe TYPE multiplex|pinned|oversize task|cpu
 */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define GROUPS 3
#define RUN_NS 100000000

struct target {
	uint32_t type;
	pid_t pid;
	int cpu;
};

struct reading {
	uint64_t members, enabled, running, counts[2];
};

static int event_open(const struct target *target, uint64_t event, int leader, bool pinned)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = target->type,
		.config = event,
		.pinned = pinned,
		.disabled = leader < 0,
		.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED |
			       PERF_FORMAT_TOTAL_TIME_RUNNING,
	};

	return (int)syscall(SYS_perf_event_open, &attr, target->pid, target->cpu, leader, 0);
}

static void group_control(int leader, unsigned long request)
{
	if (ioctl(leader, request, 0))
		err(1, "cannot enable or disable a group");
}

/* Starts a group that takes both counters, and returns its leader. */
static int group_start(const struct target *target, bool pinned)
{
	int leader = event_open(target, 1, -1, pinned);

	if (leader < 0 || event_open(target, 2, leader, false) < 0)
		err(1, "cannot open a group");
	group_control(leader, PERF_EVENT_IOC_ENABLE);
	return leader;
}

/* Returns false for a group in the error state, which reads as the end of a file. */
static bool group_read(int leader, struct reading *ret)
{
	ssize_t n = read(leader, ret, sizeof(*ret));

	if (n != 0 && n != sizeof(*ret))
		err(1, "cannot read a group");
	return n != 0;
}

/* Spins until the group has been on the counters for a while, or has failed. */
static void group_run(int leader)
{
	struct reading reading;

	while (group_read(leader, &reading) && reading.running < RUN_NS)
		;
}

static void group_print(int leader)
{
	struct reading reading;

	if (group_read(leader, &reading))
		printf("{\"enabled\":%" PRIu64 ",\"running\":%" PRIu64 ",\"counts\":[%" PRIu64
		       ",%" PRIu64 "]}\n",
		       reading.enabled, reading.running, reading.counts[0], reading.counts[1]);
	else
		puts("\"error\"");
}

static void probe_multiplex(const struct target *target)
{
	int leaders[GROUPS];

	for (int i = 0; i < GROUPS; i++)
		leaders[i] = group_start(target, false);
	for (int i = 0; i < GROUPS; i++)
		group_run(leaders[i]);
	for (int i = 0; i < GROUPS; i++)
		group_print(leaders[i]);
}

/* Prints the second of two pinned groups: beside the first, without it, and enabled anew. */
static void probe_pinned(const struct target *target)
{
	int first = group_start(target, true);
	int second = group_start(target, true);

	group_run(first);
	group_print(second);
	group_control(first, PERF_EVENT_IOC_DISABLE);
	group_print(second);
	group_control(second, PERF_EVENT_IOC_ENABLE);
	group_run(second);
	group_print(second);
}

/* Prints the errno of a third member. */
static void probe_oversize(const struct target *target)
{
	printf("%d\n", event_open(target, 1, group_start(target, false), false) < 0 ? errno : 0);
}

int main(int argc, char **argv)
{
	struct target target = { .cpu = -1 };

	if (argc != 4)
		errx(2, "usage: pmu_probe TYPE multiplex|pinned|oversize task|cpu");
	target.type = strtoul(argv[1], NULL, 10);
	if (!strcmp(argv[3], "cpu")) {
		target.pid = -1;
		target.cpu = sched_getcpu();
	}

	if (!strcmp(argv[2], "multiplex"))
		probe_multiplex(&target);
	else if (!strcmp(argv[2], "pinned"))
		probe_pinned(&target);
	else if (!strcmp(argv[2], "oversize"))
		probe_oversize(&target);
	else
		errx(2, "no probe %s", argv[2]);
	return 0;
}
