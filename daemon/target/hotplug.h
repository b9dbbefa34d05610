/* SPDX-License-Identifier: MIT */
#pragma once

#include "target/target.h"

/* Brings scope->hotplug up to date, and the scope's tracker with it. */
void hotplug_poll(struct scope *scope);
