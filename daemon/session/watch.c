/* SPDX-License-Identifier: MIT */
#include "session/watch.h"

#include "access/policy.h"
#include "session/barrier.h"
#include "session/fanout.h"
#include "session/status.h"
#include "core/timer.h"

void watch_done(struct watch *watch)
{
	if (watch->stream && list_empty(&watch->stream->watchers))
		view_stream_free(watch->stream);
	playback_free(watch->playback);
	event_drop(watch->timer);
	buf_done(&watch->opening);
}

void watch_stop(struct watcher *watcher, const char *reason)
{
	struct session *session = watcher->session;

	if (session && watcher->owner) {
		session_end(session, reason, NULL);
		session_free(session);
		return;
	}
	if (session)
		barrier_flush(session);
	watcher_end(watcher, reason, NULL);
}

static void watch_expire(int fd, short what, void *watcher)
{
	watch_stop(watcher, "duration");
}

static void watch_detach(struct watcher *watcher)
{
	struct session *session = STEAL(watcher->session);

	list_remove(&watcher->in_stream);
	if (!session)
		return;
	if (watcher->owner) {
		session_free(session);
		return;
	}

	list_for_each(struct view_stream, stream, &session->streams, in_session)
		if (list_empty(&stream->watchers))
			view_stream_free(stream);
	fanout_pace(session);
	if (session_is_replay(session))
		target_kick(session->target);
}

void watch_progress(struct watcher *watcher)
{
	if (watcher->ended) {
		watch_detach(watcher);
		watcher->playback = playback_free(watcher->playback);
		return;
	}

	watcher_catch_up(watcher);
	if (watcher->playback)
		playback_kick(watcher->playback);
	else if (watcher->paced && watcher_is_hungry(watcher))
		target_kick(watcher->session->target);
}

void watch_leave(struct watcher *watcher)
{
	if (!watcher->outbox)
		return;
	watch_detach(watcher);
	playback_free(watcher->playback);
	watcher_done(watcher);
}

static int watch_check_where(const struct view_stream_request *wish, struct error *err)
{
	CLEANUP(where_freep) struct where *where = NULL;

	if (!wish->where)
		return 0;
	return where_parse(&where, wish->where, err) ?: policy_check_where(&wish->view, where, err);
}

static void add_json(struct buf *lines, struct json_object *json)
{
	buf_add_json(lines, json);
	json_object_put(json);
}

static int watch_prepare_history(struct watch *watch, struct watcher *watcher,
				 const struct watch_request *request,
				 const struct view_stream_request *wish, struct error *err)
{
	struct session *session = watch->session;
	struct json_object *header, *facts;
	uint64_t now, held;
	bool shortened;
	int r;

	if (!session->history)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "session %s keeps no history; start it with --keep",
				 session->name);
	if (!session->gen)
		return session_check_live(session, err);
	if (session->target)
		barrier_flush(session);

	/* The history of a session that has ended ends with it. */
	now = session->target ? now_ns() : session->state_since;
	held = history_held(session->history, now, request->last, &shortened);
	r = playback_new(&watch->playback, session->history, wish, now - held,
			 watcher->outbox->account, err);
	if (r < 0)
		return r;

	header = status_header(session, watcher->peer, request);
	facts = json_set(header, "history", json_object_new_object());
	json_set_uint(facts, "asked_ns", request->last);
	json_set_uint(facts, "held_ns", held);
	json_set_bool(facts, "shortened", shortened);
	if (shortened)
		status_add_notice(header, "the memory cap has shortened the history; use a longer "
					  "period, or have history-size raised");
	else if (request->last > session->history->keep)
		status_add_notice(header, "the session keeps less than was asked for");
	if (session->target && session->state != STATE_RUNNING &&
	    session->state_since < now - held) {
		struct error words;

		error_format(&words, REASON_FAILED,
			     "the session was in the state '%s' all that time: %s",
			     session_state_names[session->state], session->reason ?: "");
		status_add_notice(header, words.message);
	}
	add_json(&watch->opening, header);
	return 0;
}

/* What began before the watcher came, and is not over. */
static void watch_add_states(const struct session *session, struct buf *lines)
{
	if (session->state != STATE_RUNNING && session->state != STATE_WAITING)
		add_json(lines, record_state_new(session_state_names[session->state], true,
						 session->state_since, session->reason));
	table_for_each(slot, &session->offline) {
		struct json_object *state =
			record_state_new("cpu-offline", true, (uintptr_t)slot->value, NULL);

		json_set_uint(state, "cpu", slot->key);
		add_json(lines, state);
	}
}

static int watch_prepare_live(struct watch *watch, struct watcher *watcher,
			      const struct watch_request *request,
			      const struct view_stream_request *wish, struct error *err)
{
	struct session *session = watch->session;
	int r = session_check_live(session, err);

	if (r < 0)
		return r;

	list_for_each(struct view_stream, stream, &session->streams, in_session)
		if (view_stream_matches(stream, wish))
			watch->stream = stream;
	if (!watch->stream)
		r = view_stream_new(&watch->stream, session->daemon, wish,
				    session->target->kind != TARGET_WIDE, err);
	if (r < 0)
		return r;

	watch->duration = request->duration;
	if (request->duration &&
	    !(watch->timer = timer_new(session->daemon->base, watch_expire, watcher)))
		return error_oom(err);

	/* A session that this request has made is streamed from its first sample. */
	if (!watcher->owner)
		barrier_flush(session);
	add_json(&watch->opening, status_header(session, watcher->peer, request));
	if (session->config)
		buf_add_json(&watch->opening, session->config);
	watch_add_states(session, &watch->opening);
	return 0;
}

int watch_prepare(struct watch *watch, struct session *session, struct watcher *watcher,
		  const struct watch_request *request, struct error *err)
{
	struct view_stream_request wish = { policy_view(watcher->peer, session), request->where };
	int r;

	wish.view.fields = request->fields;
	wish.view.raw = request->raw;
	wish.symbols =
		request->symbols && (wish.view.allowed & HAS(SYM)) && !session_is_replay(session);
	watch->session = session;

	r = watch_check_where(&wish, err);
	if (r >= 0)
		r = (request->last ? watch_prepare_history
				   : watch_prepare_live)(watch, watcher, request, &wish, err);
	return r >= 0 && watch->opening.failed ? error_oom(err) : r;
}

void watch_begin(struct watch *watch, struct watcher *watcher)
{
	struct session *session = watch->session;
	struct view_stream *stream = STEAL(watch->stream);

	if (watch->playback) {
		playback_start(STEAL(watch->playback), watcher, &watch->opening);
		return;
	}

	watcher->session = session;
	watcher->paced = session_is_replay(session);
	watcher->timer = STEAL(watch->timer);
	if (watcher->timer)
		timer_arm(watcher->timer, watch->duration);

	list_remove(&stream->in_session);
	list_append(&session->streams, &stream->in_session);
	stream->gen = session->gen;
	stream->dropped = &session->balance.lost[STAGE_CLIENT];
	view_stream_join(stream, session->target->tasks, watcher, &watch->opening);
	fanout_name_watchers(session);

	if (session->state == STATE_WAITING)
		session_resume(session, CAUSE_START, NULL);
	fanout_pace(session);
	target_kick(session->target);
}
