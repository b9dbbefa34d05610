/* SPDX-License-Identifier: MIT */
#pragma once

#include "target/target.h"

/* Call it before the target's tracker is opened. */
void hotplug_begin(struct target *target, const struct cpuset *online);
/* Brings target->hotplug up to date. Returns whether a CPU is online that the tracker lacks. */
bool hotplug_poll(struct target *target, const struct cpuset *present);
