/* SPDX-License-Identifier: MIT */
/* What the path of a cgroup says: the systemd unit and the container that it lies in. */
#pragma once

#include <linux/limits.h>

#include "base/text.h"

/* Each is empty if the path names none. */
struct cgroup_parts {
	char unit[NAME_MAX + 1], container[NAME_MAX + 1];
};

void cgroup_parts_find(const char *path, struct cgroup_parts *ret);

/* The values of the fields `cgroup`, `unit` and `container`, shared by a cgroup's threads. */
struct cgroup_names {
	uint64_t has; /* the fields that are not NULL */
	struct text *path, *unit, *container;
	size_t refs;
	uint64_t id; /* that a sample last gave for it, or 0; only the daemon sets it */
};

/* A reference, or NULL without memory. @pool has all that are held; @texts, their texts. */
struct cgroup_names *cgroup_pool_get(struct table *pool, struct text_pool *texts, const char *path);
/* Drops a reference. @names may be NULL. */
void cgroup_pool_put(struct table *pool, struct cgroup_names *names);
