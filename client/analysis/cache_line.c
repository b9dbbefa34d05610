// SPDX-License-Identifier: MIT
#include "analysis/cache_line.h"

/* Touches of one offset that have a thread, or a place in the code, in common. */
struct group {
	const struct touch *first;
	struct traffic traffic;
};

struct line_row {
	struct answer *answer;
	const struct cache_line *line;
	const struct judgement *judgement;
	double all_hitm;
	struct group *groups; /* room for every touch */
	struct traffic sums[LINE_BYTES];
	uint64_t named; /* BIT(offset) of those that the advice names */
};

static void traffic_to_json(const struct line_row *row, const struct traffic *traffic,
			    struct json_object *json)
{
	if (row->line->sampled) {
		json_set_uint(json, "hitm", traffic->hitm.samples);
		json_set_share(json, "hitm_share", traffic->hitm.weight, row->all_hitm);
		json_set_uint(json, "remote_hitm", traffic->remote_hitm);
		json_set_uint(json, "loads", traffic->loads.samples);
	}
	json_set_uint(json, "writes", traffic->writes.samples);
}

/* The same with what the lists of an offset leave out. */
static void totals_to_json(const struct line_row *row, const struct traffic *traffic,
			   struct json_object *json)
{
	traffic_to_json(row, traffic, json);
	json_set_uint(json, "samples", traffic->all.samples);
	answer_estimate(row->answer, json, "estimate", traffic->all.weight);
	if (row->line->sampled)
		answer_estimate(row->answer, json, "hitm_estimate", traffic->hitm.weight);
}

static int group_by_thread(const void *left, const void *right)
{
	const struct touch *a = ((const struct group *)left)->first;
	const struct touch *b = ((const struct group *)right)->first;

	return (a->thread > b->thread) - (a->thread < b->thread);
}

static int group_by_code(const void *left, const void *right)
{
	const struct code *a = ((const struct group *)left)->first->code;
	const struct code *b = ((const struct group *)right)->first->code;

	if (a->function != b->function)
		return a->function > b->function ? 1 : -1;
	return (a->line > b->line) - (a->line < b->line);
}

static int group_by_traffic(const void *left, const void *right)
{
	const struct group *a = left, *b = right;

	if (a->traffic.all.weight != b->traffic.all.weight)
		return a->traffic.all.weight < b->traffic.all.weight ? 1 : -1;
	return a->first->serial < b->first->serial ? -1 : 1;
}

/* Fills @groups, busiest first, and returns their number. */
static size_t groups_gather(const struct cache_line *line, uint32_t offset, struct group *groups,
			    int (*compare)(const void *, const void *))
{
	size_t n = 0, kept = 0;

	for (const struct touch *touch = line->touches; touch; touch = touch->next)
		if (touch->offset == offset)
			groups[n++] = (struct group){ touch, touch->traffic };
	qsort(groups, n, sizeof(*groups), compare);
	for (size_t i = 0; i < n; i++) {
		if (!kept || compare(&groups[kept - 1], &groups[i])) {
			groups[kept++] = groups[i];
			continue;
		}
		traffic_add(&groups[kept - 1].traffic, &groups[i].traffic);
		if (groups[i].first->serial < groups[kept - 1].first->serial)
			groups[kept - 1].first = groups[i].first;
	}
	qsort(groups, kept, sizeof(*groups), group_by_traffic);
	return kept;
}

/* Memory that was used again may have had several types. This is the one with most traffic. */
static const struct typed_access *offset_type(const struct cache_line *line, uint32_t offset)
{
	const struct touch *busiest = NULL;

	for (const struct touch *touch = line->touches; touch; touch = touch->next)
		if (touch->offset == offset && touch->access &&
		    (!busiest || touch->traffic.all.weight >= busiest->traffic.all.weight))
			busiest = touch;
	return busiest ? busiest->access : NULL;
}

static void offset_to_json(const struct line_row *row, uint32_t offset, struct json_object *json)
{
	struct group *groups = row->groups;
	size_t n = groups_gather(row->line, offset, groups, group_by_thread);
	const struct typed_access *access = offset_type(row->line, offset);
	struct json_object *list;

	json_set_uint(json, "offset", offset);
	json_set_string(json, "verdict", verdict_names[row->judgement->offsets[offset].verdict]);
	datum_to_json(row->answer->symbols, groups->first->datum, json, "object");
	if (groups->first->datum.object->kind == OBJECT_ALLOCATION)
		json_set_string(json, "site", groups->first->datum.object->name->str);
	if (access)
		access_to_json(access, json);
	if (row->judgement->locks & BIT(offset))
		json_set_uint(json, "lock", row->judgement->offsets[offset].start);
	if (row->named & BIT(offset))
		json_set_bool(json, "worst", true);
	totals_to_json(row, &row->sums[offset], json);

	list = json_set(json, "threads", json_object_new_array());
	for (size_t i = 0; i < n; i++) {
		struct json_object *entry = json_append(list, json_object_new_object());

		thread_to_json(groups[i].first->thread, entry);
		traffic_to_json(row, &groups[i].traffic, entry);
	}
	n = groups_gather(row->line, offset, groups, group_by_code);
	list = json_set(json, "code", json_object_new_array());
	for (size_t i = 0; i < n; i++) {
		struct json_object *entry = json_append(list, json_object_new_object());

		code_to_json(groups[i].first->code, entry);
		if (row->answer->query->for_diff)
			totals_to_json(row, &groups[i].traffic, entry);
		else
			traffic_to_json(row, &groups[i].traffic, entry);
	}
}

