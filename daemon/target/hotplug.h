/* SPDX-License-Identifier: MIT */
#pragma once

#include "target/target.h"

/* Call it before the target's tracker is opened. */
void hotplug_begin(struct target *target, const struct cpuset *online);
/* Brings target->hotplug up to date. Returns whether a CPU is online that the tracker lacks. */
bool hotplug_poll(struct target *target, const struct cpuset *present);
/* Whether a stamp may have changed since the last call with @seen that gave true. */
bool hotplug_may_have_happened(struct hotplug_hints *seen);
/* It changes whenever @cpu comes back, and is 0 while that is offline. */
uint64_t hotplug_stamp(unsigned int cpu);
