/* SPDX-License-Identifier: MIT */
/*
 * A session: one state machine for every source. It holds a sampler only while it is running, or is
 * a replay. Any other state gives the counters back, and leaving that state is a new generation.
 *
 * Each file includes only those before it:
 *
 *   names.c    finding a session             steps.c    start, set, pause and end, in steps
 *   contention.c  who else needs the hardware
 *   saved.c    the state file                change.c   the queue of those changes
 *   fanout.c   passing records on            tick.c     health, quotas, hotplug and --max-rate
 *   state.c    entering a state              watch.c    watchers coming and going
 *   status.c   the status and the header     session.c  making a session
 *   acquire.c  getting a sampler             load.c     the config's sessions, and saved ones
 *   barrier.c  from one sampler to the next
 */
#pragma once

#include "access/policy.h"
#include "delivery/view_set.h"
#include "session/sessions.h"
#include "target/pid_namespace.h"

/* The last sample of a CPU, to recognise it if the next generation has it too. */
struct duplicate {
	uint64_t gen, time, tid, ip, addr;
};

struct session {
	struct listener listener;
	struct sessions *sessions;
	struct list in_sessions;
	uint64_t id; /* grows along that list */
	char *name;
	enum session_kind kind;
	struct ownership access;
	struct account *account;
	struct session_config configured; /* SESSION_CONFIG: the section that it was made from */
	struct spec spec;
	struct pid_namespace
		*pid_ns; /* whose ids its spec and records have; NULL for the daemon's */
	int command_fd; /* a pidfd of its command, or -1 */
	struct event *command_exit;
	bool targets_command; /* and samples nothing else */
	bool raw;
	bool stays; /* in `error`, if it cannot begin */
	bool latched; /* it was in `error` when the last daemon ended */

	enum session_state state;
	char *reason; /* for the state, or NULL */
	uint64_t state_since; /* 0 until its first start has succeeded or failed */
	uint64_t throttled_until;
	struct target *target; /* until it ends */
	struct input *input;
	struct sampler *sampler; /* of the input */
	uint64_t from, until; /* the sampler's samples that are its own */
	uint64_t stopped; /* when it last left a sampler */
	uint64_t flushed; /* when the last flush that is over began */
	struct config_record config; /* the last one; it borrows from the next two */
	struct json_object *config_json;
	struct buf config_line;
	struct plan_needs needs; /* of its sampler, or of the one that it would open */
	bool short_of_counters, starved; /* this generation has missed some time; all of late */
	bool beside_batched; /* as its last plan was told */

	struct change *change; /* that is under way */
	struct input *next; /* that this change is opening */
	struct list closing; /* inputs that it has let go of */
	struct waiter reopening, suspending, loading; /* for changes by tick.c and load.c */
	bool ending; /* the daemon has decided to end it */
	bool discarded; /* it is about to be freed, and its name is free */
	bool unsaved; /* the state file does not show this change yet */

	struct duplicate *duplicates; /* by CPU, or NULL */
	size_t n_duplicates;
	uint64_t duplicate_until;

	struct view_set views;
	struct list watches;
	struct history *history; /* or NULL */
	struct meter *meter; /* SESSION_CONFIG; borrowed */
	struct balance balance; /* lost.client is the sum over its watchers */
	uint64_t counted; /* of balance.produced, in the daemon's stats */
	uint64_t unsampled_ns[UNSAMPLED_COUNT];

	/* As of the last tick. */
	uint64_t ticked, ticked_produced, missed_ns, epoch;
	int64_t realtime_offset;
	struct table offline; /* CPU to the time since when */
	struct rate_control {
		/* Of the first event whose period it sets; the others keep their ratio to that. */
		uint64_t period; /* in place of `floor`, or 0 */
		uint64_t floor, since, produced;
		uint64_t charged, repaid; /* that many samples are within the budget at that time */
		bool rising; /* the change that is under way lengthens the period */
	} rate_control;
};

static inline bool session_is_replay(const struct session *session)
{
	return session->spec.source == SOURCE_REPLAY;
}

/* The config's sessions always do. A saved one does if dsd has started before its service. */
static inline bool session_waits_for_cgroup(const struct session *session)
{
	return session->kind == SESSION_CONFIG || (session->stays && !session->config.gen);
}

/* The table that goes with its records; NULL once it has ended. */
static inline const struct tasks *session_tasks(const struct session *session)
{
	return !session->target	 ? NULL
	       : session->pid_ns ? session->pid_ns->tasks
				 : session->target->tasks;
}

/* Whether clients can see it. */
static inline bool session_is_listed(const struct session *session)
{
	return session->state_since && !session->discarded;
}

#define sessions_for_each(item, sessions) \
	list_for_each(struct session, item, &(sessions)->all, in_sessions)
