/* SPDX-License-Identifier: MIT */
/*
 * The kernel detaches a CPU's events for good when it goes offline, a suspend included, and tells
 * nobody. The list in sysfs shows a CPU that is still offline. If one went and came back between
 * two polls, the clock of the tracker's event on it has stopped. Reading that interrupts the CPU,
 * so it is done only if the CPU's folder `topology` has been made anew, as it is at each return.
 * Those folders are looked at after a uevent, which each return sends, and after a suspend.
 */
#include "target/hotplug.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "source/perf/perf.h"

#define PROBE_INTERVAL NS_PER_S
#define QUIET_INTERVAL (30 * NS_PER_S) /* if nothing has hinted at a change */

/* The file stays open, since it is read ten times a second. */
static int read_online(struct hotplug *hotplug, struct cpuset *ret)
{
	char text[8 * CPUSET_MAX];
	ssize_t len;

	if (hotplug->online_fd < 0)
		hotplug->online_fd = open("/sys/devices/system/cpu/online", O_RDONLY | O_CLOEXEC);
	len = pread(hotplug->online_fd, text, sizeof(text), 0);
	if (len <= 0)
		return -EIO;
	text[len - 1] = '\0';
	return cpuset_parse(text, ret, NULL);
}

bool hotplug_may_have_happened(struct hotplug_hints *seen)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	const int r = file_read(AT_FDCWD, "/sys/kernel/uevent_seqnum", 32, &text);
	const uint64_t uevents = r < 0 ? 0 : strtoull(buf_string(&text), NULL, 10), now = now_ns();
	const int64_t asleep = (int64_t)(clock_ns(CLOCK_BOOTTIME) - now);

	if (uevents && uevents == seen->uevents && now - seen->time < QUIET_INTERVAL &&
	    llabs(asleep - seen->asleep) < (int64_t)NS_PER_MS)
		return false;
	*seen = (struct hotplug_hints){ now, uevents, asleep };
	return true;
}

uint64_t hotplug_stamp(unsigned int cpu)
{
	struct stat st;
	char path[64];

	snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%u/topology", cpu);
	return stat(path, &st) == 0 ? st.st_ino : 0;
}

/* The CPUs that may have been offline since the last look, or that were found cut off before. */
static struct cpuset hotplug_suspects(struct hotplug *hotplug, const struct cpuset *cpus)
{
	struct cpuset suspects = hotplug->cut_off;

	cpuset_for_each(cpu, cpus) {
		const uint64_t folder = hotplug_stamp(cpu);

		if (folder && folder == (uintptr_t)table_get(&hotplug->folders, cpu))
			continue;
		cpuset_add(&suspects, cpu);
		if (folder)
			table_put(&hotplug->folders, cpu, (void *)(uintptr_t)folder);
	}
	return suspects;
}

void hotplug_begin(struct target *target, const struct cpuset *online)
{
	target->hotplug.online = *online;
	target->hotplug.probed = now_ns();
	hotplug_suspects(&target->hotplug, online);
}

bool hotplug_poll(struct target *target, const struct cpuset *present)
{
	struct sampler *tracker = target->tracker->sampler;
	struct hotplug *hotplug = &target->hotplug;
	struct cpuset online, cut = { 0 };
	uint64_t now = now_ns();
	bool changed, returned = false;

	if (read_online(hotplug, &online) < 0)
		return false;
	changed = !cpuset_equal(&online, &hotplug->online);
	if (now - hotplug->probed >= PROBE_INTERVAL || changed) {
		const struct cpuset suspects = hotplug_may_have_happened(&hotplug->hints) || changed
						       ? hotplug_suspects(hotplug, &tracker->cpus)
						       : hotplug->cut_off;

		hotplug->probed = now;
		hotplug->down_since = perf_find_cut_off(tracker, &suspects, &cut);
		hotplug->cut_off = cut;
	}

	hotplug->down = cut;
	cpuset_for_each(cpu, present)
		if (!cpuset_has(&online, cpu))
			cpuset_add(&hotplug->down, cpu);
	cpuset_for_each(cpu, &online)
		returned |= cpuset_has(&cut, cpu) || !cpuset_has(&tracker->cpus, cpu);
	hotplug->online = online;
	return returned;
}
