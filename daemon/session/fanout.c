/* SPDX-License-Identifier: MIT */
#include "session/fanout.h"

#include "metrics/meter.h"
#include "session/tick.h"

#define DEFAULT_DELAY (8 * NS_PER_MS)
#define MISSED_LEAST (100 * NS_PER_US) /* less is the skew between two reads */

static struct session *session_of(struct listener *listener)
{
	return container_of(listener, struct session, listener);
}

/*
 * Whether the new sampler has yet to show the access that @duplicate is the old sampler's sample
 * of. A breakpoint's hits are all alike, but there the older event always stamps first.
 */
static bool fanout_awaits_duplicate(const struct sampler *sampler,
				    const struct duplicate *duplicate, uint64_t cpu)
{
	const struct sampler_mark *mark = &sampler->marks[cpu % SAMPLER_MARKS];

	return duplicate->time >= sampler->opened &&
	       (mark->addr != duplicate->addr ||
		(sampler_is_scarce(sampler) && mark->time < duplicate->time));
}

/* Whether the old generation delivered this very access, stamped before a long preemption. */
static inline bool fanout_is_duplicate(struct session *session, const struct sample *sample,
				       uint64_t time)
{
	const uint64_t needs = HAS(CPU) | HAS(TID) | HAS(IP) | HAS(ADDR);
	struct duplicate *duplicate;
	bool same;

	if ((sample->has & needs) != needs || sample->cpu >= session->n_duplicates)
		return false;

	duplicate = &session->duplicates[sample->cpu];
	same = unlikely(duplicate->gen != session->gen) && time < session->duplicate_until &&
	       duplicate->tid == sample->tid && duplicate->ip == sample->ip &&
	       duplicate->addr == sample->addr &&
	       fanout_awaits_duplicate(session->sampler, duplicate, sample->cpu);
	*duplicate =
		(struct duplicate){ session->gen, time, sample->tid, sample->ip, sample->addr };
	return same;
}

static inline bool fanout_is_outside(const struct session *session, const struct sample *sample,
				     uint64_t time)
{
	/* What a stopped sampler flushes without a time of its own was produced before the stop. */
	return time < session->from || (time >= session->until &&
					((sample->has & HAS(TIME)) || !session->sampler->stopped));
}

static void fanout_withhold(struct listener *listener)
{
	struct session *session = session_of(listener);

	session->balance.produced++;
	session->balance.filtered++;
	list_for_each(struct view_stream, stream, &session->streams, in_session)
		view_stream_skip(stream);
}

static void fanout_sample(struct listener *listener, const struct process *process,
			  struct record *record, uint64_t time)
{
	struct session *session = session_of(listener);
	const struct tasks *tasks = session->target->tasks;
	struct sample *sample = &record->sample;

	if (unlikely(fanout_is_outside(session, sample, time)) ||
	    unlikely(fanout_is_duplicate(session, sample, time))) {
		/* What came before the session began fell into no gap of its. */
		if (session->stopped || time >= session->from)
			fanout_withhold(listener);
		return;
	}

	session->balance.produced++;
	sample->gen = session->gen;
	sample->has |= HAS(GEN);
	if (session->meter)
		meter_sample(session->meter, record, &session->configured.spec);
	if (session->history)
		history_sample(session->history, tasks, process, record, time);
	for (struct list *at = session->streams.next; at != &session->streams; at = at->next)
		view_stream_sample(container_of(at, struct view_stream, in_session), tasks, process,
				   record);
}

static void fanout_lost(struct session *session, struct lost_record *lost)
{
	struct stats *stats = &session->daemon->stats;

	lost->gen = session->gen;
	balance_add_lost(&session->balance, lost);
	stats->lost[lost->stage] += lost->count;
	stats->possible_losses += !lost->count;
	if (session->meter)
		session->meter->lost[lost->stage] += lost->count;
}

