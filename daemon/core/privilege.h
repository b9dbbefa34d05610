/* SPDX-License-Identifier: MIT */
/* The daemon's Linux capabilities. */
#pragma once

#include <linux/capability.h>

#include "base/error.h"

/* Gives up, for good, every capability that the daemon has no use for. */
int privilege_drop(bool needs_admin, struct error *err);
bool privilege_has(int capability);
/* The names of those that it has kept, then NULL. */
extern const char *privilege_names[];