static bool traffic_is_worse(const struct traffic *a, const struct traffic *b)
{
	return a->hitm.weight != b->hitm.weight ? a->hitm.weight > b->hitm.weight
						: a->all.weight > b->all.weight;
}

/* The start of the worst offset that has @verdict and a start in @among; or -1. */
static int worst_offset(const struct line_row *row, enum verdict verdict, uint64_t among)
{
	int worst = -1;

	for (int offset = 0; offset < LINE_BYTES; offset++)
		if (row->sums[offset].all.samples &&
		    row->judgement->offsets[offset].verdict == verdict &&
		    (among & BIT(row->judgement->offsets[offset].start)) &&
		    (worst < 0 || traffic_is_worse(&row->sums[offset], &row->sums[worst])))
			worst = offset;
	return worst < 0 ? -1 : row->judgement->offsets[worst].start;
}

/* The worst offset with @verdict, and the next. For false sharing that is one it contends with. */
static uint64_t offsets_to_name(const struct line_row *row, enum verdict verdict)
{
	const int first = worst_offset(row, verdict, UINT64_MAX);
	int second;

	if (first < 0)
		return 0;
	second = worst_offset(row, verdict,
			      verdict == VERDICT_FALSE ? row->judgement->offsets[first].rivals
						       : ~BIT(first));
	return BIT(first) | (second < 0 ? 0 : BIT(second));
}

void cache_line_to_json(struct answer *answer, const struct cache_line *line,
			const struct judgement *judgement, double all_hitm,
			struct json_object *json)
{
	CLEANUP(freep) struct group *groups = calloc(line->touches->serial + 1, sizeof(*groups));
	struct line_row row = { answer, line, judgement, all_hitm, groups };
	struct json_object *offsets;
	struct traffic sum = { 0 };

	for (const struct touch *touch = line->touches; touch; touch = touch->next) {
		traffic_add(&row.sums[touch->offset], &touch->traffic);
		traffic_add(&sum, &touch->traffic);
	}
	row.named = offsets_to_name(&row, VERDICT_TRUE) | offsets_to_name(&row, VERDICT_FALSE);

	json_set_hex(json, "addr", line->addr);
	totals_to_json(&row, &sum, json);
	if (line->writer)
		json_set_uint(json, "handoffs", line->handoffs);
	json_set_string(json, "verdict", verdict_names[judgement->verdict]);
	offsets = json_set(json, "offsets", json_object_new_array());
	for (uint32_t offset = 0; offset < LINE_BYTES; offset++)
		if (row.sums[offset].all.samples)
			offset_to_json(&row, offset,
				       json_append(offsets, json_object_new_object()));
}

static void add_object(struct buf *out, struct json_object *offset)
{
	const char *object = short_path(json_get_string(offset, "object"));

	if (json_has(offset, "lock"))
		buf_puts(out, "the lock at ");
	if (object_is_named_by_type(offset, offset))
		buf_add_access(out, offset);
	else if (!json_has(offset, "site") && (strchr(object, '+') || object[0] != '['))
		buf_puts(out, object);
	else
		buf_printf(out, "offset %" PRIu64, json_get_uint(offset, "offset"));
}

/* Appends the site of the offsets that were named last, unless the next has it too. */
static void add_site(struct buf *out, const char *site, const char *next)
{
	if (site && !(next && streq(site, next)))
		buf_printf(out, ", allocated in %s%s", site, next ? "," : "");
}

/* Appends @lead and the worst offsets with @verdict, if any. Returns how many of them are data. */
static int add_objects(struct buf *out, const char *lead, struct json_object *line,
		       enum verdict verdict)
{
	const char *site = NULL;
	int n = 0, locks = 0;

	json_for_each(offset, json_get(line, "offsets", json_type_array)) {
		if (!json_has(offset, "worst") ||
		    !streq(json_get_string(offset, "verdict") ?: "", verdict_names[verdict]))
			continue;
		add_site(out, site, json_get_string(offset, "site") ?: "");
		site = json_get_string(offset, "site");
		buf_puts(out, n++ ? " and " : lead);
		add_object(out, offset);
		locks += json_has(offset, "lock");
	}
	add_site(out, site, NULL);
	return n ? n - locks : -1;
}

void cache_line_advise(struct buf *out, struct json_object *line)
{
	const int data = add_objects(out, "True sharing of ", line, VERDICT_TRUE);

	if (data > 0)
		buf_puts(out,
			 ": threads use the same data, so padding will not help; give each its "
			 "own copy, or write less often.");
	else if (!data)
		buf_puts(out, ": threads take the same lock; take it less often, or split what it "
			      "guards.");
	if (add_objects(out, data < 0 ? "False sharing of " : " False sharing of ", line,
			VERDICT_FALSE) >= 0)
		buf_puts(out, ": threads use different data in one line; move it 64 bytes apart.");
}
