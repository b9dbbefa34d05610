/* SPDX-License-Identifier: MIT */
#include "session/session.h"

#include <inttypes.h>
#include <stdarg.h>
#include <sys/pidfd.h>

#include "access/ptrace_access.h"
#include "access/policy.h"
#include "session/acquire.h"
#include "session/barrier.h"
#include "session/fanout.h"
#include "session/names.h"
#include "session/saved.h"
#include "core/timer.h"

#define HISTORY_NAMES_MAX (256 * KIB) /* they are kept for as long as the history is */

const char *const session_state_names[STATE_COUNT] = {
	"running", "paused", "throttled", "error", "waiting", "ended",
};

const char *const cause_names[CAUSE_COUNT] = {
	"start", "set", "rollback", "resume", "max-rate", "hotplug", "reload", "quota",
};

const char *const unsampled_names[UNSAMPLED_COUNT] = {
	"gap", "paused", "throttled", "multiplexed", "error",
};

void session_log(const struct session *session, int priority, const char *action,
		 const char *format, ...)
{
	const struct session_name name = session_name_for(session, NULL);
	char text[1536];
	va_list args;

	if (session->kind != SESSION_CONFIG &&
	    !log_limit_allows(&session->daemon->audit_limit, 1000, 10 * NS_PER_S))
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	log_audit(priority, &(struct audit){ .action = action, .session = name.s }, "session %s %s",
		  name.s, text);
}

void session_book_unsampled(struct session *session, enum unsampled cause, uint64_t ns)
{
	session->unsampled_ns[cause] += ns;
	session->daemon->stats.unsampled_ns[cause] += ns;
}

static bool state_is_idle(enum session_state state)
{
	return state == STATE_PAUSED || state == STATE_THROTTLED || state == STATE_ERROR;
}

/* Says in the stream that the old state is over and the new one has begun. */
static void session_enter(struct session *session, enum session_state state, const char *reason,
			  uint64_t time)
{
	static const enum unsampled causes[STATE_COUNT] = {
		[STATE_PAUSED] = UNSAMPLED_PAUSED,
		[STATE_THROTTLED] = UNSAMPLED_THROTTLED,
		[STATE_ERROR] = UNSAMPLED_ERROR,
	};
	const enum session_state old = session->state;
	char *kept = reason ? strdup(reason) : NULL;

	if (state_is_idle(old) && session->state_since) {
		struct json_object *over =
			record_state_new(session_state_names[old], false, time, session->reason);

		json_set_uint(over, "duration_ns", time - session->state_since);
		session_book_unsampled(session, causes[old], time - session->state_since);
		fanout_json(session, RECORD_STATE, over);
	}
	if (state_is_idle(state))
		fanout_json(session, RECORD_STATE,
			    record_state_new(session_state_names[state], true, time, kept));

	free(session->reason);
	session->reason = kept;
	session->state = state;
	session->state_since = time;
	fanout_settle(session);
	/* A session that is throttled is saved as running. */
	if (state != STATE_THROTTLED && (old != STATE_THROTTLED || state != STATE_RUNNING))
		saved_note(session);
}

int session_check_live(const struct session *session, struct error *err)
{
	if (session->state == STATE_ENDED)
		return error_set(
			err, -ESRCH, REASON_NOT_FOUND, "session %s has ended (%s); %s%s",
			session->name, session->reason ?: "stopped",
			session->history ? "`watch --last` still reads its history; " : "",
			session_is_replay(session) ? "a replay plays once for each start of dsd"
			: session->kind == SESSION_CONFIG ? "it begins again when dsd is reloaded"
							  : "start it again");
	if (!session->target)
		return error_set(err, -ESRCH, REASON_FAILED,
				 "session %s has not begun: %s; `dsctl resume` tries again",
				 session->name, session->reason ?: "it is paused");
	return 0;
}

static int session_check_changeable(const struct session *session, struct error *err)
{
	if (session_is_replay(session))
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "session %s replays a file, whose events cannot be changed",
				 session->name);
	return session->state == STATE_ENDED ? session_check_live(session, err) : 0;
}

