// SPDX-License-Identifier: MIT
#include "analysis/tally.h"

/* Longer latencies are rounded down to this many bits, which bounds their tables. */
#define LATENCY_BITS 12
/* AMD's IBS times only the loads that miss L1. The others rank below all that it timed. */
#define UNTIMED 0

static bool facet_is_timed(enum facet facet)
{
	return facet == FACET_LEVEL || facet == FACET_OBJECT || facet == FACET_FUNCTION ||
	       facet == FACET_SITE || facet == FACET_TYPE || facet == FACET_GROUP;
}

void tallies_done(struct tallies *tallies)
{
	table_for_each(slot, &tallies->all) {
		struct tally *tally = slot->value;

		if (facet_is_timed(tally->facet))
			table_done(&tally->latencies);
	}
	table_done_free(&tallies->all);
	memset(tallies->recent, 0, sizeof(tallies->recent));
}

static NOINLINE struct tally *tally_new(struct tallies *tallies, uint64_t hash,
					const struct tally *model)
{
	struct tally *tally = malloc(sizeof(*tally));

	table_put(&tallies->all, hash, tally);
	*tally = *model;
	tally->serial = tallies->all.count;
	tally->next = tally->parent->first;
	return tally->parent->first = tally;
}

struct tally *tally_look_up(struct tallies *tallies, struct tally *parent, enum facet facet,
			    uint64_t key, uint64_t key2)
{
	uint64_t hash = ((uintptr_t)parent + facet) * UINT64_C(0xff51afd7ed558ccd);
	struct tally *tally;

	hash = ((hash >> 29) ^ hash ^ key) * UINT64_C(0xc4ceb9fe1a85ec53);
	hash = (hash >> 29) ^ hash ^ key2;
	/* What collides takes the next free hash. */
	for (; (tally = table_get(&tallies->all, hash)); hash++)
		if (likely(tally->parent == parent && tally->facet == facet &&
			   tally->key[0] == key && tally->key[1] == key2))
			return tally;
	return tally_new(tallies, hash,
			 &(struct tally){ .parent = parent, .key = { key, key2 }, .facet = facet });
}

static inline void tally_add_latency(struct tally *tally, uint64_t key, uint64_t weight)
{
	struct table *table = &tally->latencies;
	struct table_slot *home = table->count ? &table->slots[table_home(table, key)] : NULL;
	const bool at_home = home && home->value && home->key == key;
	uint64_t sum;

	if (__builtin_add_overflow((uintptr_t)(at_home ? home->value : table_get(table, key)),
				   weight, &sum))
		sum = UINT64_MAX;
	/* Most keys are in their first slot, which saves table_put() finding it twice more. */
	if (likely(at_home))
		home->value = (void *)(uintptr_t)sum;
	else
		table_put(table, key, (void *)(uintptr_t)sum);
}

void tally_merge(struct tallies *tallies, struct tally *into, const struct tally *from)
{
	tally_add_sums(into, from);
	into->code = into->code ?: from->code;
	if (facet_is_timed(from->facet)) {
		table_for_each(slot, &from->latencies)
			tally_add_latency(into, slot->key, (uintptr_t)slot->value);
	}
	for (const struct tally *part = from->first; part; part = part->next)
		tally_merge(tallies,
			    tally_get(tallies, into, part->facet, part->key[0], part->key[1]),
			    part);
}

/* The table leads from cycles plus 1, or from UNTIMED, to a sum of periods. */
void tally_time(struct tally *tally, const struct hit *hit)
{
	uint64_t key = UNTIMED;

	if (!hit_is_timed(hit))
		return;
	if (!hit->untimed) {
		key = hit->sample->latency;
		if (key >> LATENCY_BITS)
			key &= -BIT(64 - __builtin_clzll(key) - LATENCY_BITS);
		key++;
	}
	tally_add_latency(tally, key, hit->weight);
}

void tally_time_by_parts(struct tally *whole, enum facet facet)
{
	table_done(&whole->latencies);
	tally_for_each(part, whole, facet)
		table_for_each(slot, &part->latencies)
			tally_add_latency(whole, slot->key, (uintptr_t)slot->value);
}

struct tally *tally_event(struct tallies *tallies, const struct hit *hit)
{
	tallies->root.samples++;
	return tally_count(tallies, &tallies->root, FACET_EVENT, (uintptr_t)hit->event, 0, hit);
}

struct tally *tally_thread(struct tallies *tallies, struct tally *parent, const struct hit *hit)
{
	if (!hit->thread->space)
		return NULL;
	return tally_count(tallies, parent, FACET_THREAD, (uintptr_t)hit->thread, 0, hit);
}

struct tally *tally_site(struct tallies *tallies, struct tally *parent, enum facet facet,
			 const struct code *code, const struct hit *hit)
{
	struct tally *site = tally_count(tallies, parent, facet, (uintptr_t)code->function,
					 (uintptr_t)code->line ?: code->offset, hit);

	site->code = site->code ?: code;
	return site;
}

