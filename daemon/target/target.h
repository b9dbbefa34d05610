/* SPDX-License-Identifier: MIT */
/*
 * A target is a set of tasks and all the samplers on them: every task of the machine, the tasks
 * that one session follows, or those of one file. It merges the samplers' rings with its own record
 * of forks, execs and mappings, by time, so that a sample is named as things stood when it was
 * taken.
 *
 * A drain only hands records on. Sessions change state in `review`, which comes from the event loop
 * alone, so a drain is safe anywhere outside a merge. An ordinary user decides how long their
 * backlog takes to encode, so a guarded target merges in slices, and the others drain in between.
 */
#pragma once

#include "access/peer.h"
#include "target/poller.h"
#include "source/sampler.h"
#include "stream/merge.h"
#include "stream/tasks.h"

#define TARGET_TICK (100 * NS_PER_MS)
#define TARGET_SLICE (2 * NS_PER_MS) /* how often long work stops to drain */

/* One session's place in a target, and at one of its samplers. */
struct listener {
	const struct listener_ops *ops;
	struct list in_target, in_sampler;
	uint64_t delay; /* how long a record may wait in a ring */
};

struct listener_ops {
	/* A named sample or branch of its sampler, which lies at @time in the merge. */
	void (*sample)(struct listener *listener, const struct process *process,
		       struct record *record, uint64_t time);
	/* A sample of its sampler that may have been the owner's, but cannot be shown to be. */
	void (*withhold)(struct listener *listener);
	/* Any other record, of its sampler or of the target. */
	void (*control)(struct listener *listener, struct record *record);
	void (*drained)(struct listener *listener);
	/* May remove this listener, and no other. @tick is set once every TARGET_TICK. */
	void (*review)(struct listener *listener, bool tick);
};

enum target_kind {
	TARGET_WIDE,
	TARGET_TASKS,
	TARGET_REPLAY,
};

struct target {
	struct poller *poller;
	struct list in_poller, samplers, listeners;
	unsigned int refs;
	enum target_kind kind;
	struct tasks *tasks;
	struct sampler *tracker; /* the side-band events; NULL for a replay */

	struct merge_item *heap;
	struct target_reader *readers;
	size_t capacity; /* of both */
	struct event *timer;
	uint64_t pass; /* counts the drains */
	uint64_t horizon; /* of the present one */
	uint64_t unfinished; /* the horizon of one that goes on in the next turn, or 0 */
	uint64_t drained, ticked; /* when */
	uint64_t rest; /* the least time between two drains that nobody has asked for */
	bool draining; /* in target_drain_until(), whose horizon no breath may pass */

	/* Kept by task tracker.c. */
	struct task_tracker {
		uint32_t *queue; /* processes to read from /proc */
		size_t n_queued;
		bool refresh; /* also those that are known already */
		bool stale; /* side-band records were lost since the last recount */
		bool lossy; /* ... or ever */
		bool on_exec; /* the first process is held before its exec */
		uint64_t exec_time; /* of the first exec; 0 before it */
		uint64_t recounted, forked; /* when */
		struct table execing; /* processes that have mapped nothing since their exec */
	} tracking;

	/* Kept by owner_check.c. */
	struct owner_check {
		bool on; /* only the owner's own processes may be seen */
		struct peer owner;
		struct table verdicts; /* by pid */
		uint64_t recent_pid, recent_pass;
		uint64_t detach_pass; /* the last drain that gave one up */
		bool detached; /* some process has been given up */
		bool lost_target; /* ... and it was the last that lived */
	} owner_check;

	/* Kept by hotplug.c, for TARGET_WIDE. */
	struct hotplug {
		struct cpuset online;
		struct cpuset down; /* offline now, or for a moment since @probed */
		uint64_t probed, down_since;
		uint64_t epoch; /* grows when events must be opened anew */
	} hotplug;
};

/* What a target of TARGET_TASKS begins with. */
struct target_start {
	const pid_t *pids;
	size_t n_pids;
	bool on_exec;
	const struct peer *owner; /* NULL if it may see any process */
	struct sampler_cost allowance;
};

/* Each gives a new reference. */
int target_get_wide(struct target **ret, struct poller *poller, struct error *err);
int target_new_tasks(struct target **ret, struct poller *poller, const struct target_start *start,
		     struct error *err);
int target_new_replay(struct target **ret, struct poller *poller, struct error *err);
struct target *target_unref(struct target *target);
DEFINE_CLEANUP(struct target, target_unref)

/* Plans a sampler of @source. It is freed by sampler_close(), opened or not. */
int sampler_new(struct sampler **ret, const struct sampler_ops *source,
		const struct sampler_request *request, struct error *err);
/* Starts it. What it produces is dropped until it has a subscriber. */
int sampler_open(struct sampler *sampler, const struct sampler_request *request, struct error *err);
/* Stops it for good. A drain up to some time, and sampler_drain_rest(), should follow. */
void sampler_stop(struct sampler *sampler);
void sampler_drain_rest(struct sampler *sampler);
struct sampler *sampler_close(struct sampler *sampler);
DEFINE_CLEANUP(struct sampler, sampler_close)

/* Opens side-band events on the target's CPUs or tasks, in place of those that it has. */
int target_track(struct target *target, struct sampler_cost allowance, struct error *err);

/* Flushes the hardware, and hands on every record from before @horizon. */
void target_drain_until(struct target *target, uint64_t horizon);

static inline void target_drain(struct target *target)
{
	target_drain_until(target, now_ns());
}

/* Drains one slice, if one is due at @now. */
void target_yield(struct target *target, uint64_t now);
/* Has the event loop drain and review the target in this turn or the next. */
void target_kick(struct target *target);
/* Learns from a task or map record, and tells every listener of it, or of any other record. */
void target_announce(struct target *target, struct record *record);
/* The same for a `state` record, which it releases. */
void target_announce_state(struct target *target, struct json_object *state);
/* Whether a target of TARGET_TASKS has nothing left to follow. */
bool target_is_deserted(const struct target *target);
/* About how many bytes its tables take. */
size_t target_memory(const struct target *target);
