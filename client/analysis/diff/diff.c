// SPDX-License-Identifier: MIT
/*
 * Every row is tested for noise, so with thousands of rows a fixed level would raise false alarms
 * in every comparison. Instead FALSE_ALARMS is the chance of any among all rows: the totals get one
 * part of it, and the rows share the rest by their samples, which favours the hot ones.
 *
 * Samples that a run lacks, or has without their names, could belong to any row. A change that they
 * could explain is `unknown`, and a gate fails if those that AFTER lacks could hide a rise.
 */
#include "analysis/diff/diff.h"

#include <math.h>

#include "analysis/analysis.h"
#include "analysis/diff/noise.h"

#define FALSE_ALARMS 0.025
#define TOTALS_PART 0.2
#define GATE_SHARE 0.01 /* a smaller row of its event does not fail a gate */

enum trend {
	TREND_NOISE,
	TREND_UNKNOWN,
	TREND_LESS,
	TREND_MORE,
	TREND_COUNT,
};

static const char *const trend_names[TREND_COUNT] = { "noise", "unknown", "less", "more" };
const char *const side_names[SIDE_COUNT] = { "before", "after" };

struct change {
	const struct diff_row *row;
	enum trend trends[MEASURE_COUNT];
	enum measure shown; /* the one that says most */
	double size; /* of that one's difference, as a part of the event */
	bool fails;
};

struct diff {
	const struct diff_query *query;
	struct diff_rows rows;
	/* All as parts of a run's total. */
	double lacking[SIDE_COUNT], misnamed, only_sites[SIDE_COUNT];
	bool uncounted; /* AFTER may have lost any number of samples */
	bool hidden; /* the gate fails for what AFTER lacks */
	double samples; /* of both runs, in the events that are compared */
	struct change *changes; /* by event: its total, then its rows, largest first */
	size_t n_changes, n_events;
};

static void diff_done(struct diff *diff)
{
	diff_rows_done(&diff->rows);
	free(diff->changes);
}

static bool event_is_compared(const struct diff_event *event)
{
	return event->periods[BEFORE] > 0 && event->periods[AFTER] > 0;
}

/* Latencies are compared unless a run has samples and none with a latency. */
static bool event_has(const struct diff_event *event, enum measure measure)
{
	const struct diff_sums *sides = event->total.sides;

	return measure == MEASURE_EVENTS ||
	       (sides[BEFORE].totals[measure] + sides[AFTER].totals[measure] > 0 &&
		(sides[BEFORE].totals[measure] > 0 || !sides[BEFORE].samples) &&
		(sides[AFTER].totals[measure] > 0 || !sides[AFTER].samples));
}

static double row_samples(const struct diff_row *row)
{
	return (double)row->sides[BEFORE].samples + (double)row->sides[AFTER].samples;
}

static double sums_step(const struct diff_sums *sums, enum measure measure)
{
	return sums->totals[measure] > 0 ? sums->variances[measure] / sums->totals[measure] : 0;
}

/* How much more a sample adds to @measure than to the events, with long latencies counting most. */
static double sums_scale(const struct diff_sums *sums, enum measure measure)
{
	return sums->samples ? sums_step(sums, measure) / sums_step(sums, MEASURE_EVENTS) : 0;
}

/*
 * At least one side has a total. A side without samples takes the other's step, at its own period.
 * A few long latencies make most of the noise and one side may have missed them by chance, so both
 * take the larger scale.
 */
static struct estimate row_estimate(const struct diff_row *row, enum side side,
				    enum measure measure)
{
	const struct diff_sums *own = &row->sides[side], *other = &row->sides[!side];
	const double *periods = row->event->periods;
	const double step =
		own->samples ? sums_step(own, MEASURE_EVENTS)
			     : sums_step(other, MEASURE_EVENTS) * periods[side] / periods[!side];

	return (struct estimate){ own->totals[measure], step * fmax(sums_scale(own, measure),
								    sums_scale(other, measure)) };
}

static double event_largest(const struct diff_event *event, enum measure measure)
{
	return fmax(event->total.sides[BEFORE].totals[measure],
		    event->total.sides[AFTER].totals[measure]);
}

