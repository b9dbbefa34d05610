/* SPDX-License-Identifier: MIT */
/* The labels `unit` and `container` of a cgroup. Metrics are public, so only root's names count. */
#pragma once

#include "base/buf.h"

#define USER_SLICE "user.slice"

struct unit_labels {
	struct buf unit, container; /* printable; empty if there is none */
	struct buf cgroup; /* the path as far as it gave them */
};

/* Whether @path is a user's session, service or container. They all have one label. */
static inline bool cgroup_is_users(const char *path)
{
	const char *rest = startswith(path, "/" USER_SLICE);

	return rest && (!*rest || *rest == '/');
}

/* @root is where the cgroups are mounted, or NULL if @path is not of this machine. */
void unit_labels_find(struct unit_labels *ret, const char *root, const char *path);
void unit_labels_done(struct unit_labels *labels);
