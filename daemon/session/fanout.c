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
 * Whether the new tap has yet to show the access that @echo is the old tap's sample of. A
 * breakpoint's hits are all alike, but there the older event always stamps first.
 */
static bool intake_awaits_echo(const struct tap *tap, const struct echo *echo, uint64_t cpu)
{
	const struct tap_mark *mark = &tap->marks[cpu % TAP_MARKS];

	return echo->time >= tap->opened &&
	       (mark->addr != echo->addr || (tap_is_scarce(tap) && mark->time < echo->time));
}

/* Whether the old generation delivered this very access, stamped before a long preemption. */
static inline bool intake_is_echo(struct session *session, const struct sample *sample,
				  uint64_t time)
{
	const uint64_t needs = HAS(CPU) | HAS(TID) | HAS(IP) | HAS(ADDR);
	struct echo *echo;
	bool same;

	if ((sample->has & needs) != needs || sample->cpu >= session->n_echoes)
		return false;

	echo = &session->echoes[sample->cpu];
	same = unlikely(echo->gen != session->gen) && time < session->echo_until &&
	       echo->tid == sample->tid && echo->ip == sample->ip && echo->addr == sample->addr &&
	       intake_awaits_echo(session->tap, echo, sample->cpu);
	*echo = (struct echo){ session->gen, time, sample->tid, sample->ip, sample->addr };
	return same;
}

static inline bool intake_is_outside(const struct session *session, const struct sample *sample,
				     uint64_t time)
{
	/* What a stopped tap flushes without a time of its own was produced before the stop. */
	return time < session->from ||
	       (time >= session->until && ((sample->has & HAS(TIME)) || !session->tap->stopped));
}

static void intake_withhold(struct listener *listener)
{
	struct session *session = session_of(listener);

	session->balance.produced++;
	session->balance.filtered++;
	list_for_each(struct feed, feed, &session->feeds, in_session)
		feed_skip(feed);
}

static void intake_sample(struct listener *listener, const struct process *process,
			  struct record *record, uint64_t time)
{
	struct session *session = session_of(listener);
	const struct tasks *tasks = session->scope->tasks;
	struct sample *sample = &record->sample;

	if (unlikely(intake_is_outside(session, sample, time)) ||
	    unlikely(intake_is_echo(session, sample, time))) {
		/* What came before the session began fell into no gap of its. */
		if (session->stopped || time >= session->from)
			intake_withhold(listener);
		return;
	}

	session->balance.produced++;
	sample->gen = session->gen;
	sample->has |= HAS(GEN);
	if (session->meter)
		meter_sample(session->meter, record, &session->configured.spec);
	if (session->history)
		history_sample(session->history, tasks, process, record, time);
	for (struct list *at = session->feeds.next; at != &session->feeds; at = at->next)
		feed_sample(container_of(at, struct feed, in_session), tasks, process, record);
}

static void intake_lost(struct session *session, struct lost_record *lost)
{
	struct stats *stats = &session->daemon->stats;

	lost->gen = session->gen;
	balance_add_lost(&session->balance, lost);
	stats->lost[lost->stage] += lost->count;
	stats->possible_losses += !lost->count;
	if (session->meter)
		session->meter->lost[lost->stage] += lost->count;
}

/* The kernel's throttling comes as records of the tap, one CPU at a time. */
static void intake_state(struct session *session, struct json_object *state)
{
	if (json_has(state, "cpu") && streq(json_get_string(state, "state") ?: "", "throttled"))
		session_book_unsampled(session, UNSAMPLED_THROTTLED,
				       json_get_uint(state, "duration_ns"));
}

static void intake_control(struct listener *listener, struct record *record)
{
	struct session *session = session_of(listener);
	const struct tasks *tasks = session->scope ? session->scope->tasks : NULL;

	switch (record->type) {
	case RECORD_HEADER:
	case RECORD_END: /* of a recording that is replayed; each watcher gets its own */
		return;
	case RECORD_CONFIG:
		json_object_put(session->config);
		session->config = json_object_get(record->json);
		session->gen = json_get_uint(record->json, "gen");
		if (session->meter)
			session->meter->source = session->tap->source;
		break;
	case RECORD_LOST:
		intake_lost(session, &record->lost);
		break;
	case RECORD_STATE:
		intake_state(session, record->json);
		break;
	default:
		break;
	}

	if (session->history)
		history_control(session->history, tasks, record);
	list_for_each(struct feed, feed, &session->feeds, in_session)
		feed_control(feed, tasks, record);
}

void intake_json(struct session *session, enum record_type type, struct json_object *json)
{
	if (json) {
		intake_control(&session->listener, &(struct record){ .type = type, .json = json });
		json_object_put(json);
		return;
	}
	/* No stream goes on without one of its barriers or states. */
	list_for_each(struct feed, feed, &session->feeds, in_session)
		feed_end(feed, "error", "dsd ran out of memory");
}

void intake_book_missed(struct session *session)
{
	const uint64_t missed = session->tap->missed_ns - session->missed_ns;
	struct json_object *state;

	if (missed < MISSED_LEAST)
		return;
	session->missed_ns += missed;
	session_book_unsampled(session, UNSAMPLED_MULTIPLEXED, missed);
	state = record_state_new(
		"multiplexed", false, now_ns(),
		session->tap->missed_why
			?: "there are more events than counters, so they take turns");
	json_set_uint(state, "duration_ns", missed);
	intake_json(session, RECORD_STATE, state);
}

void intake_settle(struct session *session)
{
	session->daemon->stats.produced += session->balance.produced - session->booked;
	session->booked = session->balance.produced;
	list_for_each(struct feed, feed, &session->feeds, in_session)
		feed_flush(feed);
}

void intake_pace(struct session *session)
{
	uint64_t delay = session->spec.max_delay ?: DEFAULT_DELAY;

	/* A timer of exactly that length would leave no time for the way to the client. */
	if (session->spec.max_delay)
		delay = MAX(delay / 10 * 8, 200 * NS_PER_US);
	/* An ordinary user's processes are checked at each drain, so theirs stay frequent. */
	if (!session->spec.max_delay && list_empty(&session->feeds) &&
	    !(session->scope && session->scope->guard.on))
		delay = SCOPE_TICK;
	session->listener.delay = session->tap ? delay : SCOPE_TICK;
}

static void intake_drained(struct listener *listener)
{
	intake_settle(session_of(listener));
}

static void intake_review(struct listener *listener, bool tick)
{
	session_review(session_of(listener), tick);
}

const struct listener_ops intake_ops = {
	intake_sample, intake_withhold, intake_control, intake_drained, intake_review,
};
