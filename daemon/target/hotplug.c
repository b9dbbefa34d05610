/* SPDX-License-Identifier: MIT */
/*
 * The kernel detaches a CPU's events for good when it goes offline, a suspend included, and tells
 * nobody. The list in sysfs shows a CPU that stays away. One that came back between two looks shows
 * in the tracker's event there, whose clock has stopped; asking interrupts the CPU, so that is
 * rarer.
 */
#include "target/hotplug.h"

#include <fcntl.h>

#include "base/file.h"
#include "core/log.h"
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

void hotplug_poll(struct target *target)
{
	static struct log_limit limit;
	struct hotplug *hotplug = &target->hotplug;
	struct cpuset online, cut = { 0 };
	uint64_t now = now_ns();
	bool returned = false;
	struct error err;

	if (read_online(&online) < 0)
		return;
	if (now - hotplug->probed >= PROBE_INTERVAL || !cpuset_equal(&online, &hotplug->online)) {
		hotplug->probed = now;
		hotplug->down_since = perf_find_cut_off(target->tracker, &cut);
	}

	hotplug->down = cut;
	cpuset_for_each(cpu, &target->poller->machine->present)
		if (!cpuset_has(&online, cpu))
			cpuset_add(&hotplug->down, cpu);
	cpuset_for_each(cpu, &online)
		returned |= cpuset_has(&cut, cpu) || !cpuset_has(&target->tracker->cpus, cpu);
	hotplug->online = online;
	if (!returned)
		return;

	if (poller_survey(target->poller, &err) < 0 ||
	    target_track(target, target->tracker->allowance, &err) < 0) {
		if (log_limit_allows(&limit, 1, 60 * NS_PER_S))
			log_line(LOG_WARNING, "cannot use a CPU that came online: %s", err.message);
		return;
	}
	list_for_each(struct sampler, sampler, &target->samplers, in_target)
		sampler->shareable = false;
	target->tracking.stale = target->tracking.lossy = true;
	hotplug->epoch++;
}
