/* SPDX-License-Identifier: MIT */
#include "rpc/methods.h"

#include <inttypes.h>

#include "access/policy.h"
#include "rpc/info.h"
#include "schema/openrpc.h"
#include "session/names.h"
#include "session/status.h"
#include "source/kmod/kmod.h"

void call_begin_stream(struct call *call)
{
	watch_begin(&call->watch, &call->connection->watcher);
	call->watch.session = call->made = NULL;
}

void call_done(struct call *call)
{
	if (call->watch.session)
		watcher_done(&call->connection->watcher);
	watch_done(&call->watch);
	session_free(call->made);
	json_object_put(call->result);
	params_done(&call->params);
}

/* With @detail, also logs what the session samples now. */
static void call_audit(const struct call *call, const struct session *session, const char *action,
		       bool detail)
{
	CLEANUP(json_object_putp) struct json_object *spec = NULL;
	const struct session_name name = session_name_for(session, NULL);
	const struct audit audit = { action, name.s, .has_client = true, .uid = call->peer->uid,
				     .pid = call->peer->pid };
	CLEANUP(buf_done) struct buf text = { 0 };

	if (!log_limit_allows(&call->connection->account->log_limit, 200, 10 * NS_PER_S))
		return;
	if (detail && (spec = json_object_new_object())) {
		spec_to_json(&session->spec, spec);
		buf_puts(&text, " ");
		buf_add_json_value(&text, spec);
	}
	log_audit(LOG_INFO, &audit, "uid %u: %s %s%s", call->peer->uid, action, name.s,
		  buf_string(&text));
}

static int call_find(struct call *call, bool change, struct session **ret, struct error *err)
{
	if (!call->params.name)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "`name` is missing; session.status lists the sessions");
	return session_find(ret, call->daemon, call->peer, call->params.name, change, err);
}

static int call_reply_status(struct call *call, const struct session *session)
{
	call->result = status_new(session, call->peer, false);
	return 0;
}

static int call_prepare_stream(struct call *call, struct session *session, struct error *err)
{
	struct watcher *watcher = &call->connection->watcher;
	const struct params *params = &call->params;
	const struct watch_request request = {
		params->fields, params->where,	  params->symbols,
		params->raw,	params->duration, params->last,
	};
	int r;

	watcher_init(watcher, &call->connection->outbox, call->peer);
	watcher->owner = call->made;
	r = watch_prepare(&call->watch, session, watcher, &request, err);
	if (r < 0)
		return r;

	call->result = json_object_new_object();
	json_set_string(call->result, "session", session_name_for(session, call->peer).s);
	json_set_uint(call->result, "stream", watcher->id);
	return 0;
}

static int call_make_session(struct call *call, enum session_kind kind, struct error *err)
{
	const struct params *params = &call->params;
	const struct session_request request = {
		kind,	      params->name,	      call->peer,  &params->spec,
		params->keep, (pid_t)params->command, params->raw,
	};
	int r = params->spec.n_pids || params->command ? policy_check_pids(call->peer, err) : 0;

	if (r >= 0)
		r = session_new(&call->made, call->daemon, &request, err);
	return r < 0 ? r : session_begin(call->made, err);
}

static int method_record(struct call *call, struct error *err)
{
	CLEANUP(kallsyms_unrefp) struct kallsyms *kallsyms = NULL;
	int r = 0;

	if (call->params.raw && call->peer->level != LEVEL_ROOT)
		return error_set(
			err, -EACCES, REASON_DENIED,
			"a DS dump holds kernel addresses and everyone's registers, so it is "
			"for root only");
	/* Reading them drains the rings, which must not happen between the start and the stream. */
	if (call->params.symbols && call->peer->level != LEVEL_USER)
		r = kallsyms_get(&kallsyms, call->daemon, err);
	if (r >= 0)
		r = call_make_session(call, SESSION_RECORD, err);
	if (r >= 0)
		r = call_prepare_stream(call, call->made, err);
	if (r >= 0)
		call_audit(call, call->made, "record", true);
	return r;
}

static int method_start(struct call *call, struct error *err)
{
	struct session *ended = NULL;
	int r;

	if (!call->params.name)
		return error_set(err, -EINVAL, REASON_INVALID, "`name` is missing; choose one");
	if (call->params.keep > KEEP_MAX)
		return error_set(err, -EINVAL, REASON_INVALID, "`keep` is at most 24h");
	r = session_check_name(call->daemon, call->peer, call->params.name, &ended, err);
	if (r < 0)
		return r;

	/* Its history is given up only for a session that does start. */
	if (ended)
		list_remove(&ended->in_daemon);
	r = call_make_session(call, SESSION_NAMED, err);
	if (r < 0) {
		if (ended)
			list_append(&call->daemon->sessions, &ended->in_daemon);
		return r;
	}
	session_free(ended);
	call_audit(call, call->made, "start", true);
	return call_reply_status(call, STEAL(call->made));
}

static int method_watch(struct call *call, struct error *err)
{
	struct session *session;
	int r = call_find(call, false, &session, err);

	if (r >= 0)
		r = call_prepare_stream(call, session, err);
	if (r >= 0 && !policy_owns(call->peer, session))
		call_audit(call, session, "watch", false);
	return r;
}