void session_suspend(struct session *session, enum session_state state, const char *reason)
{
	uint64_t since = now_ns();
	struct error copy;

	/* The reason may be the sampler's own. */
	error_format(&copy, REASON_FAILED, "%s", reason ?: "");
	if (session->sampler && !session_is_replay(session))
		barrier_suspend(session);
	if (session->state == STATE_RUNNING && session->stopped)
		since = session->stopped;
	session_enter(session, state, reason ? copy.message : NULL, since);
}

int session_pause(struct session *session, struct error *err)
{
	if (session->state == STATE_PAUSED)
		return 0;
	if (session->state == STATE_ERROR)
		return error_set(err, -EINVAL, REASON_FAILED,
				 "session %s is stopped by an error (%s); resume or stop it",
				 session->name, session->reason ?: "unknown");
	if (session_check_live(session, err) < 0)
		return -ESRCH;
	session_suspend(session, STATE_PAUSED, "by request");
	return 0;
}

static int session_get_target(struct session *session, struct error *err)
{
	struct poller *poller = &session->daemon->poller;
	const struct target_start start = {
		.pids = session->spec.pids,
		.n_pids = session->spec.n_pids,
		.on_exec = session->targets_command,
		.owner = session->owner.level == LEVEL_ROOT ? NULL : &session->owner,
		.allowance = account_allowance(session->account, NULL),
	};

	if (session_is_replay(session))
		return target_new_replay(&session->target, poller, err);
	if (spec_is_wide(&session->spec))
		return target_get_wide(&session->target, poller, err);
	return target_new_tasks(&session->target, poller, &start, err);
}

static void session_leave_target(struct session *session)
{
	list_remove(&session->listener.in_target);
	session->target = target_unref(session->target);
}

int session_begin(struct session *session, struct error *err)
{
	struct sampler *sampler;
	int r = poller_survey(&session->daemon->poller, err);

	if (r >= 0)
		r = acquire_preview(session, &session->spec, err);
	if (r >= 0)
		r = session_get_target(session, err);
	if (r >= 0)
		r = acquire(&sampler, session, &session->spec, err);
	if (r < 0) {
		session_leave_target(session);
		return r;
	}

	barrier_prepare(sampler);
	list_append(&session->target->listeners, &session->listener.in_target);
	session_enter(session, session_is_replay(session) ? STATE_WAITING : STATE_RUNNING, NULL,
		      now_ns());
	barrier_join(session, sampler, CAUSE_START, now_ns());
	if (session->state == STATE_WAITING && !session->configured.wait)
		session_enter(session, STATE_RUNNING, NULL, now_ns());
	if (acquire_check(sampler, session, err) < 0)
		session_suspend(session, STATE_ERROR, err->message);
	fanout_pace(session);
	target_kick(session->target);
	return 0;
}

int session_resume(struct session *session, enum cause cause, struct error *err)
{
	struct sampler *sampler;
	int r;

	if (session->state == STATE_ENDED)
		return session_check_live(session, err);
	if (session->state == STATE_RUNNING)
		return 0;
	if (!session->target)
		return session_begin(session, err);
	if (session_is_replay(session)) {
		session_enter(session, STATE_RUNNING, NULL, now_ns());
		target_kick(session->target);
		return 0;
	}
	if (session->state == STATE_THROTTLED && now_ns() < session->throttled_until)
		return error_set(err, -EDQUOT, REASON_QUOTA,
				 "session %s waits for its owner's sample rate to fall, and then "
				 "resumes of itself; set a longer period",
				 session->name);

	r = poller_survey(&session->daemon->poller, err);
	if (r >= 0)
		r = acquire_working(&sampler, session, &session->spec, err);
	if (r < 0)
		return r;
	session_enter(session, STATE_RUNNING, NULL, now_ns());
	barrier_join(session, sampler, cause, session->state_since);
	fanout_pace(session);
	target_kick(session->target);
	return 0;
}

static int session_check_spec(const struct session *session, const struct spec *spec,
			      struct error *err)
{
	const struct spec *old = &session->spec;

