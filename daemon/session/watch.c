/* SPDX-License-Identifier: MIT */
#include "session/watch.h"

#include "record/encode.h"
#include "session/change.h"
#include "session/fanout.h"
#include "session/state.h"
#include "session/status.h"

static void watch_flushed(struct waiter *waiter, struct session *session, int r,
			  const struct error *err)
{
	watcher_end(&container_of(waiter, struct watch, flush)->watcher, "duration", NULL);
}

static void watch_expire(int fd, short what, void *context)
{
	struct watch *watch = context;

	watch->flush.done = watch_flushed;
	if (watch->session && watch->owner)
		change_end(watch->session, "duration");
	else if (watch->session)
		change_submit(watch->session, &(struct change_request){ CHANGE_FLUSH },
			      &watch->flush);
}

static void watch_detach(struct watch *watch)
{
	struct session *session = STEAL(watch->session);

	list_remove(&watch->watcher.in_stream);
	list_remove(&watch->in_session);
	watch->playback = playback_free(watch->playback);
	watch->timer = event_drop(watch->timer);
	waiter_cancel(&watch->flush);
	if (!session)
		return;

	list_for_each(struct view_stream, stream, &session->views.all, in_session)
		if (list_empty(&stream->watchers))
			view_stream_free(stream);
	fanout_pace(session);
	if (watch->owner)
		change_end(session, "stopped");
	else if (session_is_replay(session) && session->target)
		target_kick(session->target);
}

void watch_progress(struct watch *watch)
{
	if (watch->watcher.ended) {
		watch_detach(watch);
		return;
	}

	watcher_catch_up(&watch->watcher);
	if (watch->playback)
		playback_kick(watch->playback);
	else if (watch->watcher.paced && watcher_has_room(&watch->watcher) &&
		 watch->session->target)
		target_kick(watch->session->target);
}

void watch_free(struct watch *watch)
{
	if (!watch)
		return;
	watch_detach(watch);
	watcher_done(&watch->watcher);
	free(watch);
}

int watch_check(const struct session *session, struct watch_request *request, struct error *err)
{
	const struct view view = policy_view(request->peer, &session->access);
	int r = request->where && !request->filter
			? where_parse(&request->filter, request->where, err)
			: 0;

	if (!request->filter)
		return r;
	if (request->fields == FIELDS_DEFAULT)
		request->fields |= where_fields(request->filter);
	return policy_check_where(&view, request->filter, err);
}

/* Without PERF_FORMAT_LOST, any stream may lack its last samples. */
static bool loss_is_uncounted(const struct session *session)
{
	return !session_is_replay(session) &&
	       (session->sessions->poller.host.machine->flags & MACHINE_NO_LOST_COUNT);
}

static int watch_begin_history(struct watch *watch, struct session *session,
			       const struct watch_request *request,
			       struct view_stream_request *view, struct buf *opening,
			       struct error *err)
{
	const struct window window = { request->since, request->until ?: UINT64_MAX };
	const bool by_clock = request->since || request->until;
	CLEANUP(json_object_putp) struct json_object *header = NULL;
	struct json_object *facts;
	struct window holds;
	uint64_t now, held;
	bool shortened;
	int r;

	if (!session->history)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "session %s keeps no history; start it with --keep",
				 session->name);
	if (!session->config.gen && !session->target)
		return session_check_live(session, err);

	if (window.since >= window.until || (request->last && by_clock))
		return error_set(err, -EINVAL, REASON_INVALID,
				 "give either `last`, or a `since` that is before `until`");

	/* The history of a session that has ended ends with it. */
	now = session->target ? now_ns() : session->state_since;
	held = history_held(session->history, now, request->last ?: UINT64_MAX, &shortened);
	r = playback_new(&watch->playback, session->history, view, now - held, window,
			 watch->watcher.outbox->account, err);
	if (r < 0)
		return r;

	header = status_header(session, request->peer, view);
	json_set_long(header, "realtime_offset_ns", playback_realtime_offset(watch->playback));
	holds = wall_clock_span(&session->history->clock, now - held, now);
	shortened &= window.since < holds.since;
	facts = json_set(header, "history", json_object_new_object());
	json_set_uint(facts, "asked_ns",
		      request->last
			      ?: window_overlap(window,
						(struct window){ request->since ?: holds.since,
								 request->until ?: holds.until }));
	json_set_uint(facts, "held_ns", by_clock ? window_overlap(window, holds) : held);
	json_set_bool(facts, "shortened", shortened);
	if (request->peer->level != LEVEL_USER)
		origins_to_header(&session->history->origins, header);
	window_to_json(holds, facts, "holds");
	if (by_clock)
		window_to_json(window, header, "window");
	if (shortened)
		json_add_notice(header, "the memory cap has shortened the history; use a longer "
					"period, or have history-size raised");
	else if (request->last > session->history->keep)
		json_add_notice(header, "the session keeps less than was asked for");
	if (session->target && session->state != STATE_RUNNING &&
	    (session->state_since < now - held ||
	     wall_clock_at(&session->history->clock, session->state_since) < window.since))
		json_add_notice(header, "the session was in the state '%s' all that time: %s",
				session_state_names[session->state], session->reason ?: "");
	buf_add_json(opening, header);
	playback_start(watch->playback, &watch->watcher, opening);
	return 0;
}

