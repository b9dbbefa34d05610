// SPDX-License-Identifier: MIT
/* Samples by the object that they touch. */
#include "analysis/source.h"

/* A larger global is an array, whose every element would be a member. */
#define MEMBERS_SIZE_MAX (4 * KIB)
#define MAIN_MEMBER_SHARE 0.3
#define TOLD_MEMBER_SHARE 0.1

static void data_take(void *state, const struct hit *hit)
{
	struct tallies *tallies = state;
	const struct typed_access *access;
	const struct code *code;
	struct tally *object;
	struct datum datum;

	if (!(hit->sample->has & (HAS(ADDR) | HAS(OBJECT))))
		return;
	datum = symbols_sample_data(hit->symbols, hit->process, hit->sample);
	object = tally_count(tallies, tally_event(tallies, hit), FACET_OBJECT,
			     (uintptr_t)(datum.object->group ?: datum.object), 0, hit);
	if (datum.object->group)
		tally_count(tallies, object, FACET_STACK, (uintptr_t)datum.object, 0, hit);
	tally_time(object, hit);
	code = hit_access(hit);
	tally_site(tallies, object, FACET_SITE, code, hit);
	access = hit_type(hit, code, datum);
	if (access)
		tally_site(tallies,
			   tally_count(tallies, object, FACET_ACCESS, (uintptr_t)access, 0, hit),
			   FACET_SITE, code, hit);
	tally_thread(tallies, object, hit);
	if (source_is_known(hit))
		tally_level(tallies, object, hit);
	if (datum.object->kind == OBJECT_GLOBAL && datum.has_offset && datum.object->size &&
	    datum.object->size <= MEMBERS_SIZE_MAX)
		tally_count(tallies, object, FACET_MEMBER, (uintptr_t)datum.object, datum.offset,
			    hit);
}

static void describe_member(struct answer *answer, const struct tally *member,
			    struct json_object *json)
{
	datum_to_json(answer->symbols, (struct datum){ tally_key(member), member->key[1], true },
		      json, "member");
	json_set_uint(json, "offset", member->key[1]);
}

static void describe_stack(struct answer *answer, const struct tally *part,
			   struct json_object *json)
{
	const struct object *stack = tally_key(part);

	json_set_string(json, "object", stack->name->str);
	json_set_uint(json, "pid", stack->pid);
	json_set_uint(json, "tid", stack->tid);
	json_set_uint(json, "size", stack->size);
}

static void describe_access(struct answer *answer, const struct tally *part,
			    struct json_object *json)
{
	access_to_json(tally_key(part), json);
	tally_list_sites(answer, part, FACET_SITE, json, "code");
}

static void describe_object(struct answer *answer, const struct tally *row,
			    struct json_object *json)
{
	const struct object *object = tally_key(row);

	object_to_json(object, json);
	json_set_string(json, "kind", object_kind_names[object->kind]);
	if (object->size)
		json_set_uint(json, "size", object->size);
	if (object->dso)
		json_set_string(json, "dso", object->dso->str);
	if (object->declared)
		json_set_string(json, "declared", object->declared->text->str);
	if (object->pid)
		json_set_uint(json, "pid", object->pid);
	if (object->shared)
		json_set_bool(json, "shared", true);
	tally_list_sites(answer, row, FACET_SITE, json, "code");
	tally_list(answer, row, FACET_STACK, describe_stack, json, "stacks");
	tally_list(answer, row, FACET_ACCESS, describe_access, json, "types");
	tally_list(answer, row, FACET_MEMBER, describe_member, json, "members");
	tally_list(answer, row, FACET_LEVEL, level_to_json, json, "levels");
	tally_list_threads(answer, row, json);
}

static const struct object *group_of(const struct tally *row)
{
	return ((const struct object *)tally_key(row))->group;
}

/* Anonymous memory may turn out to be a thread's stack after it got a row of its own. */
static void gather_stacks(struct tallies *tallies, struct tally *event)
{
	struct tally *gathered = NULL, *row;

	for (struct tally **link = &event->first; (row = *link);) {
		if (row->facet == FACET_OBJECT && group_of(row)) {
			*link = row->next;
			row->next = gathered;
			gathered = row;
		} else {
			link = &row->next;
		}
	}
	for (; gathered; gathered = gathered->next) {
		row = tally_get(tallies, event, FACET_OBJECT, (uintptr_t)group_of(gathered), 0);
		tally_merge(tallies, row, gathered);
		tally_add_sums(tally_get(tallies, row, FACET_STACK, gathered->key[0], 0), gathered);
	}
}

