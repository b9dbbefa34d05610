/* SPDX-License-Identifier: MIT */
#include "access/namespace.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/file.h"

#define STATUS_MAX MIB /* it lists up to 65,536 groups */
#define FIRST_PID_NAMESPACE 0xeffffffcU
#define FIRST_CGROUP_NAMESPACE 0xeffffffbU

int task_open(uint32_t pid, uint32_t tid, struct buf *ret_status, uid_t *ret_owner)
{
	CLEANUP(closep) int task = -1;
	struct stat st;
	char path[48];

	snprintf(path, sizeof(path), "/proc/%u/task/%u", pid, tid);
	task = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (task < 0 || (ret_owner && fstatat(task, "status", &st, 0) < 0))
		return -errno;
	if (ret_owner)
		*ret_owner = st.st_uid;
	return file_read(task, "status", STATUS_MAX, ret_status) ?: STEAL_FD(task);
}

/* The kernel escapes newlines in the thread's name, so no line can be forged. */
const char *status_value(const char *status, const char *key)
{
	const char *at = strstr(status, key);

	return at ? at + strlen(key) : NULL;
}

uint32_t status_id(const char *status, const char *key, unsigned int depth)
{
	char *end;

	for (const char *at = status_value(status, key); at && *at == '\t'; at = end) {
		const unsigned long id = strtoul(at, &end, 10);

		if (!depth-- || end == at)
			return (uint32_t)id;
	}
	return 0;
}

ino_t namespace_of(int task, const char *kind)
{
	struct stat st;

	return fstatat(task, kind, &st, 0) == 0 ? st.st_ino : 0;
}

int namespace_is_within(int task, const char *kind, ino_t wanted)
{
	CLEANUP(closep) int fd = openat(task, kind, O_RDONLY | O_CLOEXEC);
	struct stat st;

	while (fd >= 0 && fstat(fd, &st) == 0) {
		int parent;

		if (st.st_ino == wanted)
			return 1;
		parent = ioctl(fd, NS_GET_PARENT);
		if (parent < 0)
			return errno == EPERM ? 0 : -errno;
		close(fd);
		fd = parent;
	}
	return -errno;
}

bool namespace_sees_all_pids(void)
{
	return namespace_of(AT_FDCWD, "/proc/self/ns/pid") == FIRST_PID_NAMESPACE;
}

bool namespace_sees_all_cgroups(void)
{
	return namespace_of(AT_FDCWD, "/proc/self/ns/cgroup") == FIRST_CGROUP_NAMESPACE;
}