/* The kernel's throttling comes as records of the sampler, one CPU at a time. */
static void fanout_state(struct session *session, struct json_object *state)
{
	if (json_has(state, "cpu") && streq(json_get_string(state, "state") ?: "", "throttled"))
		session_book_unsampled(session, UNSAMPLED_THROTTLED,
				       json_get_uint(state, "duration_ns"));
}

static void fanout_control(struct listener *listener, struct record *record)
{
	struct session *session = session_of(listener);
	const struct tasks *tasks = session->target ? session->target->tasks : NULL;

	switch (record->type) {
	case RECORD_HEADER:
	case RECORD_END: /* of a recording that is replayed; each watcher gets its own */
		return;
	case RECORD_CONFIG:
		json_object_put(session->config);
		session->config = json_object_get(record->json);
		session->gen = json_get_uint(record->json, "gen");
		if (session->meter)
			session->meter->source = session->sampler->source;
		break;
	case RECORD_LOST:
		fanout_lost(session, &record->lost);
		break;
	case RECORD_STATE:
		fanout_state(session, record->json);
		break;
	default:
		break;
	}

	if (session->history)
		history_control(session->history, tasks, record);
	list_for_each(struct view_stream, stream, &session->streams, in_session)
		view_stream_control(stream, tasks, record);
}

void fanout_json(struct session *session, enum record_type type, struct json_object *json)
{
	if (json) {
		fanout_control(&session->listener, &(struct record){ .type = type, .json = json });
		json_object_put(json);
		return;
	}
	/* No stream goes on without one of its barriers or states. */
	list_for_each(struct view_stream, stream, &session->streams, in_session)
		view_stream_end(stream, "error", "dsd ran out of memory");
}

void fanout_book_missed(struct session *session)
{
	const uint64_t missed = session->sampler->missed_ns - session->missed_ns;
	struct json_object *state;

	if (missed < MISSED_LEAST)
		return;
	session->missed_ns += missed;
	session_book_unsampled(session, UNSAMPLED_MULTIPLEXED, missed);
	state = record_state_new(
		"multiplexed", false, now_ns(),
		session->sampler->missed_why
			?: "there are more events than counters, so they take turns");
	json_set_uint(state, "duration_ns", missed);
	fanout_json(session, RECORD_STATE, state);
}

void fanout_settle(struct session *session)
{
	session->daemon->stats.produced += session->balance.produced - session->booked;
	session->booked = session->balance.produced;
	list_for_each(struct view_stream, stream, &session->streams, in_session)
		view_stream_flush(stream);
}

void fanout_pace(struct session *session)
{
	uint64_t delay = session->spec.max_delay ?: DEFAULT_DELAY;

	/* A timer of exactly that length would leave no time for the way to the client. */
	if (session->spec.max_delay)
		delay = MAX(delay / 10 * 8, 200 * NS_PER_US);
	/* An ordinary user's processes are checked at each drain, so theirs stay frequent. */
	if (!session->spec.max_delay && list_empty(&session->streams) &&
	    !(session->target && session->target->owner_check.on))
		delay = TARGET_TICK;
	session->listener.delay = session->sampler ? delay : TARGET_TICK;
}

void fanout_name_watchers(struct session *session)
{
	struct sampler *sampler = session->sampler;

	if (!sampler || !sampler->ops->ignore)
		return;
	list_for_each(struct view_stream, stream, &session->streams, in_session)
		list_for_each(struct watcher, watcher, &stream->watchers, in_stream)
			if (watcher->peer->pid > 0)
				sampler->ops->ignore(sampler, (uint32_t)watcher->peer->pid);
}

static void fanout_drained(struct listener *listener)
{
	fanout_settle(session_of(listener));
}

static void fanout_tick(struct listener *listener, bool tick)
{
	session_tick(session_of(listener), tick);
}

const struct listener_ops fanout_ops = {
	fanout_sample, fanout_withhold, fanout_control, fanout_drained, fanout_tick,
};
