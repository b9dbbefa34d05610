/* SPDX-License-Identifier: MIT */
/* All sessions, and what the rest of the daemon may know about one. */
#pragma once

#include "core/stats.h"
#include "delivery/playback.h"
#include "target/poller.h"

struct session;

enum session_kind {
	SESSION_RECORD,
	SESSION_NAMED,
	SESSION_CONFIG,
	SESSION_KIND_COUNT,
};

enum session_state {
	STATE_RUNNING,
	STATE_PAUSED,
	STATE_THROTTLED, /* by its owner's quota */
	STATE_ERROR,
	STATE_WAITING,
	STATE_ENDED,
	STATE_COUNT,
};

extern const char *const session_state_names[STATE_COUNT];

struct sessions {
	const struct config *config; /* a reload replaces its content */
	struct accounts accounts;
	struct poller poller;
	struct list all;
	struct list changes; /* that are under way or wait; see change.c */
	struct list meters; /* of the config's sessions, past and present */
	struct saved *saved;
	uint64_t last_id, last_record; /* the numbers that were given out */
	struct error load_error; /* of the last sessions_load_config(); empty if none */
	struct log_limit audit_limit, dump_limit;
	bool stopping;
};

/* What sessions hold of the quotas. */
struct usage {
	uint64_t sessions, tables; /* the bytes of their task tables */
	struct cost cost;
};

/* Who waits for a change to a session. Zeroed waits for none. */
struct waiter {
	/* Optional. With 0 or -errno. No drain comes between the change and this. */
	void (*done)(struct waiter *waiter, struct session *session, int r,
		     const struct error *err);
	struct change *change;
};

/* One client's stream of a session, or of its history. */
struct watch {
	struct watcher watcher;
	struct session *session; /* that it watches live, until its stream ends */
	struct list in_session;
	struct playback *playback; /* or whose history it reads */
	struct event *timer; /* of its duration */
	struct waiter flush; /* the last one, when that is over */
	pid_t pid; /* of the client; 0 if unknown */
	bool owner; /* the session ends with it */
};
