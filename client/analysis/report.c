// SPDX-License-Identifier: MIT
#include "analysis/tally.h"
#include "stream/wall_clock.h"

static const struct analysis *const analyses[REPORT_KIND_COUNT] = {
	[REPORT_MEM] = &analysis_mem,	      [REPORT_DATA] = &analysis_data,
	[REPORT_SHARING] = &analysis_sharing, [REPORT_PAGES] = &analysis_pages,
	[REPORT_CODE] = &analysis_code,	      [REPORT_BRANCHES] = &analysis_branches,
	[REPORT_TYPES] = &analysis_types,     [REPORT_PROCESSES] = &analysis_processes,
};

struct report {
	struct symbols *symbols;
	struct identities identities;
	struct limits limits;
	struct json_object *config; /* the current one */
	uint64_t kinds; /* BIT(kind) of those that are gathered */
	void *states[REPORT_KIND_COUNT]; /* NULL for the others */
	bool inclusive;
	uint64_t samples, inexact;
	uint64_t withheld; /* samples of kernel code that came without any address */
	uint64_t first_time, last_time;
	struct wall_clock clock;
};

struct report *report_new(struct symbols *symbols, uint64_t kinds)
{
	struct report *report = calloc(1, sizeof(*report));

	report->symbols = symbols;
	report->inclusive = kinds & GATHER_INCLUSIVE;
	/* An order for a struct is proposed from the false sharing in it. */
	if (kinds & BIT(REPORT_TYPES))
		kinds |= BIT(REPORT_SHARING);
	report->kinds = kinds & (BIT(REPORT_KIND_COUNT) - 1);
	for (size_t kind = 0; kind < REPORT_KIND_COUNT; kind++) {
		if (!(kinds & BIT(kind)))
			continue;
		if (analyses[kind]->names_types)
			symbols_want_types(symbols);
		report->states[kind] = calloc(1, analyses[kind]->size);
	}
	return report;
}

void report_clear(struct report *report)
{
	for (size_t kind = 0; kind < REPORT_KIND_COUNT; kind++)
		if (report->states[kind]) {
			if (analyses[kind]->done)
				analyses[kind]->done(report->states[kind]);
			else
				tallies_done(report->states[kind]);
			memset(report->states[kind], 0, analyses[kind]->size);
		}
	for (struct known_event *event = report->identities.events; event; event = event->next) {
		event->samples = event->unweighed = event->untimed = 0;
		event->estimate = 0;
	}
	limits_clear(&report->limits);
	report->withheld = 0;
	report->samples = report->inexact = report->first_time = report->last_time = 0;
}

struct report *report_free(struct report *report)
{
	if (!report)
		return NULL;
	report_clear(report);
	for (size_t kind = 0; kind < REPORT_KIND_COUNT; kind++)
		free(report->states[kind]);
	identities_done(&report->identities);
	limits_done(&report->limits);
	wall_clock_done(&report->clock);
	json_object_put(report->config);
	free(report);
	return NULL;
}

/* Whether the ip of a memory sample may be some instructions past the access. */
static bool hit_may_skid(const struct hit *hit)
{
	return (hit->sample->has & HAS(EXACT)) && !hit->sample->exact && !hit->event->watch &&
	       (hit->sample->has & HAS(MEM));
}

static void report_take_sample(struct report *report, struct hit *hit)
{
	const struct sample *sample = hit->sample;

	identities_identify(&report->identities, hit);
	limits_count(&report->limits, hit);
	report->samples++;
	if (unlikely(hit_may_skid(hit)))
		report->inexact++;
	if (unlikely(!(sample->has & (HAS(IP) | HAS(ADDR) | HAS(OBJECT)))))
		report->withheld += (sample->has & HAS(MODE)) && sample->mode == MODE_KERNEL;
	if (sample->has & HAS(TIME)) {
		if (!report->last_time || sample->time < report->first_time)
			report->first_time = sample->time;
		report->last_time = MAX(report->last_time, sample->time);
	}
	for (uint64_t bits = report->kinds; bits; bits &= bits - 1)
		analyses[__builtin_ctzll(bits)]->take(report->states[__builtin_ctzll(bits)], hit);
}

void report_take(struct report *report, const struct process *process, const struct record *record)
{
	if (likely(record_is_sample(record))) {
		struct hit hit = { .sample = &record->sample,
				   .process = process,
				   .symbols = report->symbols,
				   .is_branch = record->type == RECORD_BRANCH,
				   .inclusive = report->inclusive };

		report_take_sample(report, &hit);
		return;
	}
	if (record->type == RECORD_CONFIG) {
		json_object_put(report->config);
		report->config = json_object_get(record->json);
	}
	identities_take(&report->identities, record);
	limits_take(&report->limits, record);
	wall_clock_take(&report->clock, record);
}

/* Those that any sample had. */
static uint64_t report_fields(const struct report *report)
{
	uint64_t fields = 0;

	for (const struct known_event *event = report->identities.events; event;
	     event = event->next)
		fields |= event->fields;
	return fields;
}