static int method_set(struct call *call, struct error *err)
{
	CLEANUP(spec_done) struct spec spec = { 0 };
	struct session *session;
	int r = call_find(call, true, &session, err);

	if (r < 0)
		return r;
	if (!call->params.spec.given)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "nothing to change; give a period, events or another option");
	r = spec_check(&call->params.spec, err);
	if (r < 0)
		return r;
	if (spec_copy(&spec, &session->spec) < 0 || spec_update(&spec, &call->params.spec) < 0)
		return error_oom(err);
	r = session_set(session, &spec, CAUSE_SET, err);
	if (r < 0)
		return r;
	call_audit(call, session, "set", true);
	return call_reply_status(call, session);
}

static int method_flush(struct call *call, struct error *err)
{
	struct session *session;

	return call_find(call, true, &session, err)
		       ?: session_flush(session, err) ?: call_reply_status(call, session);
}

static int method_pause(struct call *call, struct error *err)
{
	struct session *session;
	int r = call_find(call, true, &session, err) ?: session_pause(session, err);

	if (r < 0)
		return r;
	call_audit(call, session, "pause", false);
	return call_reply_status(call, session);
}

static int method_resume(struct call *call, struct error *err)
{
	struct session *session;
	int r = call_find(call, true, &session, err) ?: session_resume(session, CAUSE_RESUME, err);

	if (r < 0)
		return r;
	call_audit(call, session, "resume", false);
	return call_reply_status(call, session);
}

static int call_stop_session(struct call *call, struct session *session)
{
	session_end(session, "stopped", NULL);
	call_audit(call, session, "stop", false);
	call_reply_status(call, session);
	if (session->kind != SESSION_CONFIG)
		session_free(session);
	return 0;
}

static int call_stop_stream(struct call *call, struct error *err)
{
	list_for_each(struct watcher, watcher, &call->daemon->watchers, in_daemon) {
		const bool mine = watcher->peer->uid == call->peer->uid &&
				  watcher->peer->level <= call->peer->level;
		struct session *session = watcher->session;

		if (watcher->id != call->params.stream ||
		    (!mine && call->peer->level != LEVEL_ROOT))
			continue;
		if (session && !policy_may_watch(call->peer, session))
			break;
		if (session && watcher->owner)
			return call_stop_session(call, session);

		watch_stop(watcher, "stopped");
		if (session)
			return call_reply_status(call, session);
		call->result = json_object_new_object();
		return 0;
	}
	return error_set(err, -ENOENT, REASON_NOT_FOUND,
			 "you have no stream %" PRIu64 "; it may have ended", call->params.stream);
}

static int method_stop(struct call *call, struct error *err)
{
	struct session *session;

	if (call->params.stream && call->params.name)
		return error_set(err, -EINVAL, REASON_INVALID, "give `name` or `stream`, not both");
	if (call->params.stream)
		return call_stop_stream(call, err);
	return call_find(call, true, &session, err) ?: call_stop_session(call, session);
}

static int method_status(struct call *call, struct error *err)
{
	struct session *session;
	int r;

	if (!call->params.name) {
		call->result = status_list(call->daemon, call->peer, false);
		return 0;
	}

	r = call_find(call, false, &session, err);
	if (r < 0)
		return r;
	call->result = json_object_new_object();
	json_append(json_set(call->result, "sessions", json_object_new_array()),
		    status_new(session, call->peer, false));
	return 0;
}

static int method_dump(struct call *call, struct error *err)
{
	if (account_is_full(call->connection->account))
		return error_set(err, -EDQUOT, REASON_QUOTA,
				 "your queues are at their quota; read or close your other "
				 "connections");
	call->result = status_list(call->daemon, call->peer, true);
	return 0;
}

static int method_info(struct call *call, struct error *err)
{
	int r = poller_survey(&call->daemon->poller, err);

	if (r >= 0)
		call->result = info_new(call->daemon, call->peer, call->connection->account);
	return r;
}

static int method_events(struct call *call, struct error *err)
{
	struct poller *poller = &call->daemon->poller;
	struct json_object *events;
	int r = poller_survey(poller, err);

	if (r < 0)
		return r;
	call->result = json_object_new_object();
	events = json_set(call->result, "events", machine_events_json(poller->machine));
	for (size_t i = 0; i < json_length(events); i++) {
		struct json_object *event = json_object_array_get_idx(events, i);
		const char *name = json_get_string(event, "name");

		if (name && json_has(event, "reason") && kmod_offers(poller->machine, name)) {
			json_set_bool(event, "available", true);
			json_object_object_del(event, "reason");
		}
	}
	return 0;
}

static int method_discover(struct call *call, struct error *err)
{
	return json_parse(openrpc_document(), strlen(openrpc_document()), &call->result, err);
}

const struct method methods[] = {
	{ "session.record", method_record, TAKES_SPEC | TAKES_VIEW | TAKES_COMMAND },
	{ "session.start", method_start, TAKES_NAME | TAKES_SPEC | TAKES_KEEP },
	{ "session.watch", method_watch, TAKES_NAME | TAKES_VIEW | TAKES_LAST },
	{ "session.set", method_set, TAKES_NAME | TAKES_SPEC },
	{ "session.flush", method_flush, TAKES_NAME },
	{ "session.pause", method_pause, TAKES_NAME },
	{ "session.resume", method_resume, TAKES_NAME },
	{ "session.stop", method_stop, TAKES_NAME | TAKES_STREAM },
	{ "session.status", method_status, TAKES_NAME, true },
	{ "daemon.info", method_info, 0, true },
	{ "daemon.events", method_events, 0, true },
	{ "daemon.dump", method_dump, 0, true },
	{ "rpc.discover", method_discover, 0 },
	{ 0 },
};
