/* SPDX-License-Identifier: MIT */
/*
 * The tracepoints that show tasks entering cgroups, for which perf has no side-band records. They
 * are opened on whole CPUs, since a move fires in the task that orders it.
 */
#pragma once

#include "source/sampler.h"

enum cgroup_event_kind {
	CGROUP_MOVE, /* @tid, and perhaps the other threads of its process, entered @id */
	CGROUP_BIRTH, /* @tid was made with CLONE_INTO_CGROUP; the kernel does not say where */
	CGROUP_EXIT, /* @tid exited, and perf gave @id for its cgroup */
	CGROUP_MKDIR,
	CGROUP_RMDIR,
	CGROUP_EVENT_KINDS,
};

struct cgroup_event {
	uint64_t time, id;
	uint32_t tid;
	enum cgroup_event_kind kind;
};

/* The events of one CPU, and their ring. Zeroed is closed. */
struct cgroup_ring {
	int fds[CGROUP_EVENT_KINDS]; /* the first is readable when the ring wants reading */
	size_t n_fds;
	struct perf_event_mmap_page *page;
	uint64_t size;
};

/* 0, or why the tracepoints cannot be had. The first answer stands for as long as dsd runs. */
int cgroup_events_find(const struct host *host, struct error *err);

/* After cgroup_events_find(). On failure the ring must still be closed. */
int cgroup_ring_open(struct cgroup_ring *ring, const struct host *host, unsigned int cpu);
/* Closing a tracepoint's last event blocks for a grace period of RCU. */
void cgroup_ring_close(struct cgroup_ring *ring);
/*
 * Hands over the events from before @horizon, each with the path of its @id if the kernel gave
 * that, or NULL. Returns false if some may have been lost.
 */
bool cgroup_ring_read(struct cgroup_ring *ring, uint64_t horizon,
		      void (*take)(void *context, const struct cgroup_event *event,
				   const char *path),
		      void *context);

/*
 * Without the tracepoints, has the samples of @plan carry their cgroup's id. That is done only if
 * none of its events is the hardware's, whose samples the kernel would no longer batch.
 */
void cgroup_ids_plan(struct plan *plan, const struct host *host);
/* Whether every sample of @plan, which may be NULL, has a `cgroup_id`. */
bool cgroup_ids_are_planned(const struct plan *plan);