static void report_describe(const struct report *report, struct answer *answer)
{
	struct json_object *json = answer->json, *events;

	json_set_uint(json, "samples", report->samples);
	if (report->last_time)
		json_set_uint(json, "duration_ns", report->last_time - report->first_time);
	if (report->last_time && report->clock.known)
		window_to_json(
			wall_clock_span(&report->clock, report->first_time, report->last_time),
			json, "span");
	if (answer->query->for_diff) {
		json_set_uint(json, "lost", balance_lost(&report->limits.balance));
		json_set_bool(json, "inexact", report->limits.balance.inexact);
		json_set_uint(json, "unsampled_ns", limits_unsampled_ns(&report->limits));
	}
	events = json_set(json, "events", json_object_new_array());
	for (const struct known_event *event = report->identities.events; event;
	     event = event->next) {
		struct json_object *entry = json_append(events, json_object_new_object());

		json_set_string(entry, "name", event->name->str);
		json_set_uint(entry, "samples", event->samples);
		answer->unweighed |= event->unweighed > 0;
		/* A member of a group that only counts has no samples, however often it occurs. */
		if (!event->unweighed && (event->samples || !(report_fields(report) & HAS(COUNTS))))
			json_set_uint(entry, "estimate", weight_to_uint(event->estimate));
		if (event->uneven && event->samples)
			json_set_bool(entry, "period_varied", true);
		if (event->period)
			json_set_uint(entry, "period", event->period);
		if (event->frequency)
			json_set_uint(entry, "frequency", event->frequency);
	}
}

static void report_tell_untimed(const struct report *report, struct json_object *list)
{
	uint64_t untimed = 0;

	for (const struct known_event *event = report->identities.events; event;
	     event = event->next)
		untimed += event->fields & HAS(LATENCY) ? event->untimed : 0;
	if (untimed)
		limit_add(
			list, "partial",
			"%" PRIu64
			" loads hit L1 and have no latency, as with AMD's IBS. Shares of "
			"latency leave them out, and a percentile that falls among them is absent.",
			untimed);
}

static bool report_has_several_events(const struct report *report)
{
	size_t n = 0;

	for (const struct known_event *event = report->identities.events; event;
	     event = event->next)
		n += event->samples > 0;
	return n > 1;
}

static void report_add_limits(const struct report *report, struct answer *answer)
{
	struct json_object *list = json_set(answer->json, "limits", json_object_new_array());
	struct unnamed *unnamed = answer->query->unnamed ?: &answer->unnamed;

	limits_to_json(&report->limits, &report->identities, answer->query->filtered, list);
	json_for_each(limit, answer->limits)
		json_append(list, json_object_get(limit));
	if (answer->has_latencies || answer->query->unnamed)
		report_tell_untimed(report, list);
	if (answer->names_code && report->inexact)
		limit_add(list, "skid",
			  "In %" PRIu64 " of %" PRIu64 " samples, the code is a little past the "
			  "access that caused them.",
			  report->inexact, report->samples);
	if (report_fields(report) & HAS(COUNTS))
		limit_add(list, "partial",
			  "The counts that come with samples (:S) are left out; `dsctl decode` "
			  "shows them.");
	unnamed->several_events = report_has_several_events(report);
	unnamed->lacks_ips = !(report_fields(report) & (HAS(IP) | HAS(FROM) | HAS(TO)));
	if (answer->names_code || answer->query->unnamed)
		unnamed_to_limits(unnamed, report->symbols, list);
}

struct json_object *report_to_json(struct report *report, enum report_kind kind,
				   const struct report_query *query)
{
	struct json_object *json = json_object_new_object();
	CLEANUP(json_object_putp) struct json_object *limits = json_object_new_array();
	struct answer answer = {
		.query = query,
		.identities = &report->identities,
		.symbols = report->symbols,
		.cpu = json_get(report->limits.header, "cpu", json_type_object),
		.sharing = report->states[REPORT_SHARING],
		.json = json,
		.limits = limits,
		.samples = report->samples,
		.from_perf = limits_from_perf(&report->limits),
		.names_code = analyses[kind]->names_code,
	};

	report_describe(report, &answer);
	analyses[kind]->answer(report->states[kind], &answer);
	if (report->withheld && report->withheld < report->samples && !answer.from_perf &&
	    (kind == REPORT_DATA || kind == REPORT_PAGES || kind == REPORT_TYPES))
		limit_add(limits, "partial",
			  "Kernel code was sampled too, and only root is given kernel addresses: "
			  "that accounts for %" PRIu64 " of the samples without one.",
			  report->withheld);
	json_set_uint(json, "omitted", answer.omitted);
	json_set_string(json, "summary",
			report->samples ? buf_string(&answer.summary) : "There are no samples.");
	report_add_limits(report, &answer);

	buf_done(&answer.summary);
	unnamed_done(&answer.unnamed);
	return json;
}

enum report_kind report_best_kind(const struct report *report)
{
	const uint64_t fields = report_fields(report);

	if (fields & (HAS(LBR) | HAS(FROM)))
		return REPORT_BRANCHES;
	return !fields || (fields & HAS(ADDR)) ? REPORT_DATA : REPORT_CODE;
}

uint64_t report_rate(const struct report *report, bool *ret_is_frequency)
{
	json_for_each(event, json_get(report->config, "events", json_type_array)) {
		uint64_t rate = json_get_uint(event, "frequency") ?: json_get_uint(event, "period");

		*ret_is_frequency = json_get_uint(event, "frequency");
		if (rate)
			return rate;
	}
	return 0;
}
