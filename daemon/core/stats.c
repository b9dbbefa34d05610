/* SPDX-License-Identifier: MIT */
#include "core/stats.h"

struct stats stats;

const char *const cause_names[CAUSE_COUNT] = {
	"start", "set", "rollback", "resume", "max-rate", "hotplug", "reload", "quota", "batching",
};

const char *const unsampled_names[UNSAMPLED_COUNT] = {
	"gap", "paused", "throttled", "multiplexed", "error", "yielded", "waiting",
};
