/* SPDX-License-Identifier: MIT */
/* A cgroup's id is the inode number of its folder. It is never used again, nor is a cgroup renamed.
 */
#include "target/cgroup_paths.h"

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
#define WALK_BYTES (2 * GENERATION_BYTES) /* more paths could not be kept */
#define WALK_ENTRIES 2048 /* in one step; a cgroup has 20 to 80 */
#define WALK_FREE (10 * NS_PER_MS) /* a walk that takes longer is followed by a rest */
#define WALK_REST 20
#define PROBE_REST (250 * NS_PER_MS)
#define DELETED " (deleted)"

DEFINE_CLEANUP(DIR, closedir)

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

static bool is_child(const struct dirent *entry)
{
	return entry->d_type == DT_DIR && !streq(entry->d_name, ".") && !streq(entry->d_name, "..");
}

static void walk_add(struct cgroup_paths *paths, uint64_t id, const char *folder)
{
	struct cgroup_walk *walk = &paths->walk;

	cgroup_paths_add(paths, id, folder[walk->root_len] ? folder + walk->root_len : "/");
	if (walk->queue.len < WALK_BYTES)
		buf_add(&walk->queue, folder, strlen(folder) + 1);
}

/* Takes one entry of a folder. Returns false after the last of all. */
static bool walk_on(struct cgroup_paths *paths)
{
	struct cgroup_walk *walk = &paths->walk;
	const char *parent = walk->queue.data + walk->at;
	const struct dirent *entry;

	if (walk->at == walk->queue.len || walk->queue.failed)
		return false;
	walk->dir = walk->dir ?: opendir(parent);
	entry = walk->dir ? readdir(walk->dir) : NULL;
	if (!entry) {
		closedirp(&walk->dir);
		walk->dir = NULL;
		walk->at += strlen(parent) + 1;
	} else if (is_child(entry)) {
		CLEANUP(freep) char *folder = strdup_printf("%s/%s", parent, entry->d_name);

		walk_add(paths, entry->d_ino, folder);
	}
	return true;
}

static void walk_done(struct cgroup_walk *walk)
{
	closedirp(&walk->dir);
	buf_done(&walk->queue);
	job_done(&walk->job);
	*walk = (struct cgroup_walk){ 0 };
}

static void walk_step(struct job *job)
{
	struct cgroup_paths *paths = container_of(job, struct cgroup_paths, walk.job);
	const uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	size_t n = 0;

	while (n < WALK_ENTRIES && walk_on(paths))
		n++;
	paths->walk.took += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
	if (n == WALK_ENTRIES) {
		job_continue(job, STEP_MORE);
		return;
	}
	paths->next_walk =
		paths->walk.took > WALK_FREE ? now_ns() + WALK_REST * paths->walk.took : 0;
	walk_done(&paths->walk);
}

/* The first step is taken at once. What it does not reach is unknown for a moment. */
void cgroup_paths_walk(struct cgroup_paths *paths, const char *root)
{
	paths->walked = now_ns();
	paths->next_walk = UINT64_MAX;
	paths->walk.root_len = strlen(root);
	job_init(&paths->walk.job, walk_step);
	walk_add(paths, id_of("/"), root);
	walk_step(&paths->walk.job);
}

void cgroup_paths_done(struct cgroup_paths *paths)
{
	walk_done(&paths->walk);
	table_done_free(&paths->newer);
	table_done_free(&paths->older);
	buf_done(&paths->text);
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
	while ((entry = readdir(dir)) && !is_child(entry))
		continue;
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
