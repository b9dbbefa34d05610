// SPDX-License-Identifier: MIT
/* Samples by the type and the member that they touch. */
#include "analysis/source.h"
#include "analysis/types/picture.h"

/* Why a sample has no type. The second key of its tally is a file's name, a function or nothing. */
enum untyped {
	UNTYPED_NO_DWARF,
	UNTYPED_UNKNOWN,
	UNTYPED_SKID,
	UNTYPED_STACK,
	UNTYPED_KERNEL,
	UNTYPED_COUNT,
};

static const char *const untyped_reasons[UNTYPED_COUNT] = {
	"in code without DWARF", "where the code's DWARF does not tell",
	"whose ip is not exact", "on the stack",
	"in the kernel",
};

static void count_untyped(struct tallies *tallies, const struct hit *hit, const struct code *code,
			  struct datum datum)
{
	const struct sample *sample = hit->sample;
	enum untyped why = code->typed ? UNTYPED_UNKNOWN : UNTYPED_NO_DWARF;
	const struct text *where = code->typed ? code->function->name : code->function->dso;

	if ((sample->has & HAS(MODE)) && sample->mode == MODE_KERNEL)
		why = UNTYPED_KERNEL;
	else if (datum.object->kind == OBJECT_STACK)
		why = UNTYPED_STACK;
	else if (code->typed && (sample->has & HAS(EXACT)) && !sample->exact)
		why = UNTYPED_SKID;
	tally_count(tallies, &tallies->root, FACET_UNTYPED, why,
		    why <= UNTYPED_UNKNOWN ? (uintptr_t)where : 0, hit);
}

static void types_take(void *state, const struct hit *hit)
{
	struct tallies *tallies = state;
	const struct typed_access *access;
	struct tally *event, *type, *member;
	const struct data_source *source;
	const struct code *code;
	struct datum datum;

	if (!(hit->sample->has & (HAS(ADDR) | HAS(DATA_TYPE))))
		return;
	event = tally_event(tallies, hit);
	code = hit_access(hit);
	datum = symbols_sample_data(hit->symbols, hit->process, hit->sample);
	access = hit_type(hit, code, datum);
	if (!access) {
		count_untyped(tallies, hit, code, datum);
		return;
	}

	type = tally_count(tallies, event, FACET_TYPE, (uintptr_t)access->type, 0, hit);
	member = tally_count(tallies, type, FACET_ACCESS, (uintptr_t)access, 0, hit);
	source = hit_source(hit);
	member->hitm += source && source->hitm;
	tally_time(type, hit);
	tally_thread(tallies, member, hit);
	tally_thread(tallies, type, hit);
	tally_site(tallies, type, FACET_SITE, code, hit);
	tally_site(tallies, member, FACET_SITE, code, hit);
	tally_count(tallies, type, FACET_OBJECT, (uintptr_t)datum.object, 0, hit);
	if (source_is_known(hit))
		tally_level(tallies, type, hit);
}

static void describe_member(struct answer *answer, const struct tally *member,
			    struct json_object *json)
{
	const struct typed_access *access = tally_key(member);

	json_set_string(json, "member", access->member ? access->member->str : NULL);
	if (access->type->layout) {
		json_set_uint(json, "offset", access->offset);
		json_set_uint(json, "size", access->size);
	}
	if (member->hitm)
		json_set_uint(json, "hitm", member->hitm);
	tally_list_sites(answer, member, FACET_SITE, json, "code");
}

static void describe_object(struct answer *answer, const struct tally *object,
			    struct json_object *json)
{
	object_to_json(tally_key(object), json);
}

static bool has_members(const struct tally *type)
{
	tally_for_each(member, type, FACET_ACCESS)
		if (((const struct typed_access *)tally_key(member))->member)
			return true;
	return false;
}

