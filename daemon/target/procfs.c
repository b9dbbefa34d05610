/* SPDX-License-Identifier: MIT */
#include "target/procfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "access/namespace.h"
#include "base/file.h"

#define MAPS_MAX (128 * MIB)

void id_list_done(struct id_list *list)
{
	free(list->ids);
	*list = (struct id_list){ 0 };
}

int id_list_add(struct id_list *list, uint32_t id)
{
	if (array_grow(&list->ids, list->n) < 0)
		return -ENOMEM;
	list->ids[list->n++] = id;
	return 0;
}

int procfs_open_threads(uint32_t pid)
{
	char path[32];
	int fd;

	snprintf(path, sizeof(path), "/proc/%u/task", pid);
	fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

/* readdir() would fetch a thousand at once, which takes milliseconds. */
int procfs_more_ids(int folder, struct id_list *list)
{
	uint64_t room[256];
	const ssize_t len = getdents64(folder, room, sizeof(room));

	for (ssize_t at = 0; at < len;) {
		const struct dirent64 *entry = (const void *)((const char *)room + at);
		const uint32_t id = (uint32_t)strtoul(entry->d_name, NULL, 10);

		if (id && id_list_add(list, id) < 0)
			return -ENOMEM;
		at += entry->d_reclen;
	}
	return len < 0 ? -errno : len > 0;
}

int procfs_processes(int *folder, struct id_list *list)
{
	int r;

	if (*folder < 0)
		*folder = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	r = *folder < 0 ? -errno : procfs_more_ids(*folder, list);
	if (r <= 0)
		closep(folder);
	return r;
}

int procfs_comm(uint32_t pid, uint32_t tid, char comm[static PROCFS_COMM_MAX])
{
	CLEANUP(closep) int fd = -1;
	char path[48];
	ssize_t len;

	snprintf(path, sizeof(path), "/proc/%u/task/%u/comm", pid, tid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	len = fd < 0 ? -1 : read(fd, comm, PROCFS_COMM_MAX);
	if (len <= 0)
		return len ? -errno : -ESRCH;
	comm[len - 1] = '\0';
	return 0;
}

int procfs_read_maps(uint32_t pid, uint32_t tid, struct buf *text)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/%u/task/%u/maps", pid, tid);
	return file_read(AT_FDCWD, path, MAPS_MAX, text);
}

bool procfs_is_kernel_thread(uint32_t pid, uint32_t tid)
{
	CLEANUP(buf_done) struct buf sizes = { 0 };
	char path[48];

	snprintf(path, sizeof(path), "/proc/%u/task/%u/statm", pid, tid);
	return file_read(AT_FDCWD, path, KIB, &sizes) == 0 && startswith(buf_string(&sizes), "0 ");
}

uint32_t procfs_parent(uint32_t pid)
{
	CLEANUP(buf_done) struct buf status = { 0 };
	CLEANUP(closep) int task = task_open(pid, pid, &status, NULL);

	return task < 0 ? 0 : status_id(buf_string(&status), "\nPPid:", 0);
}

int procfs_owner(uint32_t pid, uid_t *ret)
{
	struct stat st;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%u", pid);
	if (stat(path, &st) < 0)
		return -errno;
	*ret = st.st_uid;
	return 0;
}