/* The part of FALSE_ALARMS for one measure of @row. */
static double row_level(const struct diff *diff, const struct diff_row *row)
{
	return FALSE_ALARMS * (row->name ? 1 - TOTALS_PART : TOTALS_PART) * row_samples(row) /
	       diff->samples / (event_has(row->event, MEASURE_WAIT) ? 2 : 1);
}

static enum trend row_judge(const struct diff *diff, const struct diff_row *row,
			    enum measure measure)
{
	const double before = row->sides[BEFORE].totals[measure];
	const double after = row->sides[AFTER].totals[measure];
	const enum side low = before < after ? BEFORE : AFTER;
	const double level = row_level(diff, row);
	const double renamed = diff->misnamed + diff->only_sites[BEFORE] + diff->only_sites[AFTER];
	struct estimate lower, higher;

	if (before == after)
		return TREND_NOISE;
	lower = row_estimate(row, low, measure);
	higher = row_estimate(row, !low, measure);
	if (noise_chance(lower, higher) >= level)
		return TREND_NOISE;

	lower.total += (diff->lacking[low] + (row->name ? renamed : 0)) *
		       event_largest(row->event, measure);
	if (lower.total >= higher.total || noise_chance(lower, higher) >= level)
		return TREND_UNKNOWN;
	return low == BEFORE ? TREND_MORE : TREND_LESS;
}

static struct change row_change(const struct diff *diff, const struct diff_row *row)
{
	struct change change = { row };

	for (enum measure measure = 0; measure < MEASURE_COUNT && event_has(row->event, measure);
	     measure++) {
		const double before = row->sides[BEFORE].totals[measure];
		const double after = row->sides[AFTER].totals[measure];
		const double largest = event_largest(row->event, measure);
		const enum trend trend = change.trends[measure] = row_judge(diff, row, measure);

		change.fails |= diff->query->gate && trend != TREND_NOISE &&
				after > before * (1 + diff->query->fail_above) &&
				after >= GATE_SHARE * largest;
		if (trend == TREND_NOISE && change.trends[change.shown] != TREND_NOISE)
			continue;
		change.shown = measure;
		change.size = largest > 0 ? fabs(after - before) / largest : 0;
	}
	return change;
}

/* Whether @row, or for a total a new row, would fail the gate if it had all that AFTER lacks. */
static bool row_may_have_risen(const struct diff *diff, const struct diff_row *row)
{
	const double lacking = diff->lacking[AFTER], level = row_level(diff, row);
	const double seen = row->event->total.sides[AFTER].totals[MEASURE_EVENTS];
	struct estimate before, after;
	double missing, least;

	if (diff->uncounted || lacking >= 1)
		return true;
	if (!(lacking > 0) || !(row_samples(row) > 0))
		return false;
	missing = seen * lacking / (1 - lacking);
	least = GATE_SHARE * fmax(event_largest(row->event, MEASURE_EVENTS), seen + missing);
	before = row_estimate(row, BEFORE, MEASURE_EVENTS);
	after = row_estimate(row, AFTER, MEASURE_EVENTS);
	if (!row->name && missing >= least &&
	    noise_chance((struct estimate){ 0, before.step },
			 (struct estimate){ missing, after.step }) < level * lacking)
		return true;
	after.total += missing;
	return after.total > before.total * (1 + diff->query->fail_above) && after.total >= least &&
	       noise_chance(before, after) < level;
}

/* Fails the totals of the events in which a rise may be hidden, unless something fails already. */
static void diff_gate_lacking(struct diff *diff)
{
	struct change *const end = diff->changes + diff->n_changes, *total = diff->changes;

	for (const struct change *change = diff->changes; change < end; change++)
		if (change->fails)
			return;
	for (struct change *change = diff->changes; change < end; change++) {
		total = change->row->name ? total : change;
		if (!row_may_have_risen(diff, change->row))
			continue;
		diff->hidden = total->fails = true;
		if (total->trends[total->shown] == TREND_NOISE)
			total->trends[total->shown] = TREND_UNKNOWN;
	}
}