static void describe_type(struct answer *answer, const struct tally *row, struct json_object *json)
{
	const struct data_type *type = tally_key(row);

	json_set_string(json, "data_type", type->name->str);
	if (type->layout)
		json_set_uint(json, "size", type->size);
	if (has_members(row))
		tally_list(answer, row, FACET_ACCESS, describe_member, json, "members");
	struct_picture_to_json(answer, row, answer->rivalries, json);
	tally_list_sites(answer, row, FACET_SITE, json, "code");
	tally_list(answer, row, FACET_OBJECT, describe_object, json, "objects");
	tally_list(answer, row, FACET_LEVEL, level_to_json, json, "levels");
	tally_list_threads(answer, row, json);
}

/* Appends "12 in code without DWARF (libz.so.1 and 2 more)". Returns that number. */
static uint64_t add_reason(struct buf *out, const struct tallies *tallies, enum untyped why)
{
	const struct tally *largest = NULL;
	uint64_t samples = 0, places = 0;

	tally_for_each(part, &tallies->root, FACET_UNTYPED) {
		if (part->key[0] != why)
			continue;
		samples += part->samples;
		places += !!part->key[1];
		if (part->key[1] && (!largest || part->samples >= largest->samples))
			largest = part;
	}
	if (samples)
		buf_printf(out, "%s%" PRIu64 " %s", out->len ? ", " : "", samples,
			   untyped_reasons[why]);
	if (!largest)
		return samples;
	buf_printf(out, " (%.60s",
		   short_path(((const struct text *)(uintptr_t)largest->key[1])->str));
	if (places > 1)
		buf_printf(out, " and %" PRIu64 " more", places - 1);
	buf_puts(out, ")");
	return samples;
}

static void tell_untyped(const struct tallies *tallies, struct answer *answer)
{
	CLEANUP(buf_done) struct buf reasons = { 0 };
	struct json_object *limit;
	uint64_t samples = 0;

	for (enum untyped why = 0; why < UNTYPED_COUNT; why++)
		samples += add_reason(&reasons, tallies, why);
	if (!samples)
		return;
	limit = limit_add(answer->limits, "unnamed",
			  "%" PRIu64 " of %" PRIu64 " samples have no type: %s.", samples,
			  tallies->root.samples, buf_string(&reasons));
	json_set_string(limit, "what", "types");
	json_set_uint(limit, "samples", samples);
}

static void summarize(struct buf *out, struct json_object *first)
{
	struct json_object *member = json_first(first, "members");
	const char *gain = json_get_string(json_get(first, "proposal", json_type_object), "gain");

	buf_printf(out, "%s has ", json_get_string(first, "data_type"));
	buf_add_share(out, first);
	if (json_has(member, "member"))
		buf_printf(out, "; %.0f%% of that is its member %s, most of all in ",
			   100 * json_get_cost(member), json_get_string(member, "member"));
	else
		buf_puts(out, "; the largest part is from ");
	buf_add_code(out, json_first(json_has(member, "member") ? member : first, "code"));
	buf_puts(out, ".");
	if (gain)
		buf_printf(out, " The layout that --details proposes %s.", gain);
}

static void types_answer(void *state, struct answer *answer)
{
	CLEANUP(rivalries_done) struct rivalries rivalries = { 0 };
	const struct tallies *tallies = state;
	struct json_object *first;

	sharing_rivalries(answer->sharing, &rivalries);
	answer->rivalries = &rivalries;
	first = tallies_answer(
		tallies, answer,
		&(struct event_rows){ "types", FACET_TYPE, FACET_EVENT, describe_type });
	answer->rivalries = NULL;

	answer_used(answer, tallies->root.samples, "data address");
	tell_untyped(tallies, answer);
	if (first)
		summarize(&answer->summary, first);
	else if (!tallies->root.samples)
		buf_puts(&answer->summary, answer_no_addresses(answer));
	else
		buf_puts(&answer->summary, "No sample has a type. That takes exact samples of an "
					   "x86-64 program that is "
					   "built with -g, or whose debug symbols are installed.");
}

const struct analysis analysis_types = {
	.size = sizeof(struct tallies),
	.names_code = true,
	.names_types = true,
	.take = types_take,
	.answer = types_answer,
};
