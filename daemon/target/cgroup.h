/* SPDX-License-Identifier: MIT */
/* Cgroups by name. A name is resolved beneath the cgroup2 root and nowhere else. */
#pragma once

#include "base/error.h"

/* Where cgroup2 is mounted, or NULL. */
const char *cgroup_root(void);
/* Returns a descriptor of the cgroup's folder. */
int cgroup_open(const char *name, struct error *err);
/* Whether there is no cgroup of that name, as opposed to one that cannot be opened. */
bool cgroup_is_missing(const char *name);
bool cgroup_is_removed(int fd);
/* Also true if neither is a descriptor. */
bool cgroup_equal(int a, int b);