	if (spec->source == SOURCE_REPLAY)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "only the config file can ask for a replay");
	if (session->history && session->history->names.bytes > HISTORY_NAMES_MAX)
		return error_set(
			err, -EDQUOT, REASON_QUOTA,
			"the history of %s holds as many names of events as it can; stop it "
			"and start it again",
			session->name);
	if (!spec_same_pids(spec, old) || spec_is_wide(spec) != spec_is_wide(old))
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "a session cannot change which processes it follows; stop %s and "
				 "start another",
				 session->name);
	return spec_check(spec, err)
		       ?: policy_check_spec(session->daemon->config, &session->owner, spec, err);
}

int session_set(struct session *session, const struct spec *spec, enum cause cause,
		struct error *err)
{
	CLEANUP(spec_done) struct spec next = { 0 };
	const struct rate_control rate_control = session->rate_control;
	struct spec old;
	int r = session_check_changeable(session, err);

	if (r >= 0 && spec_copy(&next, spec) < 0)
		r = error_oom(err);
	if (r >= 0)
		r = session_check_spec(session, &next, err);
	if (r >= 0)
		r = poller_refresh(&session->daemon->poller, err);
	if (r < 0)
		return r;

	session->rate_control.period = 0;
	r = session->sampler ? barrier_move(session, &next, cause, &rate_control, err)
			     : acquire_preview(session, &next, err);
	if (r < 0) {
		session->rate_control = rate_control;
		return r;
	}

	session->rate_control.charged = session->balance.produced;
	session->rate_control.repaid = 0;
	old = session->spec;
	session->spec = next;
	next = old;
	fanout_pace(session);
	if (session->target)
		target_kick(session->target);
	saved_note(session);
	return 0;
}

int session_keep(struct session *session, uint64_t keep)
{
	if (!keep) {
		session->history = history_unref(session->history);
		return 0;
	}
	if (!session->history && history_new(&session->history, session->account, keep) < 0)
		return -ENOMEM;
	if (!session->history->oldest && !session->history->base_config)
		session->history->base_config = json_object_get(session->config);
	session->history->keep = keep;
	return 0;
}

int session_flush(struct session *session, struct error *err)
{
	if (session_check_live(session, err) < 0)
		return -ESRCH;
	barrier_flush(session);
	return 0;
}

static void session_release_watchers(struct session *session)
{
	list_for_each(struct watcher, watcher, &session->daemon->watchers, in_daemon)
		if (watcher->session == session)
			watcher->session = NULL;
	list_for_each(struct view_stream, stream, &session->streams, in_session)
		view_stream_free(stream);
}

void session_end(struct session *session, const char *reason, const char *message)
{
	struct error words;

	if (session->state == STATE_ENDED)
		return;

	error_format(&words, REASON_FAILED, "%s%s%s", reason, message ? ": " : "", message ?: "");
	message = message ? words.message + MIN(strlen(reason) + 2, strlen(words.message)) : NULL;
	if (session->sampler)
		barrier_leave(session);
	session_enter(session, STATE_ENDED, words.message, now_ns());
	list_for_each(struct view_stream, stream, &session->streams, in_session)
		view_stream_end(stream, reason, message);

	session_release_watchers(session);
	session_leave_target(session);
	session->command_exit = event_drop(session->command_exit);
	closep(&session->command_fd);
}

void session_finish(struct session *session, const char *reason, const char *message)
{
	session_end(session, reason, message);
	if (session->kind != SESSION_RECORD || !streq(reason, "exited"))
		session_log(session, streq(reason, "error") ? LOG_ERR : LOG_INFO, "end",
			    "has ended: %s", session->reason ?: reason);
	if (session->kind == SESSION_RECORD)
		session_free(session);
}

struct session *session_free(struct session *session)
{
	if (!session)
		return NULL;

	session_end(session, "stopped", NULL);
	list_remove(&session->in_daemon);
	history_unref(session->history);
	account_unref(session->account);
	json_object_put(session->config);
	json_object_put(session->draft);
	session_config_done(&session->configured);
	spec_done(&session->spec);
	table_done(&session->offline);
	free(session->duplicates);
	free(session->reason);
	free(session->name);
	free(session);
	return NULL;
}

