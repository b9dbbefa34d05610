/* SPDX-License-Identifier: MIT */
/*
 * The pid namespace of a client in a container. The kernel gives the daemon its own ids ("outer"),
 * and the client knows only the "inner" ones. A session of such a client has its records translated
 * before anything keeps or shows them, so it has a second task table, by inner ids.
 *
 * Only /proc knows an inner id, and only until the task is reaped. A task that is gone sooner gets
 * an id from STAND_IN_IDS up, which no real one has, so that its samples keep their names.
 */
#pragma once

#include "access/peer.h"
#include "stream/tasks.h"
#include "target/procfs.h"
#include "target/table_parts.h"

#define STAND_IN_IDS ((uint32_t)1 << 22) /* the kernel's largest pid_max */

struct pid_namespace {
	int fd; /* so that no other namespace gets its inode */
	ino_t inode;
	unsigned int depth; /* below the daemon's */
	char *root; /* the client's root folder, as /proc shows it to the daemon; or NULL for / */

	/* The outer ids of what the client has asked for. */
	pid_t *pids, command;
	size_t n_pids;
	int proc; /* while the processes are listed */
	bool listed;
	struct id_list unseen; /* the processes that are still to be looked at for them */
	struct table wanted; /* inner pid to its place for the outer one */

	const struct tasks *outer;
	struct table_cursor cursor; /* in its threads */
	struct tasks *tasks;
	struct table ids; /* outer to inner */
	uint32_t stand_ins;
	bool told_stand_ins; /* for its session */
	struct sink learn;
};

/* That of @peer, which asks for the processes @pids and for @command (or 0), by inner ids. */
int pid_namespace_new(struct pid_namespace **ret, const struct peer *peer, const pid_t *pids,
		      size_t n_pids, pid_t command, struct error *err);
struct pid_namespace *pid_namespace_free(struct pid_namespace *ns);
/* Looks for those processes. With no @pids, the command becomes the one entry of ns->pids. */
int pid_namespace_find_step(struct pid_namespace *ns, struct error *err);

/* Reads the ids of @outer's threads, which is slow. It must last while records are translated. */
int pid_namespace_read_ids_step(struct pid_namespace *ns, const struct tasks *outer);
/* After that, learns all that the outer table holds, as of one moment. */
void pid_namespace_begin(struct pid_namespace *ns);
/* Translates and names @sample, and returns its process in ns->tasks. */
const struct process *pid_namespace_sample(struct pid_namespace *ns, struct sample *sample);
/* Translates any other record, and applies it to ns->tasks. */
void pid_namespace_control(struct pid_namespace *ns, struct record *record);
/* The inner id of a thread that it has seen; or 0. */
uint32_t pid_namespace_known_id(const struct pid_namespace *ns, uint32_t tid);