size_t tally_parts(const struct tally *whole, enum facet facet)
{
	size_t n = 0;

	tally_for_each(part, whole, facet)
		n++;
	return n;
}

static int slot_compare(const void *left, const void *right)
{
	const struct table_slot *a = left, *b = right;

	return (a->key > b->key) - (a->key < b->key);
}

/* Each is cycles plus 1; or UNTIMED, if it is not known. */
struct percentiles {
	uint64_t median, p99, max;
};

/* By nearest rank, so each is a latency that occurred. A sample counts as often as its period. */
static struct percentiles tally_percentiles(const struct tally *tally)
{
	CLEANUP(freep) struct table_slot *sorted = NULL;
	struct percentiles result = { 0 };
	double all = 0, below = 0;
	size_t n = 0;

	if (!facet_is_timed(tally->facet) || !tally->latencies.count)
		return result;
	sorted = calloc(tally->latencies.count, sizeof(*sorted));
	table_for_each(slot, &tally->latencies) {
		sorted[n++] = *slot;
		all += (double)(uintptr_t)slot->value;
	}
	qsort(sorted, n, sizeof(*sorted), slot_compare);
	for (size_t i = 0; i < n; i++) {
		if (below * 2 < all)
			result.median = sorted[i].key;
		if (below * 100 < all * 99)
			result.p99 = sorted[i].key;
		result.max = sorted[i].key;
		below += (double)(uintptr_t)sorted[i].value;
	}
	return result;
}

void ranking_done(struct ranking *ranking)
{
	free(ranking->at);
}

void ranking_add(struct ranking *ranking, const struct tally *whole, enum facet facet)
{
	tally_for_each(part, whole, facet) {
		array_grow(&ranking->at, ranking->n);
		ranking->at[ranking->n++] = (struct ranked){ part };
	}
}

static const char *tally_name(const struct tally *tally)
{
	switch (tally->facet) {
	case FACET_OBJECT:
		return short_path(((const struct object *)tally_key(tally))->name->str);
	case FACET_TYPE:
		return ((const struct data_type *)tally_key(tally))->name->str;
	case FACET_FUNCTION:
	case FACET_INCLUSIVE:
	case FACET_SITE:
		return ((const struct function *)tally_key(tally))->label->str;
	case FACET_GROUP:
		return tally->key[1] ? ((const struct text *)(uintptr_t)tally->key[1])->str : "";
	case FACET_EDGE:
		return ((const struct tally *)tally_key(tally))->code->function->label->str;
	default:
		return "";
	}
}

static double tally_value(const struct tally *tally, enum report_sort sort)
{
	switch (sort) {
	case SORT_SAMPLES:
		return (double)tally->samples;
	case SORT_LATENCY:
		return (double)tally_percentiles(tally).median;
	case SORT_MISPREDICTS:
		return tally->facet == FACET_EDGE ? tally->edge.mispredicted_weight : 0;
	case SORT_NAME:
		return 0;
	default:
		return tally->wait;
	}
}

static int ranked_compare(const void *left, const void *right)
{
	const struct ranked *a = left, *b = right;
	const int by_name = a->name ? strcmp(a->name, b->name) : 0;

	if (by_name)
		return by_name;
	if (a->value != b->value)
		return a->value < b->value ? 1 : -1;
	if (a->tally->weight != b->tally->weight)
		return a->tally->weight < b->tally->weight ? 1 : -1;
	return a->tally->serial < b->tally->serial ? -1 : 1;
}

void ranking_sort_by_value(struct ranking *ranking)
{
	if (ranking->n)
		qsort(ranking->at, ranking->n, sizeof(*ranking->at), ranked_compare);
}

void ranking_sort(struct ranking *ranking, enum report_sort sort)
{
	for (size_t i = 0; i < ranking->n; i++) {
		struct ranked *each = &ranking->at[i];

		each->value = tally_value(each->tally, sort);
		each->name = sort == SORT_NAME ? tally_name(each->tally) : NULL;
	}
	ranking_sort_by_value(ranking);
}

void tally_to_json(struct answer *answer, const struct tally *tally, const struct tally *whole,
		   struct json_object *json)
{
	const struct percentiles percentiles = tally_percentiles(tally);
	struct json_object *latency;

	json_set_uint(json, "samples", tally->samples);
	answer_estimate(answer, json, "estimate", tally->weight);
	json_set_share(json, "share", tally->weight, whole->weight);
	if (answer->query->for_diff) {
		json_set(json, "estimate_variance", json_object_new_double(tally->weight_variance));
		json_set(json, "wait", json_object_new_double(tally->wait));
		json_set(json, "wait_variance", json_object_new_double(tally->wait_variance));
	}
	if (tally->wait > 0)
		json_set_share(json, "latency_share", tally->wait, whole->wait);
	if (percentiles.max == UNTIMED)
		return;
	answer->has_latencies = true;
	latency = json_set(json, "latency", json_object_new_object());
	if (percentiles.median != UNTIMED)
		json_set_uint(latency, "median", percentiles.median - 1);
	if (percentiles.p99 != UNTIMED)
		json_set_uint(latency, "p99", percentiles.p99 - 1);
	json_set_uint(latency, "max", percentiles.max - 1);
}