static int change_rank(const struct change *change)
{
	if (!change->row->name)
		return 0;
	return change->fails ? 1 : change->trends[change->shown] != TREND_NOISE ? 2 : 3;
}

static int change_compare(const void *left, const void *right)
{
	const struct change *a = left, *b = right;

	if (a->row->event != b->row->event)
		return a->row->event->index < b->row->event->index ? -1 : 1;
	if (change_rank(a) != change_rank(b))
		return change_rank(a) - change_rank(b);
	if (a->trends[a->shown] != TREND_NOISE && a->size != b->size)
		return a->size < b->size ? 1 : -1;
	if (row_samples(a->row) != row_samples(b->row))
		return row_samples(a->row) < row_samples(b->row) ? 1 : -1;
	return strcmp(a->row->name, b->row->name);
}

static void diff_judge(struct diff *diff)
{
	const struct diff_rows *rows = &diff->rows;

	diff->changes = calloc(rows->by_name.count + rows->n_events + 1, sizeof(*diff->changes));
	for (size_t i = 0; i < rows->n_events; i++)
		if (event_is_compared(rows->events[i]))
			diff->samples += row_samples(&rows->events[i]->total);
	for (size_t i = 0; i < rows->n_events; i++)
		if (event_is_compared(rows->events[i]))
			diff->changes[diff->n_changes++] =
				row_change(diff, &rows->events[i]->total);
	diff->n_events = diff->n_changes;
	table_for_each(slot, &rows->by_name)
		if (event_is_compared(((struct diff_row *)slot->value)->event))
			diff->changes[diff->n_changes++] = row_change(diff, slot->value);
	qsort(diff->changes, diff->n_changes, sizeof(*diff->changes), change_compare);
	if (diff->query->gate)
		diff_gate_lacking(diff);
}

/* What was lost or went unsampled, as a part of all that the run should have. */
static double answer_lacking(struct json_object *answer)
{
	const double lost = (double)json_get_uint(answer, "lost");
	const double unsampled = (double)json_get_uint(answer, "unsampled_ns");

	return lost / fmax(lost + (double)json_get_uint(answer, "samples"), 1) +
	       unsampled / fmax((double)json_get_uint(answer, "duration_ns"), fmax(unsampled, 1));
}

/*
 * The samples that have no name because the file at @path could not be used. For NULL, any file
 * that the @other run could use.
 */
static uint64_t answer_misnamed(struct json_object *answer, const char *path,
				struct json_object *other)
{
	uint64_t samples = 0;

	json_for_each(limit, json_get(answer, "limits", json_type_array))
		json_for_each(cause, json_get(limit, "causes", json_type_array)) {
			const char *own = json_get_string(cause, "path");

			/* A file that has no names in either run is the same row in both. */
			if (!streq(json_get_string(cause, "kind") ?: "stripped", "stripped") &&
			    (path ? streq(own, path) : !answer_misnamed(other, own, NULL)))
				samples += json_get_uint(cause, "samples");
		}
	return samples;
}

/* The part of a run that has allocation sites, if the other has such memory and no sites. */
static double rows_only_sites(const struct diff_rows *rows, enum side side)
{
	if (!rows->with_site[side] || rows->with_site[!side] || !rows->without_site[!side])
		return 0;
	return (double)rows->with_site[side] / (double)rows->samples[side];
}

static void change_to_json(const struct change *change, struct json_object *json)
{
	static const char *const keys[MEASURE_COUNT][3] = {
		{ "estimate", "change", "verdict" },
		{ "wait", "wait_change", "wait_verdict" },
	};
	const struct diff_row *row = change->row;
	bool significant = false;

	json_set_string(json, "event", row->event->name);
	json_set_string(json, "name", row->name);
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		struct json_object *sums =
			json_set(json, side_names[side], json_object_new_object());

		json_set_uint(sums, "samples", row->sides[side].samples);
		for (enum measure m = 0; m < MEASURE_COUNT && event_has(row->event, m); m++)
			json_set_uint(sums, keys[m][0], weight_to_uint(row->sides[side].totals[m]));
	}
	for (enum measure m = 0; m < MEASURE_COUNT && event_has(row->event, m); m++) {
		const double before = row->sides[BEFORE].totals[m];

		json_set_share(json, keys[m][1], row->sides[AFTER].totals[m] - before, before);
		json_set_string(json, keys[m][2], trend_names[change->trends[m]]);
		significant |= change->trends[m] >= TREND_LESS;
	}
	json_set_bool(json, "significant", significant);
	if (change->fails)
		json_set_bool(json, "fails", true);
}

