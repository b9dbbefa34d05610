/* SPDX-License-Identifier: MIT */
#include "symbols/held.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>

#include "symbols/locate.h"

struct held_file {
	uint64_t path; /* its hash; 0 in a free slot */
	dev_t device;
	ino_t inode;
	uint32_t pid; /* the last process that mapped it */
	int fd;
};

struct held_files {
	pthread_mutex_t lock;
	struct held_file files[HELD_FILES_MAX];
	size_t n_added;
};

static uint64_t path_key(const char *path)
{
	return hash_bytes(path, strlen(path)) | 1;
}

static void held_file_close(struct held_file *file)
{
	if (file->path)
		close(file->fd);
	file->path = 0;
}

struct held_files *held_files_new(void)
{
	struct held_files *held = calloc(1, sizeof(*held));

	pthread_mutex_init(&held->lock, NULL);
	return held;
}

struct held_files *held_files_free(struct held_files *held)
{
	for (size_t i = 0; held && i < HELD_FILES_MAX; i++)
		held_file_close(&held->files[i]);
	free(held);
	return NULL;
}

/* A file of the system, which this process sees at the same path, will still be there. */
static bool will_stay(const char *path, const struct stat *mapped)
{
	struct stat ours;

	return startswith(path, "/usr/") && stat(path, &ours) == 0 &&
	       ours.st_dev == mapped->st_dev && ours.st_ino == mapped->st_ino;
}

static int open_mapped(const struct map_record *map, struct stat *ret_stat)
{
	const uint32_t tid = process_living_thread(map->pid);
	char path[PATH_MAX + 64], program[PATH_MAX] = "";

	snprintf(path, sizeof(path), "/proc/%u/exe", tid);
	if (readlink(path, program, sizeof(program) - 1) > 0 && streq(program, map->path))
		return open_regular(path, 0, ret_stat);
	if (map->path[path_length(map->path)])
		snprintf(path, sizeof(path), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, tid,
			 map->start, map->end);
	else
		snprintf(path, sizeof(path), "/proc/%u/root%s", tid, map->path);
	return open_regular(path, 0, ret_stat);
}

void held_files_add(struct held_files *held, const struct map_record *map)
{
	struct held_file *slot = NULL, file;
	struct stat status;
	int fd;

	if (!(map->prot & MAP_EXEC) || map->path[0] != '/' || map->pid == KERNEL_PID)
		return;
	/* A large machine has thousands of these at the start of a stream. */
	if (!map->time && stat(map->path, &status) == 0 && status.st_ino == map->id.inode)
		return;
	fd = open_mapped(map, &status);
	if (fd < 0 || will_stay(map->path, &status)) {
		closep(&fd);
		return;
	}

	file = (struct held_file){ path_key(map->path), status.st_dev, status.st_ino, map->pid,
				   fd };
	pthread_mutex_lock(&held->lock);
	for (struct held_file *at = held->files; at < held->files + HELD_FILES_MAX; at++)
		if (at->path == file.path && at->device == file.device && at->inode == file.inode)
			slot = at;
	slot = slot ?: &held->files[held->n_added++ % HELD_FILES_MAX];
	held_file_close(slot);
	*slot = file;
	pthread_mutex_unlock(&held->lock);
}

void held_files_release(struct held_files *held, uint32_t pid)
{
	pthread_mutex_lock(&held->lock);
	for (size_t i = 0; i < HELD_FILES_MAX; i++)
		if (held->files[i].pid == pid)
			held_file_close(&held->files[i]);
	pthread_mutex_unlock(&held->lock);
}

int held_files_next(struct held_files *held, const char *path, size_t *cursor)
{
	const uint64_t key = path_key(path);
	int fd = -1;

	if (!held)
		return -1;
	pthread_mutex_lock(&held->lock);
	for (; fd < 0 && *cursor < HELD_FILES_MAX; ++*cursor)
		if (held->files[*cursor].path == key)
			fd = fcntl(held->files[*cursor].fd, F_DUPFD_CLOEXEC, 0);
	pthread_mutex_unlock(&held->lock);
	return fd;
}
