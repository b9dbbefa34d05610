/* SPDX-License-Identifier: MIT */
#include "rpc/methods.h"

#include <inttypes.h>

#include "access/account_name.h"
#include "rpc/info.h"
#include "schema/openrpc.h"
#include "session/change.h"
#include "session/names.h"
#include "session/session.h"
#include "session/watch.h"
#include "source/kmod/kmod.h"

void call_done(struct call *call)
{
	waiter_cancel(&call->waiter);
	kernel_names_unref(call->kernel_names);
	pid_namespace_free(call->pid_ns);
	json_object_put(call->result);
	buf_done(&call->text);
	spec_done(&call->params.spec);
	where_free(call->params.view.filter);
}

/* If the call has given it a spec, also logs what the session samples now. */
static void call_audit(const struct call *call, const struct session *session)
{
	const char *action = call->routine ? NULL : call->method->action;
	CLEANUP(json_object_putp) struct json_object *spec = json_object_new_object();
	const struct session_name name = session_name_for(session, NULL);
	const struct audit audit = { action, name.s, .has_client = true, .uid = call->peer->uid,
				     .pid = call->peer->pid };
	CLEANUP(buf_done) struct buf text = { 0 };

	if (!action || !log_limit_allows(&call->connection->account->log_limit, 200, 10 * NS_PER_S))
		return;
	if (call->method->takes & TAKES_SPEC) {
		spec_to_json(session_spec(session), spec);
		buf_puts(&text, " ");
		buf_add_json_value(&text, spec);
	}
	log_audit(LOG_INFO, &audit, "uid %u: %s %s%s", call->peer->uid, action, name.s,
		  buf_string(&text));
}

static void call_changed(struct waiter *waiter, struct session *session, int r,
			 const struct error *err)
{
	struct call *call = container_of(waiter, struct call, waiter);

	if (r < 0)
		call->err = *err;
	else if (call->then)
		r = call->then(call, session, &call->err);
	else
		call->result = status_new(session, call->peer);
	call->r = r;
	if (call->r == 0)
		call_audit(call, session);
	job_start(&call->connection->job);
}

/* Asks for a change. If it succeeds, call->then follows, and the call is logged. */
static int call_change(struct call *call, struct session *session,
		       const struct change_request *request)
{
	call->waiter.done = call_changed;
	change_submit(session, request, &call->waiter);
	return STEP_WAIT;
}

static int call_find(struct call *call, bool change, struct session **ret, struct error *err)
{
	if (!call->params.name)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "`name` is missing; session.status lists the sessions");
	/* The name may begin with the caller's own. */
	if (strchr(call->params.name, '/') && account_name_step(call->connection->account))
		return STEP_WAIT;
	return session_find(ret, call->sessions, call->peer, call->params.name, change, err);
}

static int then_begin_stream(struct call *call, struct session *session, struct error *err)
{
	struct connection *connection = call->connection;
	struct json_object *result = json_object_new_object();
	CLEANUP(buf_done) struct buf opening = { 0 };
	int r;

	connection->stream = ++connection->all->last_stream;
	json_set_string(result, "session", session_name_for(session, call->peer).s);
	json_set_uint(result, "stream", connection->stream);
	message_add_result(&opening, call->request.id, result);
	buf_puts(&opening, "\n");
	r = watch_new(&connection->watch, session, &call->params.view, &connection->outbox,
		      &opening, err);
	if (r < 0 && call->params.view.owner)
		change_discard(session);
	return r;
}

/* A stream must not begin before the names of kernel functions are read. */
static int call_wait_for_names(struct call *call, struct error *err)
{
	if (!call->params.view.symbols || call->peer->level == LEVEL_USER)
		return 0;
	call->kernel_names = call->kernel_names ?: kernel_names_get();
	return kernel_names_wait(call->kernel_names, err);
}

/* Finds the processes that a client in a container means. */
static int call_find_pids(struct call *call, struct error *err)
{
	const struct params *params = &call->params;
	int r;

	if (!params->spec.n_pids && !params->command)
		return 0;
	r = policy_check_pids(call->peer, err);
	if (r < 0 || !call->peer->pid_ns)
		return r;
	if (!call->pid_ns)
		r = pid_namespace_new(&call->pid_ns, call->peer, params->spec.pids,
				      params->spec.n_pids, (pid_t)params->command, err);
	return r ?: pid_namespace_find_step(call->pid_ns, err);
}

static int call_start(struct call *call, enum session_kind kind, struct error *err)
{
	const struct params *params = &call->params;
	struct session_request request = {
		kind,	      params->name,	      call->peer,      &params->spec,
		params->keep, (pid_t)params->command, params->view.raw
	};
	struct session *session;
	int r = account_name_step(call->connection->account) ?: call_find_pids(call, err);

	if (r)
		return r;
	request.pid_ns = STEAL(call->pid_ns);
	r = session_new(&session, call->sessions, &request, err);
	if (r)
		return r;
	r = watch_check(session, &call->params.view, err);
	if (r < 0) {
		change_discard(session);
		return r;
	}
	return call_change(call, session, &(struct change_request){ CHANGE_START });
}

static int method_record(struct call *call, struct error *err)
{
	if (call->params.view.raw && call->peer->level != LEVEL_ROOT)
		return error_set(
			err, -EACCES, REASON_DENIED,
			"a DS dump holds kernel addresses and everyone's registers, so it is "
			"for root only");
	call->then = then_begin_stream;
	return call_wait_for_names(call, err) ?: call_start(call, SESSION_RECORD, err);
}