static void add_type(struct buf *out, struct json_object *row)
{
	struct json_object *access = json_first(row, "types");

	if (!object_is_named_by_type(row, access) || json_get_cost(access) < TOLD_MEMBER_SHARE)
		return;
	buf_printf(out, "%.0f%% of that is ", 100 * json_get_cost(access));
	buf_add_access(out, access);
	buf_puts(out, ", and ");
}

/* The member comes first if it is much of the row, since the programmer knows the data by that. */
static void summarize_allocation(struct buf *out, struct json_object *row)
{
	struct json_object *access = json_first(row, "types");
	const char *site = json_get_string(row, "site");

	if (!json_has(access, "member") || json_get_cost(access) < MAIN_MEMBER_SHARE) {
		buf_printf(out, "The memory allocated in %s has ", site);
		buf_add_share(out, row);
		buf_puts(out, "; ");
		add_type(out, row);
		access = row;
	} else {
		buf_add_access(out, access);
		buf_printf(out, ", allocated in %s, has %.1f%% of %s%s; ", site,
			   100 * json_get_cost(row) * json_get_cost(access),
			   json_has(row, "latency_share") ? "the latency of " : "",
			   json_get_string(row, "event") ?: "");
	}
	buf_puts(out, "the largest part is from ");
	buf_add_code(out, json_first(access, "code"));
	buf_puts(out, ".");
}

static bool is_anonymous(const struct tally *row)
{
	return ((const struct object *)tally_key(row))->kind == OBJECT_ANONYMOUS;
}

/* Anonymous mappings are the answer together, if they have over twice as much as any one row. */
static bool summarize_mappings(struct answer *answer, struct json_object *first)
{
	const struct tally *event = ((const struct tally *)json_object_get_userdata(first))->parent;
	CLEANUP(tallies_done) struct tallies all = { 0 };
	CLEANUP(json_object_putp) struct json_object *json = json_object_new_object();
	double largest = 0;
	size_t n = 0;

	tally_for_each(row, event, FACET_OBJECT) {
		largest = MAX(largest, tally_cost(row, event));
		if (!is_anonymous(row))
			continue;
		n++;
		tally_add_sums(&all.root, row);
		tally_for_each(site, row, FACET_SITE)
			tally_merge(
				&all,
				tally_get(&all, &all.root, FACET_SITE, site->key[0], site->key[1]),
				site);
	}
	if (tally_cost(&all.root, event) <= 2 * largest)
		return false;

	json_copy(json, first, "event", json_type_string);
	tally_to_json(answer, &all.root, event, json);
	tally_list_sites(answer, &all.root, FACET_SITE, json, "code");
	buf_printf(&answer->summary, "%zu anonymous mappings together have ", n);
	buf_add_share(&answer->summary, json);
	buf_puts(&answer->summary, "; the largest part is from ");
	buf_add_code(&answer->summary, json_first(json, "code"));
	buf_puts(&answer->summary, ".");
	return true;
}

static void data_answer(void *state, struct answer *answer)
{
	struct tallies *tallies = state;
	struct json_object *first;

	tally_for_each(event, &tallies->root, FACET_EVENT)
		gather_stacks(tallies, event);
	first = tallies_answer(
		tallies, answer,
		&(struct event_rows){ "objects", FACET_OBJECT, FACET_EVENT, describe_object });
	answer_used(answer, tallies->root.samples, "data address");
	if (!first) {
		buf_puts(&answer->summary, answer_no_addresses(answer));
		return;
	}
	if (summarize_mappings(answer, first))
		return;
	if (json_has(first, "site")) {
		summarize_allocation(&answer->summary, first);
		return;
	}
	buf_printf(&answer->summary, "%s has ", short_path(json_get_string(first, "object")));
	buf_add_share(&answer->summary, first);
	buf_puts(&answer->summary, "; ");
	add_type(&answer->summary, first);
	buf_puts(&answer->summary, "the largest part is from ");
	buf_add_code(&answer->summary, json_first(first, "code"));
	buf_puts(&answer->summary, ".");
}

const struct analysis analysis_data = {
	.size = sizeof(struct tallies),
	.names_code = true,
	.names_types = true,
	.take = data_take,
	.answer = data_answer,
};
