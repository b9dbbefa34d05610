/* SPDX-License-Identifier: MIT */
#pragma once

#include "pmu/machine.h"

/* Reads NAME.machine, changed by the lines in @changes (see README.md). Aborts on a mistake. */
struct machine *tree_machine(const char *name, const char *changes);
