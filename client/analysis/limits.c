// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <stdarg.h>

#include "spec/spec.h"
#include "ui/units.h"
#include "analysis/limits.h"

#define NOTICES_MAX 32
#define FEW_SAMPLES 100

enum remedy {
	REMEDY_NONE,
	REMEDY_FEWER_SAMPLES,
	REMEDY_MORE_SAMPLES,
	REMEDY_FEWER_EVENTS,
	REMEDY_BUFFER,
	REMEDY_LESS_DATA,
};

/* What can be done about a limit. It follows the limit's sentence. */
struct advice {
	char s[128];
};

/* The list that is being written, and what its wording depends on. */
struct telling {
	const struct limits *limits;
	const struct identities *identities;
	struct json_object *list;
};

static const struct {
	const char *state, *what, *effect;
	enum remedy remedy;
} outage_texts[OUTAGE_KIND_COUNT] = {
	[OUTAGE_THROTTLED] = { "throttled", "Sampling was throttled",
			       "busy stretches count too little", REMEDY_FEWER_SAMPLES },
	[OUTAGE_PAUSED] = { "paused", "Sampling was paused", "that time is missing" },
	[OUTAGE_YIELDED] = { "yielded", "Sampling gave way to another profiler",
			     "that time is missing" },
	[OUTAGE_WAITING] = { "waiting", "Sampling waited for the cgroup",
			     "the first moments of a new one are missing" },
	[OUTAGE_ERROR] = { "error", "Sampling failed", "that time is missing" },
	[OUTAGE_MULTIPLEXED] = { "multiplexed", "The events waited for a counter",
				 "counts are too low", REMEDY_FEWER_EVENTS },
	[OUTAGE_OFFLINE] = { "cpu-offline", "A CPU was offline", "it gave no samples then" },
	[OUTAGE_DETACHED] = { "detached", "A process could no longer be sampled",
			      "what it did afterwards is missing" },
	[OUTAGE_UNSAMPLED] = { "unsampled", "A thread was born while events were opened",
			       "its first moments may be missing" },
};

static const struct {
	const char *where;
	enum remedy remedy;
} loss_texts[STAGE_COUNT] = {
	[STAGE_HARDWARE] = { "in the CPU's buffer", REMEDY_FEWER_SAMPLES },
	[STAGE_KERNEL] = { "in the kernel's ring", REMEDY_BUFFER },
	[STAGE_CLIENT] = { "to a slow reader", REMEDY_LESS_DATA },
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
	limits->without_tid = limits->stacks = limits->cut_stacks = 0;
	limits->cleared = true;
}

static void limits_notice(struct limits *limits, const char *text)
{
	if (!limits->notices)
		limits->notices = json_object_new_object();
	if (text && json_object_object_length(limits->notices) < NOTICES_MAX)
		json_set_bool(limits->notices, text, true);
}

static void limits_notices(struct limits *limits, struct json_object *json)
{
	json_for_each(notice, json_get(json, "notices", json_type_array))
		limits_notice(limits, json_object_get_string(notice));
}

static void limits_state(struct limits *limits, struct json_object *json)
{
	const char *state = json_get_string(json, "state") ?: "";
	const char *reason = json_get_string(json, "reason");

	if (streq(state, "notice") && !json_get_bool(json, "active") && limits->notices && reason)
		json_object_object_del(limits->notices, reason);
	else if (streq(state, "notice") || streq(state, "error"))
		limits_notice(limits, reason);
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
	uint32_t *ended = &limits->ended[task->tid % THREAD_CACHE];
	bool sampled;

	if (task->change != TASK_EXIT && task->change != TASK_FORK)
		return;
	sampled = table_remove(&limits->sampled, task->tid);
	limits->recent[task->tid % THREAD_CACHE] = NULL;
	if (task->change == TASK_EXIT && *ended != task->tid + 1) {
		limits->exits++;
		limits->unsampled_exits += !sampled;
	}
	if (task->change == TASK_EXIT || *ended == task->tid + 1)
		*ended = task->change == TASK_EXIT ? task->tid + 1 : 0;
}