/* Puts the costliest line of the costliest function first, among sites that are sorted by cost. */
static void ranking_lead_by_function(struct ranking *ranking, const struct tally *whole)
{
	CLEANUP(table_done_free) struct table sums = { 0 };
	struct ranked lead;
	double most = 0;
	size_t at = 0;

	for (size_t i = 0; i < ranking->n; i++) {
		const struct tally *site = ranking->at[i].tally;

		*(double *)table_ensure(&sums, site->key[0], sizeof(double)) +=
			tally_cost(site, whole);
	}
	for (size_t i = 0; i < ranking->n; i++) {
		const double sum = *(double *)table_get(&sums, ranking->at[i].tally->key[0]);

		if (sum > most) {
			most = sum;
			at = i;
		}
	}
	lead = ranking->at[at];
	memmove(ranking->at + 1, ranking->at, at * sizeof(lead));
	ranking->at[0] = lead;
}

void tally_list(struct answer *answer, const struct tally *whole, enum facet facet,
		void (*describe)(struct answer *answer, const struct tally *part,
				 struct json_object *json),
		struct json_object *json, const char *key)
{
	CLEANUP(ranking_done) struct ranking ranking = { 0 };
	struct json_object *list;

	ranking_add(&ranking, whole, facet);
	if (!ranking.n)
		return;
	ranking_sort(&ranking, SORT_COST);
	if (facet == FACET_SITE || facet == FACET_CALLER)
		ranking_lead_by_function(&ranking, whole);
	list = json_set(json, key, json_object_new_array());
	for (size_t i = 0; i < MIN(ranking.n, answer->query->details ?: ranking.n); i++) {
		struct json_object *entry = json_append(list, json_object_new_object());

		describe(answer, ranking.at[i].tally, entry);
		tally_to_json(answer, ranking.at[i].tally, whole, entry);
	}
}

static void describe_thread(struct answer *answer, const struct tally *part,
			    struct json_object *json)
{
	thread_to_json(tally_key(part), json);
}

void tally_list_threads(struct answer *answer, const struct tally *whole, struct json_object *json)
{
	tally_list(answer, whole, FACET_THREAD, describe_thread, json, "threads");
}

static void describe_site(struct answer *answer, const struct tally *part, struct json_object *json)
{
	code_to_json(part->code, json);
}

void tally_list_sites(struct answer *answer, const struct tally *whole, enum facet facet,
		      struct json_object *json, const char *key)
{
	tally_list(answer, whole, facet, describe_site, json, key);
}

static void row_count_unnamed(const struct tally *row, struct unnamed *unnamed)
{
	if (row->facet == FACET_FUNCTION || row->facet == FACET_SITE) {
		unnamed_add_code(unnamed, tally_key(row), row->samples, row->weight);
		return;
	}
	if (row->facet == FACET_OBJECT)
		unnamed_add_data(unnamed, tally_key(row), row->samples, row->weight);
	tally_for_each(site, row, FACET_SITE)
		unnamed_add_code(unnamed, tally_key(site), site->samples, site->weight);
}

static void event_answer(const struct tally *event, struct answer *answer,
			 const struct event_rows *rows, struct json_object *list)
{
	CLEANUP(ranking_done) struct ranking ranking = { 0 };
	const size_t n_events = tally_parts(event->parent, FACET_EVENT);

	if (rows->within == FACET_EVENT)
		ranking_add(&ranking, event, rows->facet);
	tally_for_each(part, event, rows->within)
		ranking_add(&ranking, part, rows->facet);
	ranking_sort(&ranking, answer->query->sort);
	for (size_t i = 0; i < ranking.n; i++)
		row_count_unnamed(ranking.at[i].tally, &answer->unnamed);

	for (size_t i = 0, n = answer_rows(answer, ranking.n, n_events); ranking.at && i < n; i++) {
		struct json_object *row = answer_row(list, ranking.at[i].tally);

		json_set_string(row, "event",
				((const struct known_event *)tally_key(event))->name->str);
		tally_to_json(answer, ranking.at[i].tally, event, row);
		rows->describe(answer, ranking.at[i].tally, row);
	}
}

struct json_object *tallies_answer(const struct tallies *tallies, struct answer *answer,
				   const struct event_rows *rows)
{
	struct json_object *list = json_set(answer->json, rows->key, json_object_new_array());

	for (const struct known_event *each = answer->identities->events; each; each = each->next)
		tally_for_each(event, &tallies->root, FACET_EVENT)
			if (tally_key(event) == each)
				event_answer(event, answer, rows, list);
	return json_first(answer->json, rows->key);
}

void buf_add_share(struct buf *out, struct json_object *row)
{
	const bool timed = json_has(row, "latency_share");

	buf_printf(out, "%.1f%% of %s%s",
		   100 * json_get_share(row, timed ? "latency_share" : "share"),
		   timed ? "the latency of " : "", json_get_string(row, "event") ?: "");
}
