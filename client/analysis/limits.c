// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdarg.h>

#include "ui/units.h"
#include "analysis/limits.h"

#define NOTICES_MAX 32
#define FEW_SAMPLES 100

static const struct {
	const char *state, *what, *effect;
} outage_texts[OUTAGE_KIND_COUNT] = {
	[OUTAGE_THROTTLED] = { "throttled", "Sampling was throttled",
			       "busy stretches count too little; try a longer period (-c)" },
	[OUTAGE_PAUSED] = { "paused", "Sampling was paused", "that time is missing" },
	[OUTAGE_ERROR] = { "error", "Sampling failed", "that time is missing" },
	[OUTAGE_MULTIPLEXED] = { "multiplexed", "The events waited for a counter",
				 "counts are too low; try fewer events" },
	[OUTAGE_OFFLINE] = { "cpu-offline", "A CPU was offline", "it gave no samples then" },
	[OUTAGE_DETACHED] = { "detached", "A process left your reach",
			      "what it did afterwards is missing" },
	[OUTAGE_UNSAMPLED] = { "unsampled", "A thread was born while events were opened",
			       "its first moments may be missing" },
};

static const char *const loss_remedies[STAGE_COUNT] = {
	[STAGE_HARDWARE] = "in the CPU's buffer; try a longer period (-c)",
	[STAGE_KERNEL] = "in the kernel's ring; try a larger --buffer or a longer period (-c)",
	[STAGE_CLIENT] = "to a slow reader; try a longer period (-c), or record to a file first",
};

void limits_done(struct limits *limits)
{
	table_done(&limits->sampled);
	json_object_put(limits->notices);
	json_object_put(limits->header);
	json_object_put(limits->end);
}

void limits_clear(struct limits *limits)
{
	for (size_t i = 0; i < OUTAGE_KIND_COUNT; i++) {
		struct outage *outage = &limits->outages[i];

		*outage = (struct outage){ outage->begun - MIN(outage->begun, outage->ended) };
	}
	limits->balance = (struct balance){ 0 };
	limits->gaps = limits->gap_ns = limits->exits = limits->unsampled_exits = 0;
	limits->cleared = true;
}

static void limits_notice(struct limits *limits, const char *text)
{
	if (!limits->notices)
		limits->notices = json_object_new_object();
	if (text && limits->notices && json_object_object_length(limits->notices) < NOTICES_MAX)
		json_set_bool(limits->notices, text, true);
}

static void limits_notices(struct limits *limits, struct json_object *json)
{
	struct json_object *notices = json_get(json, "notices", json_type_array);

	for (size_t i = 0; i < json_length(notices); i++)
		limits_notice(limits,
			      json_object_get_string(json_object_array_get_idx(notices, i)));
}

static void limits_state(struct limits *limits, struct json_object *json)
{
	const char *state = json_get_string(json, "state") ?: "";

	if (streq(state, "notice") || streq(state, "error"))
		limits_notice(limits, json_get_string(json, "reason"));
	for (size_t i = 0; i < OUTAGE_KIND_COUNT; i++) {
		struct outage *outage = &limits->outages[i];

		if (!streq(state, outage_texts[i].state))
			continue;
		*(json_get_bool(json, "active") ? &outage->begun : &outage->ended) += 1;
		outage->ns += json_get_uint(json, "duration_ns");
	}
}

static void limits_task(struct limits *limits, const struct task_record *task)
{
	bool sampled;

	if (task->change != TASK_EXIT && task->change != TASK_FORK)
		return;
	sampled = table_remove(&limits->sampled, task->tid);
	limits->exits += task->change == TASK_EXIT;
	limits->unsampled_exits += task->change == TASK_EXIT && !sampled;
}

int limits_take(struct limits *limits, const struct record *record)
{
	const uint64_t failures = json_failures();

	switch (record->type) {
	case RECORD_HEADER:
		limits->header = limits->header ?: json_object_get(record->json);
		limits_notices(limits, record->json);
		break;
	case RECORD_CONFIG:
		/* A stream's first barrier may be of a gap that was before the stream. */
		if (limits->balance.produced && json_get_uint(record->json, "gap_ns")) {
			limits->gaps++;
			limits->gap_ns += json_get_uint(record->json, "gap_ns");
		}
		limits_notices(limits, record->json);
		break;
	case RECORD_STATE:
		limits_state(limits, record->json);
		break;
	case RECORD_TASK:
		limits_task(limits, &record->task);
		break;
	case RECORD_LOST:
		balance_add_lost(&limits->balance, &record->lost);
		break;
	case RECORD_END:
		limits->end = limits->end ?: json_object_get(record->json);
		if (!limits->cleared)
			limits->balance = balance_from_json(record->json);
		break;
	default:
		break;
	}
	return json_failures() == failures ? 0 : -ENOMEM;
}

int limits_count(struct limits *limits, const struct hit *hit)
{
	limits->balance.produced++;
	limits->balance.delivered++;
	if (hit->thread == limits->recent)
		return 0;
	limits->recent = hit->thread;
	return table_put(&limits->sampled, hit->thread->tid, limits);
}

