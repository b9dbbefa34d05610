/* SPDX-License-Identifier: MIT */
#pragma once

#include "target/target.h"

/* Brings target->hotplug up to date, and the target's tracker with it. */
void hotplug_poll(struct target *target);
