/* SPDX-License-Identifier: MIT */
/*
 * The kernel detaches a CPU's events for good when it goes offline, a suspend included, and tells
 * nobody. The list in sysfs shows a CPU that is still offline. If one went and came back between
 * two polls, the clock of the tracker's event on it has stopped. Reading that interrupts the CPU,
 * so it is done only if the CPU's folder `topology` has been made anew, as it is at each return.
 */
#include "target/hotplug.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "source/perf/perf.h"

#define PROBE_INTERVAL NS_PER_S

static int read_online(struct cpuset *ret)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	int r = file_read(AT_FDCWD, "/sys/devices/system/cpu/online", 64 * KIB, &text);

	if (r < 0)
		return r;
	text.len -= text.len && text.data[text.len - 1] == '\n';
	return cpuset_parse(buf_string(&text), ret, NULL);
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
	bool returned = false;

	if (read_online(&online) < 0)
		return false;
	if (now - hotplug->probed >= PROBE_INTERVAL || !cpuset_equal(&online, &hotplug->online)) {
		const struct cpuset suspects = hotplug_suspects(hotplug, &tracker->cpus);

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