static void diff_list(const struct diff *diff, struct json_object *json)
{
	struct json_object *totals = json_set(json, "totals", json_object_new_array());
	struct json_object *rows = json_set(json, "rows", json_object_new_array());
	const size_t room =
		diff->query->rows ? MAX(diff->query->rows / diff->n_events, 1) : SIZE_MAX;
	size_t place = 0;

	for (const struct change *change = diff->changes; change < diff->changes + diff->n_changes;
	     change++) {
		place = change->row->name ? place + 1 : 0;
		if (place <= room)
			change_to_json(change, json_append(place ? rows : totals,
							   json_object_new_object()));
	}
	json_set_uint(json, "omitted", diff->n_changes - diff->n_events - json_length(rows));
}

/* Appends "triad has 20.1% more of cpu-clock". */
static void add_change(struct buf *out, const struct change *change)
{
	const double before = change->row->sides[BEFORE].totals[change->shown];
	const double after = change->row->sides[AFTER].totals[change->shown];

	buf_printf(out, "%s has ", change->row->name ?: "the whole run");
	if (before > 0)
		buf_printf(out, "%.1f%% %s", 100 * fabs(after - before) / before,
			   after > before ? "more" : "less");
	else
		buf_puts(out, "a new part");
	buf_printf(out, " of %s%s.", change->shown == MEASURE_WAIT ? "the latency of " : "",
		   change->row->event->name);
}

/* A row says more than a total, and what fails says most. */
static bool change_says_more(const struct change *a, const struct change *b)
{
	if (!b || a->fails != b->fails)
		return !b || a->fails;
	return !a->row->name != !b->row->name ? !b->row->name : a->size > b->size;
}

static void diff_summarize(const struct diff *diff, struct json_object *json)
{
	CLEANUP(buf_done) struct buf out = { 0 };
	const struct change *largest = NULL;
	size_t rows[TREND_COUNT] = { 0 };
	bool failed = false, unknown = false;

	for (const struct change *change = diff->changes; change < diff->changes + diff->n_changes;
	     change++) {
		const enum trend trend = change->trends[change->shown];

		rows[trend] += !!change->row->name;
		failed |= change->fails;
		unknown |= trend == TREND_UNKNOWN;
		if (trend >= TREND_LESS && change_says_more(change, largest))
			largest = change;
	}
	if (largest) {
		buf_printf(&out,
			   "Beyond sampling noise, %zu row%s more and %zu less: ", rows[TREND_MORE],
			   rows[TREND_MORE] == 1 ? " has" : "s have", rows[TREND_LESS]);
		add_change(&out, largest);
	} else {
		buf_puts(&out,
			 unknown ? "No change is certain." : "No change exceeds sampling noise.");
	}
	if (unknown)
		buf_puts(&out, " Changes marked unknown may come from missing samples or names.");
	if (diff->hidden)
		buf_puts(&out, " What AFTER lost or left unsampled could hide a rise.");
	if (failed)
		buf_printf(&out, " This fails --fail-above %g%%.", 100 * diff->query->fail_above);
	json_set_string(json, "summary", buf_string(&out));
	if (diff->query->gate)
		json_set_bool(json, "failed", failed);
}

static bool answer_has_limit(struct json_object *answer, const char *text)
{
	json_for_each(limit, json_get(answer, "limits", json_type_array))
		if (streq(json_get_string(limit, "text"), text))
			return true;
	return false;
}