static int method_start(struct call *call, struct error *err)
{
	if (!call->params.name)
		return error_set(err, -EINVAL, REASON_INVALID, "`name` is missing; choose one");
	if (call->params.keep > KEEP_MAX)
		return error_set(err, -EINVAL, REASON_INVALID, "`keep` is at most 24h");
	return session_check_name(call->sessions, call->peer, call->params.name, err)
		       ?: call_start(call, SESSION_NAMED, err);
}

static int method_watch(struct call *call, struct error *err)
{
	struct session *session;
	int r = call_find(call, false, &session, err) ?: watch_check(session, &call->params.view, err) ?: call_wait_for_names(call, err);

	if (r)
		return r;
	call->then = then_begin_stream;
	call->routine = policy_owns(call->peer, session_ownership(session));
	return call_change(call, session, &(struct change_request){ CHANGE_FLUSH });
}

static int method_set(struct call *call, struct error *err)
{
	const struct spec *spec = &call->params.spec;
	struct session *session;
	int r = call_find(call, true, &session, err);

	if (r == 0 && !spec->given)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "nothing to change; give a period, events or another option");
	return r ?: spec_check(spec, err)
		 ?: call_change(call, session, &(struct change_request){ CHANGE_SET, CAUSE_SET, spec, .partial = true });
}

/* Makes the method's change to the session that the call names. */
static int method_change(struct call *call, struct error *err)
{
	struct session *session;

	return call_find(call, true, &session, err)
		       ?: call_change(call, session, &call->method->change);
}

static int call_stop_session(struct call *call, struct session *session)
{
	const struct change_request request = { CHANGE_END, .reason = "stopped",
						.frees = !session_ownership(session)->configured };

	return call_change(call, session, &request);
}

static struct watch *call_find_stream(const struct call *call)
{
	const struct peer *peer = call->peer;

	list_for_each(struct connection, other, &call->connection->all->all, in_connections)
		if (other->watch && other->stream == call->params.stream &&
		    (peer->level == LEVEL_ROOT ||
		     (policy_shares_names(&other->peer, peer) && other->peer.level <= peer->level)))
			return other->watch;
	return NULL;
}

static int then_end_stream(struct call *call, struct session *session, struct error *err)
{
	struct watch *watch = call_find_stream(call);

	if (watch)
		watcher_end(&watch->watcher, "stopped", NULL);
	call->result = session ? status_new(session, call->peer) : json_object_new_object();
	return 0;
}

static int call_stop_stream(struct call *call, struct error *err)
{
	struct watch *watch = call_find_stream(call);
	struct session *session = watch ? watch->session : NULL;

	if (!watch || (session && !policy_may_watch(call->peer, session_ownership(session))))
		return error_set(err, -ENOENT, REASON_NOT_FOUND,
				 "you have no stream %" PRIu64 "; it may have ended",
				 call->params.stream);
	if (!session)
		return then_end_stream(call, NULL, err);
	if (watch->owner)
		return call_stop_session(call, session);
	call->then = then_end_stream;
	call->routine = true;
	return call_change(call, session, &(struct change_request){ CHANGE_FLUSH });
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

	if (!call->params.name)
		return status_list_step(call->sessions, call->peer, false, &call->cursor,
					&call->text);
	r = call_find(call, false, &session, err);
	if (r)
		return r;
	call->result = json_object_new_object();
	json_append(json_set(call->result, "sessions", json_object_new_array()),
		    status_new(session, call->peer));
	return 0;
}

static int method_dump(struct call *call, struct error *err)
{
	if (account_is_full(call->connection->account))
		return error_set(err, -EDQUOT, REASON_QUOTA,
				 "your queues are at their quota; read or close your other "
				 "connections");
	return status_list_step(call->sessions, call->peer, true, &call->cursor, &call->text);
}

static int method_info(struct call *call, struct error *err)
{
	int r = poller_survey(&call->sessions->poller, err);

	if (r >= 0)
		call->result = info_new(call->sessions, call->peer, call->connection->account);
	return r;
}

static int method_events(struct call *call, struct error *err)
{
	struct poller *poller = &call->sessions->poller;
	int r = poller_survey(poller, err);

	if (r < 0)
		return r;
	call->result = json_object_new_object();
	json_set(call->result, "events", machine_events_json(poller->host.machine, kmod_offers));
	return 0;
}

static int method_discover(struct call *call, struct error *err)
{
	return json_parse(openrpc_document(), strlen(openrpc_document()), &call->result, err);
}

/* clang-format off */
const struct method methods[] = {
	{ "session.record", method_record, TAKES_SPEC | TAKES_VIEW | TAKES_COMMAND, "record" },
	{ "session.start", method_start, TAKES_NAME | TAKES_SPEC | TAKES_KEEP, "start" },
	{ "session.watch", method_watch, TAKES_NAME | TAKES_VIEW | TAKES_LAST, "watch" },
	{ "session.set", method_set, TAKES_NAME | TAKES_SPEC, "set" },
	{ "session.flush", method_change, TAKES_NAME, NULL,
	  { CHANGE_FLUSH, .needs_live = true } },
	{ "session.pause", method_change, TAKES_NAME, "pause",
	  { CHANGE_SUSPEND, .state = STATE_PAUSED, .message = "by request" } },
	{ "session.resume", method_change, TAKES_NAME, "resume", { CHANGE_START, CAUSE_RESUME } },
	{ "session.stop", method_stop, TAKES_NAME | TAKES_STREAM, "stop" },
	{ "session.status", method_status, TAKES_NAME },
	{ "daemon.info", method_info, 0 },
	{ "daemon.events", method_events, 0 },
	{ "daemon.dump", method_dump, 0 },
	{ "rpc.discover", method_discover, 0 },
	{ 0 },
};
/* clang-format on */
