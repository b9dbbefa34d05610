/* SPDX-License-Identifier: MIT */
/*
 * A scope is a set of tasks and all the taps on them: every task of the machine, the tasks that one
 * session follows, or those of one file. It merges the taps' rings with its own record of forks,
 * execs and mappings, by time, so that a sample is named as things stood when it was taken.
 *
 * A drain only hands records on. Sessions change state in `review`, which comes from the event loop
 * alone, so a drain is safe anywhere outside a merge. An ordinary user decides how long their
 * backlog takes to encode, so a guarded scope merges in slices, and the others drain in between.
 */
#pragma once

#include "access/peer.h"
#include "target/poller.h"
#include "source/sampler.h"
#include "stream/merge.h"
#include "stream/tasks.h"

#define SCOPE_TICK (100 * NS_PER_MS)
#define SCOPE_BREATH (2 * NS_PER_MS) /* how often long work stops to drain */

/* One session's place in a scope, and at one of its taps. */
struct listener {
	const struct listener_ops *ops;
	struct list in_scope, in_tap;
	uint64_t delay; /* how long a record may wait in a ring */
};

struct listener_ops {
	/* A named sample or branch of its tap, which lies at @time in the merge. */
	void (*sample)(struct listener *listener, const struct process *process,
		       struct record *record, uint64_t time);
	/* A sample of its tap that may have been the owner's, but cannot be shown to be. */
	void (*withhold)(struct listener *listener);
	/* Any other record, of its tap or of the scope. */
	void (*control)(struct listener *listener, struct record *record);
	void (*drained)(struct listener *listener);
	/* May remove this listener, and no other. @tick is set once every SCOPE_TICK. */
	void (*review)(struct listener *listener, bool tick);
};

enum scope_kind {
	SCOPE_WIDE,
	SCOPE_TASKS,
	SCOPE_REPLAY,
};

struct scope {
	struct hub *hub;
	struct list in_hub, taps, listeners;
	unsigned int refs;
	enum scope_kind kind;
	struct tasks *tasks;
	struct tap *tracker; /* the side-band events; NULL for a replay */

	struct merge_item *heap;
	struct scope_lane *lanes;
	size_t capacity; /* of both */
	struct event *timer;
	uint64_t pass; /* counts the drains */
	uint64_t horizon; /* of the present one */
	uint64_t unfinished; /* the horizon of one that goes on in the next turn, or 0 */
	uint64_t drained, ticked; /* when */
	uint64_t rest; /* the least time between two drains that nobody has asked for */
	bool draining; /* in scope_drain_until(), whose horizon no breath may pass */

	/* Kept by census.c. */
	struct census {
		uint32_t *queue; /* processes to read from /proc */
		size_t n_queued;
		bool refresh; /* also those that are known already */
		bool stale; /* side-band records were lost since the last recount */
		bool lossy; /* ... or ever */
		bool on_exec; /* the first process is held before its exec */
		uint64_t exec_time; /* of the first exec; 0 before it */
		uint64_t recounted, forked; /* when */
		struct table execing; /* processes that have mapped nothing since their exec */
	} census;

	/* Kept by guard.c. */
	struct guard {
		bool on; /* only the owner's own processes may be seen */
		struct peer owner;
		struct table verdicts; /* by pid */
		uint64_t recent_pid, recent_pass;
		uint64_t detach_pass; /* the last drain that gave one up */
		bool detached; /* some process has been given up */
		bool lost_target; /* ... and it was the last that lived */
	} guard;

	/* Kept by hotplug.c, for SCOPE_WIDE. */
	struct hotplug {
		struct cpuset online;
		struct cpuset down; /* offline now, or for a moment since @probed */
		uint64_t probed, down_since;
		uint64_t epoch; /* grows when events must be opened anew */
	} hotplug;
};

/* What a scope of SCOPE_TASKS begins with. */
struct scope_target {
	const pid_t *pids;
	size_t n_pids;
	bool on_exec;
	const struct peer *owner; /* NULL if it may see any process */
	struct tap_cost allowance;
};

/* Each gives a new reference. */
int scope_get_wide(struct scope **ret, struct hub *hub, struct error *err);
int scope_new_tasks(struct scope **ret, struct hub *hub, const struct scope_target *target,
		    struct error *err);
int scope_new_replay(struct scope **ret, struct hub *hub, struct error *err);
struct scope *scope_unref(struct scope *scope);
DEFINE_CLEANUP(struct scope, scope_unref)

/* Plans a tap of @source. It is freed by tap_close(), opened or not. */
int tap_new(struct tap **ret, const struct tap_ops *source, const struct tap_request *request,
	    struct error *err);
/* Starts it. What it produces is dropped until it has a subscriber. */
int tap_open(struct tap *tap, const struct tap_request *request, struct error *err);
/* Stops it for good. A drain up to some time, and tap_drain_rest(), should follow. */
void tap_stop(struct tap *tap);
void tap_drain_rest(struct tap *tap);
struct tap *tap_close(struct tap *tap);
DEFINE_CLEANUP(struct tap, tap_close)

/* Opens side-band events on the scope's CPUs or tasks, in place of those that it has. */
int scope_track(struct scope *scope, struct tap_cost allowance, struct error *err);

/* Flushes the hardware, and hands on every record from before @horizon. */
void scope_drain_until(struct scope *scope, uint64_t horizon);

static inline void scope_drain(struct scope *scope)
{
	scope_drain_until(scope, now_ns());
}

/* Drains one slice, if one is due at @now. */
void scope_breathe(struct scope *scope, uint64_t now);
/* Has the event loop drain and review the scope in this turn or the next. */
void scope_kick(struct scope *scope);
/* Learns from a task or map record, and tells every listener of it, or of any other record. */
void scope_announce(struct scope *scope, struct record *record);
/* The same for a `state` record, which it releases. */
void scope_announce_state(struct scope *scope, struct json_object *state);
/* Whether a scope of SCOPE_TASKS has nothing left to follow. */
bool scope_is_deserted(const struct scope *scope);
/* About how many bytes its tables take. */
size_t scope_memory(const struct scope *scope);
