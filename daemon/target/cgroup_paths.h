/* SPDX-License-Identifier: MIT */
/* Finds the paths of cgroups: by the kernel's id, and of a thread. */
#pragma once

#include <dirent.h>

#include "base/buf.h"
#include "base/table.h"
#include "core/loop.h"

/* Zeroed is empty. What has not been used since @newer was last full is forgotten. */
struct cgroup_paths {
	struct table newer, older; /* by id */
	size_t bytes; /* in @newer */
	uint64_t walked, next_walk; /* when the last walk of all cgroups began, and the next may */
	struct cgroup_walk {
		struct job job;
		struct buf queue; /* of folders */
		size_t at, root_len;
		DIR *dir; /* the folder at @at */
		uint64_t took; /* CPU time */
	} walk;
	struct buf text;

	/* What perf's ids were worth at the last probe. */
	enum perf_ids {
		IDS_WRONG,
		IDS_ONLY_ROOT, /* right, since there was no other cgroup */
		IDS_RIGHT, /* for good */
	} ids;
	uint64_t next_probe;
	const char *root;
};

void cgroup_paths_done(struct cgroup_paths *paths);
void cgroup_paths_add(struct cgroup_paths *paths, uint64_t id, const char *path);
/* Adds all cgroups below the folder @root. No walk may be under way. */
void cgroup_paths_walk(struct cgroup_paths *paths, const char *root);

/* These return "" if they cannot tell. The result is valid until the next call with @paths. */
const char *cgroup_paths_get(struct cgroup_paths *paths, uint64_t id);
/* Also looks for cgroup @id, which existed at @time: first at thread @tid, if that is not 0. */
const char *cgroup_paths_find(struct cgroup_paths *paths, uint64_t id, uint64_t time, uint32_t tid);
/* Where the thread is now. */
const char *cgroup_paths_read(struct cgroup_paths *paths, uint32_t tid);

/* Whether the ids that perf puts into samples are those of cgroup2, at present. */
bool cgroup_paths_trust_perf(struct cgroup_paths *paths);