/* The config and the states that began before the watcher came, and are not over. */
static void watch_add_present(const struct session *session, struct buf *lines)
{
	struct record record = { RECORD_STATE, .json = NULL };

	buf_puts(lines, session->config.line ?: "");
	if (session_state_record(session, &record.state))
		encode_control(&record, lines);
	if (loss_is_uncounted(session))
		encode_control(&(struct record){ RECORD_LOST, .lost = { .gen = session->config.gen,
									.cpu = -1,
									.stage = STAGE_KERNEL } },
			       lines);
	table_for_each(slot, &session->offline) {
		record.state = (struct state_record){ CONDITION_CPU_OFFLINE, true, .has_cpu = true,
						      .cpu = (uint32_t)slot->key,
						      .time = (uintptr_t)slot->value };
		encode_control(&record, lines);
	}
}

static int watch_begin_live(struct watch *watch, struct session *session,
			    const struct watch_request *request, struct view_stream_request *view,
			    struct buf *opening, struct error *err)
{
	struct account *account = watch->watcher.outbox->account;
	struct view_stream *stream = view_set_find(&session->views, account, view);
	CLEANUP(json_object_putp) struct json_object *header = NULL;
	int r = session_check_live(session, err);

	if (r < 0)
		return r;
	stream = stream ?: view_stream_new(view, session->target->kind != TARGET_WIDE);

	watch->session = session;
	watch->owner = request->owner;
	watch->pid = request->peer->pid;
	watch->watcher.paced = session_is_replay(session);
	list_append(&session->watches, &watch->in_session);
	if (request->duration) {
		watch->timer = timer_new(watch_expire, watch);
		timer_arm(watch->timer, request->duration);
	}

	header = status_header(session, request->peer, view);
	buf_add_json(opening, header);
	watch_add_present(session, opening);
	if (!stream->account)
		view_set_add(&session->views, stream, account);
	stream->gen = session->config.gen;
	stream->dropped = &session->balance.lost[STAGE_CLIENT];
	fanout_name_watchers(session); /* first, since the opening wakes the client */
	view_stream_join(stream, session_tasks(session), &watch->watcher, opening);

	if (session->state == STATE_WAITING && session_is_replay(session))
		session_enter(session, STATE_RUNNING, NULL, now_ns());
	fanout_pace(session);
	return 0;
}

int watch_new(struct watch **ret, struct session *session, struct watch_request *request,
	      struct outbox *outbox, struct buf *opening, struct error *err)
{
	struct view_stream_request view = { policy_view(request->peer, &session->access),
					    request->where };
	struct watch *watch = calloc(1, sizeof(*watch));
	int r;

	view.view.fields = request->fields;
	view.view.where = STEAL(request->filter);
	view.view.raw = request->raw;
	view.symbols =
		request->symbols && (view.view.allowed & HAS(SYM)) && !session_is_replay(session);
	watcher_init(&watch->watcher, outbox);
	watch->watcher.balance.inexact = loss_is_uncounted(session);
	r = (request->last || request->since || request->until
		     ? watch_begin_history
		     : watch_begin_live)(watch, session, request, &view, opening, err);
	where_free(view.view.where);
	if (r < 0)
		watch_free(watch);
	else
		*ret = watch;
	return r;
}