/* The limits of both runs, except what a report says of its own method. */
static void diff_add_limits(const struct diff *diff, struct json_object *const answers[SIDE_COUNT],
			    struct json_object *list)
{
	for (enum side side = 0; side < SIDE_COUNT; side++)
		json_for_each(limit, json_get(answers[side], "limits", json_type_array)) {
			const char *kind = json_get_string(limit, "kind");
			const char *text = json_get_string(limit, "text");
			const bool both = answer_has_limit(answers[!side], text);
			struct json_object *added;

			if (streq(kind, "method") || (both && side == AFTER))
				continue;
			added = limit_add(list, kind, "%s: %s",
					  both		   ? "Both"
					  : side == BEFORE ? "Before"
							   : "After",
					  text);
			json_set_string(added, "input", both ? "both" : side_names[side]);
		}
	for (size_t i = 0; i < diff->rows.n_events; i++) {
		const struct diff_event *event = diff->rows.events[i];

		if (!event_is_compared(event))
			limit_add(list, "partial", "%s was sampled only %s, and is left out.",
				  event->name, side_names[event->periods[AFTER] > 0]);
	}
	if (diff->only_sites[BEFORE] > 0 || diff->only_sites[AFTER] > 0)
		limit_add(list, "partial",
			  "Only one run has allocation sites, so the same memory has other names "
			  "in the other. Record both with --heap.");
	if (diff->misnamed >= GATE_SHARE)
		limit_add(list, "symbols",
			  "One run lacks names that the other has. Record with --symbols, so that "
			  "names outlast a rebuild.");
}

/* A comparison of nothing must not pass a gate. */
static int answer_check(const struct diff *diff, struct json_object *answer, enum side side,
			struct error *err)
{
	struct json_object *events = json_get(answer, "events", json_type_array);
	const char *which = side == BEFORE ? "BEFORE" : "AFTER";
	bool answered = json_get_bool(answer, "answered") || !json_get_uint(answer, "samples");

	for (size_t i = 0; i < diff->rows.n_events; i++)
		answered |= diff->rows.events[i]->total.sides[side].samples > 0;
	json_for_each(event, events)
		if (!json_has(event, "estimate"))
			return error_set(err, -ENODATA, REASON_FAILED,
					 "samples of %s have no period, so there are no totals to "
					 "compare; record with `event` and `period` in --fields",
					 which);
	if (!answered)
		return error_set(err, -ENODATA, REASON_FAILED, "cannot compare %s: %s", which,
				 json_get_string(answer, "summary"));
	return 0;
}

static const char *first_event(struct json_object *answer)
{
	return json_get_string(json_first(answer, "events"), "name") ?: "nothing";
}

int diff_to_json(struct json_object **ret, enum report_kind kind,
		 struct json_object *const answers[SIDE_COUNT], const struct diff_query *query,
		 struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *json = json_object_new_object();
	CLEANUP(diff_done) struct diff diff = { query };

	diff_rows_match(&diff.rows, kind, answers);
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		struct json_object *input =
			json_set(json, side_names[side], json_object_new_object());
		const uint64_t samples = json_get_uint(answers[side], "samples");
		int r = answer_check(&diff, answers[side], side, err);

		if (r < 0)
			return r;
		json_set_uint(input, "samples", samples);
		if (json_has(answers[side], "duration_ns"))
			json_set_uint(input, "duration_ns",
				      json_get_uint(answers[side], "duration_ns"));
		diff.lacking[side] = answer_lacking(answers[side]);
		diff.only_sites[side] = rows_only_sites(&diff.rows, side);
		diff.misnamed += (double)answer_misnamed(answers[side], NULL, answers[!side]) /
				 (double)MAX(samples, 1);
	}
	diff.uncounted = json_get_bool(answers[AFTER], "inexact");
	diff_judge(&diff);
	if (!diff.n_events)
		return error_set(
			err, -ENODATA, REASON_FAILED,
			"the inputs have no event in common: BEFORE samples %s and AFTER %s; "
			"record both with the same -e",
			first_event(answers[BEFORE]), first_event(answers[AFTER]));

	diff_list(&diff, json);
	diff_summarize(&diff, json);
	diff_add_limits(&diff, answers, json_set(json, "limits", json_object_new_array()));
	*ret = STEAL(json);
	return 0;
}
