/* SPDX-License-Identifier: MIT */
#pragma once

#include "target/target.h"

/* Brings target->hotplug up to date. Returns whether a CPU is online that the tracker lacks. */
bool hotplug_poll(struct target *target, const struct cpuset *present);
