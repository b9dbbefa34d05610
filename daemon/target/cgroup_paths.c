/* SPDX-License-Identifier: MIT */
/* A cgroup's id is the inode number of its folder. It is never used again, nor is a cgroup renamed.
 */
#include "target/cgroup_paths.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <sched.h>
#include <sys/stat.h>

#include "base/file.h"
#include "pmu/probe.h"
#include "source/perf/ring.h"
#include "target/cgroup.h"

#define GENERATION_BYTES MIB
#define ENTRY_BYTES 64 /* beside the path */
#define WALK_MOST (50 * NS_PER_MS)
#define WALK_FREE (10 * NS_PER_MS) /* a walk that takes longer is followed by a rest */
#define WALK_REST 20
#define PROBE_REST (250 * NS_PER_MS)
#define DELETED " (deleted)"

DEFINE_CLEANUP(DIR, closedir)

void cgroup_paths_done(struct cgroup_paths *paths)
{
	table_done_free(&paths->newer);
	table_done_free(&paths->older);
	buf_done(&paths->text);
}

void cgroup_paths_add(struct cgroup_paths *paths, uint64_t id, const char *path)
{
	char *copy = table_get(&paths->newer, id) ? NULL : strdup(path);

	if (!copy)
		return;
	if (paths->bytes > GENERATION_BYTES) {
		table_done_free(&paths->older);
		paths->older = paths->newer;
		paths->newer = (struct table){ 0 };
		paths->bytes = 0;
	}
	paths->bytes += strlen(copy) + ENTRY_BYTES;
	if (table_put(&paths->newer, id, copy) < 0)
		free(copy);
}

const char *cgroup_paths_get(struct cgroup_paths *paths, uint64_t id)
{
	CLEANUP(freep) char *old = table_remove(&paths->older, id);

	if (old)
		cgroup_paths_add(paths, id, old);
	return table_get(&paths->newer, id) ?: "";
}

/* 0 if there is no such cgroup. */
static uint64_t id_of(const char *path)
{
	CLEANUP(freep) char *folder = strdup_printf("%s%s", cgroup_root() ?: "/nonexistent", path);
	struct stat st;

	return stat(folder, &st) == 0 ? st.st_ino : 0;
}

const char *cgroup_paths_read(struct cgroup_paths *paths, uint32_t tid)
{
	char file[48], *path;
	size_t len;

	snprintf(file, sizeof(file), "/proc/%u/task/%u/cgroup", tid, tid);
	if (file_read(AT_FDCWD, file, 64 * KIB, &paths->text) < 0 || !*buf_string(&paths->text))
		return "";
	/* No cgroup has a newline in its name. */
	path = startswith(paths->text.data, "0::") ? paths->text.data
						   : strstr(paths->text.data, "\n0::");
	path = path ? strchr(path, '/') : NULL;
	if (!path)
		return "";
	len = strcspn(path, "\n");
	path[len] = '\0';
	/* It has been cut, or lies outside the daemon's cgroup namespace. */
	if (len >= PATH_MAX - 1 || streq(path, "/..") || startswith(path, "/../"))
		return "";
	if (len > strlen(DELETED) && streq(path + len - strlen(DELETED), DELETED) && !id_of(path))
		path[len - strlen(DELETED)] = '\0';
	return path;
}

/* The next cgroup in @dir, which may be NULL. */
static const struct dirent *next_child(DIR *dir)
{
	const struct dirent *entry;

	do
		entry = dir ? readdir(dir) : NULL;
	while (entry && (entry->d_type != DT_DIR || streq(entry->d_name, ".") ||
			 streq(entry->d_name, "..")));
	return entry;
}

static void cgroup_paths_walk(struct cgroup_paths *paths, const char *root)
{
	CLEANUP(buf_done) struct buf queue = { 0 };
	const uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	uint64_t took = 0;

	paths->walked = now_ns();
	cgroup_paths_add(paths, id_of("/"), "/");
	buf_add(&queue, root, strlen(root) + 1);
	for (size_t at = 0; at < queue.len && !queue.failed && took < WALK_MOST;
	     at += strlen(queue.data + at) + 1) {
		CLEANUP(closedirp) DIR *dir = opendir(queue.data + at);

		for (const struct dirent *child; (child = next_child(dir));) {
			CLEANUP(freep)
			char *folder = strdup_printf("%s/%s", queue.data + at, child->d_name);

			cgroup_paths_add(paths, child->d_ino, folder + strlen(root));
			buf_add(&queue, folder, strlen(folder) + 1);
		}
		took = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
	}
	paths->next_walk = took > WALK_FREE ? now_ns() + WALK_REST * took : 0;
}

const char *cgroup_paths_find(struct cgroup_paths *paths, uint64_t id, uint64_t time, uint32_t tid)
{
	const char *path = cgroup_paths_get(paths, id), *root;

	if (*path || !id)
		return path;
	path = tid ? cgroup_paths_read(paths, tid) : "";
	if (*path && id_of(path) == id)
		cgroup_paths_add(paths, id, path);
	else if (time >= paths->walked && now_ns() >= paths->next_walk && (root = cgroup_root()))
		cgroup_paths_walk(paths, root);
	return cgroup_paths_get(paths, id);
}

/*
 * perf's controller may be mounted as cgroup1. On cgroup2, the kernel gives it to the cgroups below
 * the root only once some controller has been enabled; until then every sample has the root's id.
 */
static enum perf_ids cgroup_paths_probe(struct cgroup_paths *paths)
{
	CLEANUP(closedirp) DIR *dir = paths->root ? opendir(paths->root) : NULL;
	CLEANUP(closep) int child = -1, event = -1;
	struct perf_event_attr attr = perf_dummy_attr(false);
	const struct dirent *entry;

	if (!dir || file_read(AT_FDCWD, "/proc/self/cgroup", 64 * KIB, &paths->text) < 0 ||
	    strstr(buf_string(&paths->text), "perf_event:/") ||
	    strstr(buf_string(&paths->text), ":perf_event,"))
		return IDS_WRONG;
	entry = next_child(dir);
	child = entry ? openat(dirfd(dir), entry->d_name, O_RDONLY | O_CLOEXEC) : -1;
	if (child < 0)
		return !entry || errno == ENOENT ? IDS_ONLY_ROOT : IDS_WRONG;

	/* The kernel looks for the controller before it checks the right to open this. */
	attr.disabled = 1;
	event = perf_event_open(&attr, child, sched_getcpu(), -1, PERF_FLAG_PID_CGROUP);
	if (event >= 0 || event == -EACCES)
		return IDS_RIGHT;
	return cgroup_is_removed(child) ? IDS_ONLY_ROOT : IDS_WRONG;
}

bool cgroup_paths_trust_perf(struct cgroup_paths *paths)
{
	struct stat st;

	if (paths->ids == IDS_RIGHT ||
	    (paths->ids == IDS_ONLY_ROOT && stat(paths->root, &st) == 0 && st.st_nlink == 2))
		return true;
	if (paths->ids == IDS_WRONG && now_ns() < paths->next_probe)
		return false;
	paths->root = cgroup_root();
	paths->ids = cgroup_paths_probe(paths);
	paths->next_probe = now_ns() + PROBE_REST;
	return paths->ids != IDS_WRONG;
}
