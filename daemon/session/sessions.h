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
	STATE_WAITING, /* for its cgroup; a replay, for its first watcher */
	STATE_ENDED,
	STATE_YIELDED, /* to others who need the hardware; see contention.c */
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

/* Of @account's sessions, or with NULL of all that have limits, but for what @except replaces. */
struct usage session_usage(const struct sessions *sessions, const struct account *account,
			   const struct session *except);

enum change_kind {
	CHANGE_START, /* its first generation, or the next after it was suspended */
	CHANGE_SET, /* reprograms it, all or nothing */
	CHANGE_REOPEN, /* the same with its present spec */
	CHANGE_FLUSH, /* delivers all that was produced so far */
	CHANGE_SUSPEND, /* gives the counters back */
	CHANGE_END, /* ends its streams */
};

struct change_request {
	enum change_kind kind;
	enum cause cause; /* of the generation that it begins */
	const struct spec *spec; /* SET */
	bool needs_live; /* FLUSH: it fails if the session has ended or never began */
	bool partial; /* SET: the spec has only the options that change */
	uint64_t period; /* REOPEN: by --max-rate, or 0 */
	enum session_state state; /* SUSPEND. If RUNNING, the next tick opens its events again */
	uint64_t since; /* SUSPEND: when the state began, if that was before its events stop */
	const char *reason; /* END: a static word for the `end`; NULL if its tasks are gone */
	const char *message; /* SUSPEND and END; may be NULL */
	bool frees; /* END: the session is freed, with its status and history */
	bool by_tick; /* no client has asked for it */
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