void limit_add(struct json_object *list, const char *kind, const char *format, ...)
{
	struct json_object *limit = json_append(list, json_object_new_object());
	char text[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	json_set_string(limit, "kind", kind);
	json_set_string(limit, "text", text);
}

/* Returns whether the input broke off. */
static bool tell_end(const struct limits *limits, struct json_object *list)
{
	static const char *const early[] = { "truncated", "error",    "overrun",       "quota",
					     "shutdown",  "detached", "cgroup-removed" };
	struct json_object *history = json_get(limits->header, "history", json_type_object);
	const char *reason = json_get_string(limits->end, "reason") ?: "";

	if (json_get_bool(history, "shortened"))
		limit_add(list, "incomplete", "The history holds only %s of the %s asked for.",
			  round_duration(json_get_uint(history, "held_ns")).s,
			  round_duration(json_get_uint(history, "asked_ns")).s);
	for (size_t i = 0; i < ARRAY_SIZE(early); i++)
		if (streq(reason, early[i])) {
			limit_add(list, "incomplete", "The input ended early: %s.",
				  json_get_string(limits->end, "message") ?: reason);
			return true;
		}
	return false;
}

static void tell_loss(const struct balance *balance, bool broke_off, struct json_object *list)
{
	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		if (balance->lost[stage])
			limit_add(list, "loss",
				  "%" PRIu64 " of %" PRIu64 " samples (%.3g%%) were lost %s.",
				  balance->lost[stage], balance->produced,
				  100.0 * (double)balance->lost[stage] /
					  (double)MAX(balance->produced, 1),
				  loss_remedies[stage]);
	if (balance->inexact && !broke_off)
		limit_add(list, "loss", "Samples may have been lost that nobody could count.");
	if (balance->filtered)
		limit_add(list, "filtered",
			  "%" PRIu64 " of %" PRIu64 " samples were left out by a filter or a gap.",
			  balance->filtered, balance->produced);
}

static void tell_outages(const struct limits *limits, struct json_object *list)
{
	for (size_t i = 0; i < OUTAGE_KIND_COUNT; i++) {
		const struct outage *outage = &limits->outages[i];
		const uint64_t times = MAX(outage->begun, outage->ended);
		char span[64] = "";

		if (outage->ns)
			snprintf(span, sizeof(span), ", for %s%s",
				 outage->begun > outage->ended ? "at least " : "",
				 round_duration(outage->ns).s);
		if (times)
			limit_add(list, outage_texts[i].state, "%s %" PRIu64 " time%s%s: %s.",
				  outage_texts[i].what, times, plural(times), span,
				  outage_texts[i].effect);
	}
	if (limits->gaps)
		limit_add(list, "gap", "Nothing was sampled for %s, in %" PRIu64 " reprogram%s.",
			  round_duration(limits->gap_ns).s, limits->gaps, plural(limits->gaps));
}

static void tell_period(const struct limits *limits, const struct identities *identities,
			bool filtered, struct json_object *list)
{
	const uint64_t samples = limits->balance.delivered;
	bool sparse = false;

	for (const struct known_event *event = identities->events; event; event = event->next)
		sparse |= (event->period > 1 || event->frequency) && (event->samples || !samples);
	if (!sparse)
		return;
	if (limits->unsampled_exits && !filtered)
		limit_add(list, "short-tasks",
			  "%" PRIu64 " of the %" PRIu64
			  " thread%s that ended had no sample: a task "
			  "shorter than the period is missed; try a shorter one (-c).",
			  limits->unsampled_exits, limits->exits, plural(limits->exits));
	if (samples && samples < FEW_SAMPLES)
		limit_add(list, "few-samples",
			  "With %" PRIu64 " sample%s, shares are rough; sample longer, or with a "
			  "shorter period (-c).",
			  samples, plural(samples));
}

void limits_to_json(const struct limits *limits, const struct identities *identities, bool filtered,
		    struct json_object *list)
{
	filtered |= json_has(json_get(limits->header, "view", json_type_object), "where");
	if (streq(json_get_string(limits->header, "source") ?: "", "model"))
		limit_add(list, "model",
			  "These samples are from a model of a CPU, not a real one.");
	tell_loss(&limits->balance, tell_end(limits, list), list);
	tell_outages(limits, list);
	if (limits->notices) {
		json_object_object_foreach(limits->notices, text, value) {
			(void)value;
			limit_add(list, "notice", "%s%s", text,
				  *text && text[strlen(text) - 1] == '.' ? "" : ".");
		}
	}
	tell_period(limits, identities, filtered, list);
}

/* Most of a distribution's files are stripped, so any other problem is the one to name. */
void limits_of_symbols(struct symbols *symbols, struct json_object *list)
{
	size_t n, first = 0;
	const struct symbols_problem *problems = symbols_problems(symbols, &n);
	char more[64] = "";

	if (!n)
		return;
	while (first < n && streq(problems[first].kind, "stripped"))
		first++;
	first %= n;
	if (n > 1)
		snprintf(more, sizeof(more), " %zu more file%s in doubt or without names.", n - 1,
			 n > 2 ? "s are" : " is");
	limit_add(list, "symbols", "Symbols of %s: %s.%s", problems[first].path->str,
		  problems[first].why, more);
}
