/* SPDX-License-Identifier: MIT */
#include "session/fanout.h"

#include "delivery/meter.h"
#include "session/contention.h"

#define DEFAULT_DELAY (8 * NS_PER_MS)
#define MISSED_LEAST (100 * NS_PER_US) /* less is the skew between two reads */

static struct session *session_of(struct listener *listener)
{
	return container_of(listener, struct session, listener);
}

/*
 * @duplicate is the old sampler's last sample on @cpu. Returns whether the new sampler saw the same
 * access, and has not delivered it yet. All hits of a breakpoint look alike, but there the older
 * event always stamps first.
 */
static bool fanout_awaits_duplicate(const struct input *input, const struct duplicate *duplicate,
				    uint64_t cpu)
{
	const struct input_mark *mark = &input->marks[cpu % INPUT_MARKS];

	return duplicate->time >= input->opened &&
	       (mark->addr != duplicate->addr ||
		(sampler_is_scarce(input->sampler) && mark->time < duplicate->time));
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
	same = unlikely(duplicate->gen != session->config.gen) && time < session->duplicate_until &&
	       duplicate->tid == sample->tid && duplicate->ip == sample->ip &&
	       duplicate->addr == sample->addr &&
	       fanout_awaits_duplicate(session->input, duplicate, sample->cpu);
	*duplicate = (struct duplicate){ session->config.gen, time, sample->tid, sample->ip,
					 sample->addr };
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
	view_set_withhold(&session->views);
}

static void fanout_sample(struct listener *listener, const struct process *process,
			  struct record *record, uint64_t time)
{
	struct session *session = session_of(listener);
	const struct tasks *tasks = session_tasks(session);
	struct sample *sample = &record->sample;

	if (unlikely(fanout_is_outside(session, sample, time)) ||
	    unlikely(fanout_is_duplicate(session, sample, time))) {
		/* A sample from before the session began is not counted at all. */
		if (session->stopped || time >= session->from)
			fanout_withhold(listener);
		return;
	}

	session->balance.produced++;
	sample->gen = session->config.gen;
	sample->has |= HAS(GEN);
	if (session->meter)
		meter_sample(session->meter, record, &session->configured.spec);
	if (session->history)
		history_sample(session->history, tasks, process, record, time);
	view_set_sample(&session->views, tasks, process, record, time);
}

static void fanout_lost(struct session *session, struct lost_record *lost)
{
	lost->gen = session->config.gen;
	balance_add_lost(&session->balance, lost);
	stats.lost[lost->stage] += lost->count;
	stats.possible_losses += !lost->count;
	if (session->meter)
		session->meter->lost[lost->stage] += lost->count;
}

void fanout_count_unsampled(struct session *session, enum unsampled cause, uint64_t ns)
{
	session->unsampled_ns[cause] += ns;
	stats.unsampled_ns[cause] += ns;
	if (session->meter)
		session->meter->unsampled_ns[cause] += ns;
}

static void fanout_keep_config(struct session *session, struct record *record)
{
	json_object_put(session->config_json);
	session->config_json = json_object_get(record->json);
	session->config_line.len = 0;
	encode_control(record, &session->config_line);

	session->config = record->config;
	session->config.line = buf_string(&session->config_line);
	session->config.source = session->sampler->source;
	record->config.line = session->config.line;
	if (session->meter)
		session->meter->source = session->sampler->source;
}

void fanout_put(struct session *session, struct record *record)
{
	const struct tasks *tasks = session_tasks(session);

	/* A recording that is replayed has these. Each watcher gets its own instead. */
	if (record->type == RECORD_HEADER || record->type == RECORD_END)
		return;
	/* These may name the kernel's code, which not every watcher may see. */
	if (record->type == RECORD_FRAME)
		return;
	if (record->type == RECORD_CONFIG)
		fanout_keep_config(session, record);
	if (record->type == RECORD_LOST)
		fanout_lost(session, &record->lost);
	/* The kernel throttles one CPU at a time. A quota's throttling has no CPU. */
	if (record->type == RECORD_STATE && record->state.condition == CONDITION_THROTTLED &&
	    record->state.has_cpu)
		fanout_count_unsampled(session, UNSAMPLED_THROTTLED, record->state.duration);

	if (session->history)
		history_control(session->history, tasks, record);
	view_set_control(&session->views, tasks, record);
}

void fanout_state(struct session *session, const struct state_record *state)
{
	fanout_put(session, &(struct record){ RECORD_STATE, .state = *state });
}

