/* SPDX-License-Identifier: MIT */
#include "session/state.h"

#include <stdarg.h>

#include "delivery/meter.h"
#include "session/fanout.h"
#include "session/names.h"
#include "session/saved.h"

/* The states in which a session could sample and does not. */
static const struct {
	enum condition condition;
	enum unsampled cause;
} idle_states[STATE_COUNT] = {
	[STATE_PAUSED] = { CONDITION_PAUSED, UNSAMPLED_PAUSED },
	[STATE_THROTTLED] = { CONDITION_THROTTLED, UNSAMPLED_THROTTLED },
	[STATE_ERROR] = { CONDITION_ERROR, UNSAMPLED_ERROR },
	[STATE_WAITING] = { CONDITION_WAITING, UNSAMPLED_WAITING },
	[STATE_YIELDED] = { CONDITION_YIELDED, UNSAMPLED_YIELDED },
};

const char *const session_state_names[STATE_COUNT] = {
	"running", "paused", "throttled", "error", "waiting", "ended", "yielded",
};

void session_log(const struct session *session, int priority, const char *action,
		 const char *format, ...)
{
	const struct session_name name = session_name_for(session, NULL);
	char text[1536];
	va_list args;

	if (session->kind != SESSION_CONFIG &&
	    !log_limit_allows(&session->sessions->audit_limit, 1000, 10 * NS_PER_S))
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	log_audit(priority, &(struct audit){ .action = action, .session = name.s }, "session %s %s",
		  name.s, text);
}

bool session_state_record(const struct session *session, struct state_record *ret)
{
	*ret = (struct state_record){ idle_states[session->state].condition, true,
				      .time = session->state_since, .reason = session->reason };
	/* A replay misses nothing while it waits for a watcher. */
	return ret->condition && ret->time &&
	       !(session->state == STATE_WAITING && session_is_replay(session));
}

uint64_t session_idle_ns(const struct session *session, enum unsampled cause)
{
	struct state_record record;

	if (!session_state_record(session, &record) || idle_states[session->state].cause != cause)
		return 0;
	return now_ns() - record.time;
}

void session_enter(struct session *session, enum session_state state, const char *reason,
		   uint64_t time)
{
	const enum session_state old = session->state;
	struct state_record record;

	if (session_state_record(session, &record)) {
		record.active = false;
		record.duration = time - record.time;
		record.time = time;
		fanout_count_unsampled(session, idle_states[old].cause, record.duration);
		fanout_state(session, &record);
	}

	string_replace(&session->reason, reason);
	session->state = state;
	session->state_since = time;
	if (session_state_record(session, &record))
		fanout_state(session, &record);
	fanout_flush(session);
	if (session->meter) {
		session->meter->state = session_state_names[state];
		session->meter->idle_cause = idle_states[state].cause;
		session->meter->idle_since = session_state_record(session, &record) ? time : 0;
	}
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

static void cost_add(struct cost *sum, const struct input *input)
{
	sum->descriptors += input ? input->sampler->cost.descriptors : 0;
	sum->memory += input ? input->sampler->cost.memory : 0;
}

struct usage session_usage(const struct sessions *sessions, const struct account *account,
			   const struct session *except)
{
	struct usage usage = { 0 };

	sessions_for_each(session, sessions) {
		const struct target *target = session->target;

		if (account ? session->account != account : session->account->unlimited)
			continue;
		usage.sessions += !session->discarded;
		if (session != except) {
			cost_add(&usage.cost, session->input);
			cost_add(&usage.cost, session->next);
		}
		if (target && target->kind == TARGET_TASKS) {
			cost_add(&usage.cost, target->tracker
						      ?: session != except ? target->next_tracker
									   : NULL);
			usage.tables += target_memory(target) * (session->pid_ns ? 2 : 1);
		}
	}
	return usage;
}

struct cost session_allowance(const struct session *session)
{
	const struct account *account = session->account;

	return account_allowance(account, session_usage(session->sessions, account, session).cost,
				 session_usage(session->sessions, NULL, session).cost);
}

static void session_drop_command(struct session *session)
{
	session->command_exit = event_drop(session->command_exit);
	closep(&session->command_fd);
}

void session_end(struct session *session, const char *reason, const char *message)
{
	struct error words;

	error_format(&words, REASON_FAILED, "%s%s%s", reason, message ? ": " : "", message ?: "");
	session_enter(session, STATE_ENDED, words.message, now_ns());
	list_for_each(struct view_stream, stream, &session->views.all, in_session) {
		view_stream_end(stream, reason, message);
		view_stream_free(stream);
	}
	list_for_each(struct watch, watch, &session->watches, in_session) {
		watch->session = NULL;
		list_remove(&watch->in_session);
	}
	session_drop_command(session);
}

void session_free(struct session *session)
{
	if (session->meter && session->state_since)
		session->meter->state = NULL;
	session_drop_command(session);
	list_remove(&session->in_sessions);
	history_unref(session->history);
	pid_namespace_free(session->pid_ns);
	account_unref(session->account);
	json_object_put(session->config_json);
	buf_done(&session->config_line);
	session_config_done(&session->configured);
	spec_done(&session->spec);
	table_done(&session->offline);
	free(session->duplicates);
	free(session->reason);
	free(session->name);
	free(session);
}