void sessions_shut_down(struct daemon *daemon)
{
	list_for_each(struct session, session, &daemon->sessions, in_daemon) {
		session_end(session, "shutdown", NULL);
		session_free(session);
	}
}

static void session_command_exited(int fd, short what, void *context)
{
	struct session *session = context;

	/* Its last records may say that it ran a setuid program. */
	if (session->target)
		target_drain(session->target);
	session_finish(session,
		       session->target && session->target->owner_check.lost_target ? "detached"
										   : "exited",
		       NULL);
}

/* To learn when another's process exits is a small thing, but still not the client's to know. */
static int session_hold_command(struct session *session, struct error *err)
{
	const uint32_t pid = (uint32_t)session->command;
	struct thread_facts facts;
	int r;

	session->command_fd = pidfd_open(session->command, 0);
	if (session->command_fd < 0)
		return error_set(
			err, -errno,
			errno == ESRCH || errno == EINVAL || errno == ENOENT ? REASON_NOT_FOUND
									     : REASON_FAILED,
			"cannot hold on to the command, process %u: %s", pid, strerror(errno));
	r = ptrace_access_check(session->owner.level == LEVEL_ROOT ? NULL : &session->owner, pid,
				pid, &facts, err);
	if (r < 0)
		return r;

	session->command_exit = event_watch(session->daemon->base, session->command_fd, EV_READ,
					    session_command_exited, session);
	return session->command_exit ? 0 : error_oom(err);
}

/* An ended session makes way for a new one, the oldest first. */
static int session_check_count(struct session *session, struct error *err)
{
	struct daemon *daemon = session->daemon;
	const uint64_t most = daemon->config->limits.max_sessions;
	uint64_t count = account_usage(daemon, session->account, NULL).sessions;

	if (session->account->unlimited)
		return 0;
	list_for_each(struct session, old, &daemon->sessions, in_daemon)
		if (count >= most && old->account == session->account &&
		    old->state == STATE_ENDED && !old->history) {
			session_free(old);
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
static int session_set_target(struct session *session)
{
	struct spec *spec = &session->spec;
	char pid[16];

	if (spec->n_pids || spec->all_cpus || spec->cgroup || session_is_replay(session))
		return 0;
	if (!session->command || spec->cpus)
		return spec->cpus ? 0 : spec_set(spec, SPEC_ALL_CPUS, "yes", NULL);

	session->targets_command = true;
	snprintf(pid, sizeof(pid), "%d", session->command);
	return spec_set(spec, SPEC_PID, pid, NULL);
}

int session_new(struct session **ret, struct daemon *daemon, const struct session_request *request,
		struct error *err)
{
	CLEANUP(session_freep) struct session *session = malloc(sizeof(*session));
	int r;

	if (!session)
		return error_oom(err);

	*session = (struct session){
		.listener.ops = &fanout_ops,
		.daemon = daemon,
		.kind = request->kind,
		.owner = *request->owner,
		.command = request->command,
		.command_fd = -1,
		.raw = request->raw,
		.kernel_start = KERNEL_START,
		.state = STATE_PAUSED,
	};
	list_init(&session->streams);
	session->account = account_get(daemon, request->owner);
	session->name = request->name ? strdup(request->name) : session_make_name(daemon);
	if (!session->account || !session->name || spec_copy(&session->spec, request->spec) < 0 ||
	    session_set_target(session) < 0 || session_keep(session, request->keep) < 0)
		return error_oom(err);

	r = spec_check(&session->spec, err);
	if (r >= 0)
		r = policy_check_spec(daemon->config, &session->owner, &session->spec, err);
	if (r >= 0)
		r = session_check_count(session, err);
	if (r >= 0 && session->command)
		r = session_hold_command(session, err);
	if (r < 0)
		return r;

	list_append(&daemon->sessions, &session->in_daemon);
	*ret = STEAL(session);
	return 0;
}
