/* SPDX-License-Identifier: MIT */
/*
 * A session: one state machine for every source. It holds a sampler exactly while it is running or
 * waiting; any other state gives the counters back, and leaving that state is a new generation.
 *
 *   session.c   its life and states         barrier.c    moving from sampler to sampler
 *   acquire.c   getting a sampler               fanout.c     records on their way to the feeds
 *   tick.c      what it does of itself      watch.c      watchers coming and going
 *   status.c    what it says of itself      rate_control.c --max-rate
 */
#pragma once

#include "access/account.h"
#include "delivery/view_stream.h"
#include "delivery/history.h"
#include "target/target.h"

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

/* The last sample of a CPU, to recognise it if the next generation has it too. */
struct duplicate {
	uint64_t gen, time, tid, ip, addr;
};

struct session {
	struct listener listener;
	struct daemon *daemon;
	struct list in_daemon;
	char *name;
	enum session_kind kind;
	struct peer owner;
	struct account *account;
	struct session_config configured; /* SESSION_CONFIG: the section that it was made from */
	struct spec spec;
	pid_t command; /* or 0 */
	int command_fd;
	struct event *command_exit;
	bool targets_command; /* and samples nothing else */
	bool raw, root_only;
	bool latched; /* it was in `error` when the last daemon ended */
	uint64_t kernel_start;

	enum session_state state;
	char *reason; /* for the state, or NULL */
	uint64_t state_since, throttled_until;
	struct target *target; /* until it ends */
	struct sampler *sampler;
	uint64_t from, until; /* the sampler's samples that are its own */
	uint64_t stopped; /* when it last left a sampler */
	uint64_t gen;
	struct json_object *config, *draft; /* the last barrier, and the next */

	struct duplicate *duplicates; /* by CPU, or NULL */
	size_t n_duplicates;
	uint64_t duplicate_until;

	struct list streams;
	struct history *history; /* or NULL */
	struct meter *meter; /* SESSION_CONFIG; borrowed from the daemon */
	struct balance balance; /* lost.client is the sum over its watchers */
	uint64_t booked; /* of balance.produced, in the daemon's stats */
	uint64_t unsampled_ns[UNSAMPLED_COUNT];

	/* As of the last review. */
	uint64_t reviewed, reviewed_produced, missed_ns, epoch;
	struct table offline; /* CPU to the time since when */
	struct rate_control {
		/* Of the first event that is steered; the others keep their ratio to it. */
		uint64_t period; /* in place of `floor`, or 0 */
		uint64_t floor, since, produced;
		uint64_t charged, repaid; /* that many samples are within the budget at that time */
	} rate_control;
};

struct session_request {
	enum session_kind kind;
	const char *name; /* NULL for SESSION_RECORD */
	const struct peer *owner;
	const struct spec *spec;
	uint64_t keep;
	pid_t command;
	bool raw;
};

/* Checks the request, and makes a session that is not begun. */
int session_new(struct session **ret, struct daemon *daemon, const struct session_request *request,
		struct error *err);
/* Opens its first generation. After a failure it is as it was. */
int session_begin(struct session *session, struct error *err);
/* Ends its streams. The session stays, with its status and history, until session_free(). */
void session_end(struct session *session, const char *reason, const char *message);
struct session *session_free(struct session *session);
DEFINE_CLEANUP(struct session, session_free)
/* It has ended of itself: a SESSION_RECORD is freed, and any other is logged and kept. */
void session_finish(struct session *session, const char *reason, const char *message);
void sessions_shut_down(struct daemon *daemon);

/* Reprograms it to @spec, all or nothing. */
int session_set(struct session *session, const struct spec *spec, enum cause cause,
		struct error *err);
/* Keeps @keep ns of history from now on; with 0, none. */
int session_keep(struct session *session, uint64_t keep);
int session_flush(struct session *session, struct error *err);
int session_pause(struct session *session, struct error *err);
int session_resume(struct session *session, enum cause cause, struct error *err);
/* Gives the counters back and enters @state. */
void session_suspend(struct session *session, enum session_state state, const char *reason);

static inline bool session_is_replay(const struct session *session)
{
	return session->spec.source == SOURCE_REPLAY;
}

/* Refuses a session that has ended or never began, with the reason. */
int session_check_live(const struct session *session, struct error *err);
void session_book_unsampled(struct session *session, enum unsampled cause, uint64_t ns);
PRINTF(4, 5)
void session_log(const struct session *session, int priority, const char *action,
		 const char *format, ...);