void fanout_count_missed(struct session *session)
{
	const struct sampler *sampler = session->sampler;
	const uint64_t missed = sampler->missed_ns - session->missed_ns;
	const bool starves = sampler->starved && !session->starved;
	struct error why;

	if (missed < MISSED_LEAST && !starves)
		return;
	error_format(&why, REASON_BUSY, "%s",
		     sampler->starved ? "the events get no counter"
				      : sampler->missed_why
						?: "there are more events than counters, so they "
						   "take turns");
	if (sampler->starved || !sampler->missed_why) {
		session->short_of_counters = true;
		contention_name_holders(session, &why);
	}
	session->missed_ns += missed;
	session->starved = sampler->starved;
	fanout_count_unsampled(session, UNSAMPLED_MULTIPLEXED, missed);
	fanout_state(session, &(struct state_record){ CONDITION_MULTIPLEXED, .time = now_ns(),
						      .duration = missed, .reason = why.message });
	/* Events that take turns sample a fair part. Without any turn, the result is not exact. */
	if (starves)
		fanout_put(session,
			   &(struct record){ RECORD_LOST,
					     .lost = { .cpu = -1, .stage = STAGE_HARDWARE } });
}

void fanout_flush(struct session *session)
{
	const struct target *target = session->target;

	stats.produced += session->balance.produced - session->counted;
	session->counted = session->balance.produced;
	view_set_flush(&session->views, target ? target->merged : 0,
		       target ? MAX(session->listener.delay, target->rest) : 0);
}

static bool fanout_has_free_view(const struct target *target, const struct account *account)
{
	list_for_each(struct listener, listener, &target->listeners, in_target)
		if (view_set_has_free(&session_of(listener)->views, account))
			return true;
	return false;
}

/* A user's first view of a target is never skipped, and nor is any of a file, which can wait. */
static void fanout_choose_free_views(struct session *session)
{
	list_for_each(struct view_stream, view, &session->views.all, in_session)
		if (view->charged && (session_is_replay(session) ||
				      !fanout_has_free_view(session->target, view->account)))
			view->charged = false;
}

void fanout_pace(struct session *session)
{
	uint64_t delay = session->spec.max_delay ?: DEFAULT_DELAY;

	/* A timer of the full length would leave no time to get the record to the client. */
	if (session->spec.max_delay)
		delay = MAX(delay / 10 * 8, 200 * NS_PER_US);
	/* An ordinary user's processes are checked at each drain, so those stay frequent. */
	if (!session->spec.max_delay && list_empty(&session->views.all) &&
	    !(session->target && session->target->owner_check.on))
		delay = TARGET_TICK;
	session->listener.delay = session->sampler ? delay : TARGET_TICK;
	if (session->target)
		fanout_choose_free_views(session);
}

void fanout_name_watchers(struct session *session)
{
	struct sampler *sampler = session->sampler;

	if (!sampler || !sampler->ops->ignore)
		return;
	list_for_each(struct watch, watch, &session->watches, in_session)
		if (watch->pid > 0)
			sampler->ops->ignore(sampler, (uint32_t)watch->pid);
}

static void fanout_drained(struct listener *listener)
{
	fanout_flush(session_of(listener));
}

static void fanout_control(struct listener *listener, struct record *record)
{
	fanout_put(session_of(listener), record);
}

/* Once, before the first record that has such an id. */
static void fanout_tell_stand_ins(struct session *session)
{
	static const char reason[] = "ids from 4194304 up stand for tasks that ended before dsd "
				     "could read their ids in your pid namespace";

	if (likely(!session->pid_ns->stand_ins) || session->pid_ns->told_stand_ins)
		return;
	session->pid_ns->told_stand_ins = true;
	fanout_state(session, &(struct state_record){ CONDITION_NOTICE, true, .time = now_ns(),
						      .reason = reason });
}

static void fanout_inner_sample(struct listener *listener, const struct process *process,
				struct record *record, uint64_t time)
{
	struct session *session = session_of(listener);
	struct record inner = *record;

	process = pid_namespace_sample(session->pid_ns, &inner.sample);
	fanout_tell_stand_ins(session);
	fanout_sample(listener, process, &inner, time);
}

static void fanout_inner_control(struct listener *listener, struct record *record)
{
	struct session *session = session_of(listener);
	struct record inner = *record;

	pid_namespace_control(session->pid_ns, &inner);
	fanout_tell_stand_ins(session);
	fanout_put(session, &inner);
}

const struct listener_ops fanout_inner_ops = {
	fanout_inner_sample,
	fanout_withhold,
	fanout_inner_control,
	fanout_drained,
};

const struct listener_ops fanout_ops = {
	fanout_sample,
	fanout_withhold,
	fanout_control,
	fanout_drained,
};
