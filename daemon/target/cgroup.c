/* SPDX-License-Identifier: MIT */
/* The path is walked by hand, since systemd's RestrictSUIDSGID= blocks openat2(). */
#include "target/cgroup.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

const char *cgroup_root(void)
{
	static const char *const places[] = { "/sys/fs/cgroup", "/sys/fs/cgroup/unified" };
	struct statfs fs;

	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		if (statfs(places[i], &fs) == 0 && fs.f_type == CGROUP2_SUPER_MAGIC)
			return places[i];
	return NULL;
}

static int cgroup_failed(int code, const char *name, const char *root, struct error *err)
{
	if (code == -ENOENT || code == -ENOTDIR || code == -ELOOP || code == -ENAMETOOLONG)
		return error_set(err, -ENOENT, REASON_NOT_FOUND,
				 "there is no cgroup '%.400s' under %s; /proc/PID/cgroup names a "
				 "process's",
				 name, root);
	return error_set(err, code, code == -EACCES ? REASON_DENIED : REASON_FAILED,
			 "cannot open cgroup '%.400s': %s", name, strerror(-code));
}

int cgroup_open(const char *name, struct error *err)
{
	const int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
	const char *root = cgroup_root(), *below;
	CLEANUP(freep) char *path = NULL;
	CLEANUP(closep) int fd = -1;
	struct stat top, st;
	char *rest;

	if (!root)
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "cgroup2 is not mounted at /sys/fs/cgroup; mount it, or sample "
				 "processes with -p");
	below = startswith(name, root);
	path = strdup(below && (!*below || *below == '/') ? below : name);
	fd = open(root, flags);
	if (fd < 0 || fstat(fd, &top) < 0)
		return cgroup_failed(-errno, name, root, err);

	for (char *part = strtok_r(path, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
		CLEANUP(closep) int parent = STEAL_FD(fd);

		if (streq(part, ".."))
			return error_set(err, -EINVAL, REASON_INVALID,
					 "cgroup '%.400s' has a '..'; give its path from %s down",
					 name, root);
		fd = openat(parent, part, flags);
		if (fd < 0 || fstat(fd, &st) < 0)
			return cgroup_failed(-errno, name, root, err);
		if (st.st_dev != top.st_dev)
			return cgroup_failed(-ENOENT, name, root, err);
	}
	return STEAL_FD(fd);
}

bool cgroup_is_missing(const char *name)
{
	struct error err;
	const int fd = cgroup_open(name, &err);

	if (fd >= 0)
		close(fd);
	return fd == -ENOENT;
}

bool cgroup_is_removed(int fd)
{
	struct stat st;

	return fstatat(fd, "cgroup.procs", &st, 0) < 0 && errno == ENOENT;
}

bool cgroup_equal(int a, int b)
{
	struct stat first, second;

	if (a < 0 || b < 0)
		return a < 0 && b < 0;
	return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_ino == second.st_ino;
}