void limits_take(struct limits *limits, const struct record *record)
{
	switch (record->type) {
	case RECORD_HEADER:
		limits->header = limits->header ?: json_object_get(record->json);
		limits_notices(limits, record->json);
		break;
	case RECORD_CONFIG:
		limits->steered |= streq(json_get_string(record->json, "cause") ?: "", "max-rate");
		/* The first config may tell of a gap that ended before the stream began. */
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
}

uint64_t limits_unsampled_ns(const struct limits *limits)
{
	uint64_t ns = limits->gap_ns;

	for (size_t i = 0; i < OUTAGE_KIND_COUNT; i++)
		ns += i == OUTAGE_OFFLINE ? 0 : limits->outages[i].ns;
	return ns;
}

bool limits_from_perf(const struct limits *limits)
{
	return streq(json_get_string(limits->header, "source") ?: "", "replay");
}

struct json_object *limit_add(struct json_object *list, const char *kind, const char *format, ...)
{
	struct json_object *limit = json_append(list, json_object_new_object());
	char text[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	json_set_string(limit, "kind", kind);
	json_set_string(limit, "text", text);
	return limit;
}

/* How many bytes of the stack each sample was to copy; 0 for none. */
static uint64_t limits_stack_dump(const struct limits *limits)
{
	struct json_object *request = json_get(limits->header, "request", json_type_object);
	const char *size = startswith(json_get_string(request, "call_graph") ?: "", "dwarf,");

	return size ? strtoull(size, NULL, 10) : 0;
}

/* Names the option that set the rate of these samples. Whoever made a perf.data gets no advice. */
static struct advice advise(const struct telling *telling, enum remedy remedy)
{
	const char *fewer = "a longer period (-c)", *more = "a shorter period (-c)";
	const bool copies = (remedy == REMEDY_BUFFER || remedy == REMEDY_LESS_DATA) &&
			    limits_stack_dump(telling->limits);
	struct advice advice = { "" };

	for (const struct known_event *each = telling->identities->events; each; each = each->next)
		if (each->frequency) {
			fewer = "a lower frequency (-F)";
			more = "a higher frequency (-F)";
		}
	if (telling->limits->steered) {
		fewer = "a lower --max-rate";
		more = "a higher --max-rate";
	}
	if (remedy != REMEDY_NONE && !limits_from_perf(telling->limits))
		snprintf(advice.s, sizeof(advice.s), "; try %s%s%s",
			 remedy == REMEDY_BUFFER ? "a larger --buffer or " : "",
			 remedy == REMEDY_FEWER_EVENTS	 ? "fewer events"
			 : remedy == REMEDY_MORE_SAMPLES ? more
							 : fewer,
			 copies ? ", or --call-graph with fp or a smaller dwarf,SIZE" : "");
	return advice;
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

static void tell_loss(const struct telling *telling, bool broke_off)
{
	const struct balance *balance = &telling->limits->balance;
	struct json_object *list = telling->list;

	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		if (balance->lost[stage])
			limit_add(list, "loss",
				  "%" PRIu64 " of %" PRIu64 " samples (%.3g%%) were lost %s%s.",
				  balance->lost[stage], balance->produced,
				  100.0 * (double)balance->lost[stage] /
					  (double)MAX(balance->produced, 1),
				  loss_texts[stage].where,
				  advise(telling, loss_texts[stage].remedy).s);
	if (balance->inexact && !broke_off)
		limit_add(list, "loss", "Samples may have been lost, and their number is unknown.");
}

static void tell_filtered(const struct limits *limits, bool selected, struct json_object *list)
{
	const struct balance *balance = &limits->balance;
	const uint64_t own = MIN(json_get_uint(limits->end, "heap_filtered"), balance->filtered);

	if (balance->filtered > own)
		limit_add(list, "filtered",
			  "%" PRIu64 " of %" PRIu64 " samples were left out on purpose%s.",
			  balance->filtered - own, balance->produced - own,
			  selected ? ", as by --where, --since or --until"
				   : ": by a filter, in a gap, or as a process ended");
	if (own)
		limit_add(list, "filtered",
			  "%" PRIu64 " sample%s of --heap's own accesses %s left out.", own,
			  plural(own), own == 1 ? "was" : "were");
}

static void tell_outages(const struct telling *telling)
{
	const struct limits *limits = telling->limits;
	struct json_object *list = telling->list;

	for (size_t i = 0; i < OUTAGE_KIND_COUNT; i++) {
		const struct outage *outage = &limits->outages[i];
		const uint64_t times = MAX(outage->begun, outage->ended);
		char span[64] = "";

		if (outage->ns)
			snprintf(span, sizeof(span), ", for %s%s",
				 outage->begun > outage->ended ? "at least " : "",
				 round_duration(outage->ns).s);
		if (times)
			limit_add(list, outage_texts[i].state, "%s %" PRIu64 " time%s%s: %s%s.",
				  outage_texts[i].what, times, plural(times), span,
				  outage_texts[i].effect,
				  advise(telling, outage_texts[i].remedy).s);
	}
	if (limits->gaps)
		limit_add(list, "gap", "Nothing was sampled for %s, in %" PRIu64 " reprogram%s.",
			  round_duration(limits->gap_ns).s, limits->gaps, plural(limits->gaps));
}

static void tell_sparse(const struct telling *telling, bool filtered)
{
	const struct limits *limits = telling->limits;
	const uint64_t samples = limits->balance.delivered;
	bool sparse = false;

	for (const struct known_event *each = telling->identities->events; each; each = each->next)
		sparse |= (each->period > 1 || each->frequency) && (each->samples || !samples);
	if (!sparse)
		return;
	/* A sample without a tid may be of any of those threads. */
	if (limits->unsampled_exits && !filtered && !limits->without_tid)
		limit_add(telling->list, "short-tasks",
			  "%" PRIu64 " of the %" PRIu64
			  " thread%s that ended had no sample: a task "
			  "shorter than the period is missed%s.",
			  limits->unsampled_exits, limits->exits, plural(limits->exits),
			  advise(telling, REMEDY_MORE_SAMPLES).s);
	if (samples && samples < FEW_SAMPLES)
		limit_add(telling->list, "few-samples",
			  "With %" PRIu64 " sample%s, shares are rough%s.", samples,
			  plural(samples), advise(telling, REMEDY_MORE_SAMPLES).s);
}

static void tell_weights(const struct telling *telling)
{
	uint64_t unweighed = 0;
	bool uneven = false, sparse = false;

	for (const struct known_event *each = telling->identities->events; each;
	     each = each->next) {
		unweighed += each->unweighed;
		uneven |= each->uneven && each->samples;
		sparse |= each->period > 1 || each->frequency;
	}
	if (uneven)
		limit_add(telling->list, "method",
			  "The period varied, so shares weigh each sample by its own.");
	if (unweighed && sparse)
		limit_add(telling->list, "partial",
			  "%" PRIu64
			  " samples have no period and count as one event each, so shares "
			  "may be wrong and there are no estimates.",
			  unweighed);
}

static const char *cut_stack_advice(const struct limits *limits)
{
	const uint64_t dump = limits_stack_dump(limits);

	if (limits_from_perf(limits))
		return "Whole stacks need --call-graph dwarf, a copy that is deep enough, and the "
		       "programs.";
	if (!dump)
		return "Frame pointers end at code that keeps none; for your own processes try "
		       "--call-graph dwarf.";
	if (json_has(limits->header, "history"))
		return "A history holds no copies of stacks; read the session live, or use "
		       "--call-graph fp.";
	/* The header does not name the owner, but others get hardly a whole stack. */
	if (!streq(json_get_string(limits->header, "access") ?: "", "root") &&
	    limits->cut_stacks >= limits->stacks - limits->stacks / 10)
		return "Only a session's owner gets callers. If it is yours, the copies are too "
		       "small, or the code lacks unwind rules.";
	if (dump < SPEC_STACK_DUMP_MAX)
		return "If they are deep, try --call-graph dwarf,64K; if they end in JIT code, "
		       "--call-graph fp.";
	return "They are deeper than 64K, switch stacks as Go's do, or reach code without unwind "
	       "rules; only for such code, try --call-graph fp.";
}

static void tell_stacks(const struct limits *limits, struct json_object *list)
{
	if (limits->cut_stacks)
		limit_add(list, "stack-cut",
			  "%" PRIu64 " of %" PRIu64
			  " stacks (%.3g%%) are cut short, so outer callers count too little. %s",
			  limits->cut_stacks, limits->stacks,
			  100.0 * (double)limits->cut_stacks / (double)limits->stacks,
			  cut_stack_advice(limits));
}

static void tell_source(const struct limits *limits, struct json_object *list)
{
	const char *cpu =
		json_get_string(json_get(limits->header, "cpu", json_type_object), "name");

	if (streq(json_get_string(limits->header, "source") ?: "", "model") ||
	    (cpu && strcasestr(cpu, "emulated")))
		limit_add(list, "model",
			  "These samples are from a model of a CPU, not a real one.");
}

void limits_to_json(const struct limits *limits, const struct identities *identities, bool filtered,
		    struct json_object *list)
{
	const struct telling telling = { limits, identities, list };

	filtered |= json_has(json_get(limits->header, "view", json_type_object), "where") ||
		    json_has(limits->header, "window");
	tell_source(limits, list);
	tell_loss(&telling, tell_end(limits, list));
	tell_filtered(limits, filtered, list);
	tell_outages(&telling);
	if (limits->notices) {
		json_object_object_foreach(limits->notices, text, value) {
			(void)value;
			limit_add(list, "notice", "%s%s", text,
				  *text && text[strlen(text) - 1] == '.' ? "" : ".");
		}
	}
	tell_sparse(&telling, filtered);
	tell_weights(&telling);
	tell_stacks(limits, list);
	if (limits->without_tid)
		limit_add(list, "partial",
			  "%" PRIu64
			  " sample%s no thread id, as when a thread is exiting, and count%s "
			  "only for the process.",
			  limits->without_tid, limits->without_tid == 1 ? " has" : "s have",
			  limits->without_tid == 1 ? "s" : "");
}
