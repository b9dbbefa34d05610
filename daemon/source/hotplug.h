/* SPDX-License-Identifier: MIT */
#pragma once

#include "source/scope.h"

/* Brings scope->hotplug up to date, and the scope's tracker with it. */
void hotplug_poll(struct scope *scope);
