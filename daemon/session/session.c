/* SPDX-License-Identifier: MIT */
#include "session/session.h"

#include <inttypes.h>

#include "access/account_name.h"
#include "access/ptrace_access.h"
#include "arch/arch.h"
#include "base/file.h"
#include "delivery/meter.h"
#include "session/change.h"
#include "session/fanout.h"
#include "session/names.h"
#include "session/saved.h"
#include "session/state.h"
#include "session/tick.h"

DEFINE_CLEANUP(struct session, session_free)

void session_keep(struct session *session, uint64_t keep)
{
	if (!keep) {
		session->history = history_unref(session->history);
	} else if (!session->history) {
		session->history = history_new(session->account, keep);
		session->history->learns_origins =
			session->access.owner.level != LEVEL_USER && !session->pid_ns;
		kept_config_set(&session->history->base_config, session->config.gen,
				session->config.line);
	} else {
		session->history->keep = keep;
	}
}

static void session_command_exited(int fd, short what, void *session)
{
	tick_end(session, NULL, NULL);
}

/* The owner is checked because a client must not learn when another user's process exits. */
static int session_hold_command(struct session *session, pid_t command, struct error *err)
{
	const uint32_t pid = (uint32_t)command;
	struct thread_facts facts;
	int r;

	session->command_fd = file_open_pidfd(command);
	if (session->command_fd < 0)
		return error_set(err, -errno,
				 errno == ESRCH || errno == EINVAL || errno == ENOENT
					 ? REASON_NOT_FOUND
					 : REASON_FAILED,
				 "cannot hold on to the command: %s", strerror(errno));
	r = ptrace_access_check(session->access.owner.level == LEVEL_ROOT ? NULL
									  : &session->access.owner,
				pid, pid, &facts, err);
	if (r < 0)
		return r;

	session->command_exit =
		event_watch(session->command_fd, EV_READ, session_command_exited, session);
	return session->command_exit ? 0 : error_oom(err);
}

/* Ended sessions without a history make way for a new one, the oldest first. */
static int session_check_count(struct session *session, struct error *err)
{
	const uint64_t most = session->sessions->config->limits.max_sessions;
	uint64_t count = session_usage(session->sessions, session->account, NULL).sessions;

	if (session->account->unlimited)
		return 0;
	sessions_for_each(old, session->sessions)
		count -= !old->discarded && session_is_replaced(old, session);
	sessions_for_each(old, session->sessions)
		if (count >= most && old->account == session->account &&
		    old->state == STATE_ENDED && !old->history && !old->discarded &&
		    !session_is_replaced(old, session)) {
			change_discard(old);
			count--;
		}
	if (count < most)
		return 0;
	return error_set(err, -EDQUOT, REASON_QUOTA,
			 "you have %" PRIu64 " sessions, which is your quota; stop one, or have "
			 "max-sessions raised",
			 count);
}

/* As with perf, a command is what is sampled unless something else is named; else everything. */
static void session_set_target(struct session *session, pid_t command)
{
	struct spec *spec = &session->spec;
	char pid[16];

	if (spec->n_pids || spec_is_wide(spec) || session_is_replay(session))
		return;
	session->targets_command = command;
	snprintf(pid, sizeof(pid), "%d", command);
	spec_set(spec, command ? SPEC_PID : SPEC_ALL_CPUS, command ? pid : "yes", NULL);
}

int session_new(struct session **ret, struct sessions *sessions,
		const struct session_request *request, struct error *err)
{
	CLEANUP(session_freep) struct session *session = malloc(sizeof(*session));
	const pid_t command = request->pid_ns ? request->pid_ns->command : request->command;
	int r;

	*session = (struct session){
		.listener = { &fanout_ops, session_tick },
		.sessions = sessions,
		.id = ++sessions->last_id,
		.name = request->name ? strdup(request->name) : session_make_name(sessions),
		.kind = request->kind,
		.access = { *request->owner, request->kind == SESSION_CONFIG,
			    .kernel_start = KERNEL_START },
		.account = account_get(&sessions->accounts, request->owner),
		.command_fd = -1,
		.realtime_offset = realtime_offset(),
		.raw = request->raw,
		.pid_ns = request->pid_ns,
		.state = STATE_PAUSED,
	};
	view_set_init(&session->views);
	list_init(&session->watches);
	list_init(&session->closing);
	spec_copy(&session->spec, request->spec);
	session_set_target(session, request->command);
	session->access.wide = spec_is_wide(&session->spec);
	if (session->access.wide)
		session->pid_ns = pid_namespace_free(session->pid_ns);
	if (session->pid_ns)
		session->listener.ops = &fanout_inner_ops;
	session_keep(session, request->keep);

	r = spec_check(&session->spec, err);
	if (r >= 0)
		r = policy_check_spec(sessions->config, request->owner, &session->spec, err);
	if (r >= 0)
		r = session_check_count(session, err);
	if (r >= 0 && request->command)
		r = session_hold_command(session, command, err);
	if (r < 0)
		return r;

	if (session->kind != SESSION_CONFIG)
		account_name_step(session->account);
	list_append(&sessions->all, &session->in_sessions);
	*ret = STEAL(session);
	return 0;
}

const struct ownership *session_ownership(const struct session *session)
{
	return &session->access;
}

const struct spec *session_spec(const struct session *session)
{
	return &session->spec;
}

void sessions_init(struct sessions *sessions, const struct config *config)
{
	*sessions = (struct sessions){ .config = config, .accounts.limits = &config->limits };
	sessions->poller.table_limit = &config->limits.max_queue_memory;
	list_init(&sessions->all);
	list_init(&sessions->changes);
	list_init(&sessions->meters);
}

void sessions_shut_down(struct sessions *sessions)
{
	if (sessions->saved && !sessions->stopping)
		saved_follow_sessions(sessions->saved, false);
	sessions->stopping = true;
	sessions_for_each(session, sessions)
		change_end(session, "shutdown");
}

void sessions_settle(struct sessions *sessions)
{
	while ((!list_empty(&sessions->all) ||
		(sessions->saved && saved_is_busy(sessions->saved))) &&
	       loop_turn(true) == 0)
		continue;
}

void sessions_done(struct sessions *sessions)
{
	saved_free(sessions->saved);
	meters_done(&sessions->meters);
	poller_done(&sessions->poller);
	table_done_free(&sessions->accounts.by_uid);
}

void sessions_count(const struct sessions *sessions, uint64_t ret[STATE_COUNT])
{
	memset(ret, 0, STATE_COUNT * sizeof(*ret));
	sessions_for_each(session, sessions)
		ret[session->state] += session_is_listed(session);
}

uint64_t sessions_unsampled_ns(const struct sessions *sessions, enum unsampled cause)
{
	uint64_t ns = stats.unsampled_ns[cause];

	sessions_for_each(session, sessions)
		ns += session_idle_ns(session, cause);
	return ns;
}
