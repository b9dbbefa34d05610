// SPDX-License-Identifier: MIT
#include "analysis/types/picture.h"

#include "analysis/types/order.h"
#include "symbols/types/catalog.h"

#define HOT_RATIO 20 /* a member is hot unless the busiest has this many times its accesses */
#define HOT_SAMPLES_MIN 20 /* of a type and an event, for any member to be called hot */
#define CONTENDED_HITM_MIN 4

/* A page fault tells which member came first, and a breakpoint sees only its own. */
static bool shows_heat(const struct tally *type)
{
	const struct known_event *event = tally_key(type->parent);

	return type->samples >= HOT_SAMPLES_MIN && !event->watch &&
	       (event->fields & (HAS(MEM) | HAS(EXACT) | HAS(LATENCY)));
}

static void add_use(struct struct_parts *parts, const struct tally *member, bool is_hot)
{
	const struct typed_access *access = tally_key(member);
	struct struct_part *part = struct_part_at(parts, access->offset);

	if (!part || access->size == access->type->size)
		return;
	/* Where in a long array the accesses fall, no order can change. */
	if (is_hot && !access->has_unknown_index)
		struct_parts_heat(parts, access->offset, access->size);
	else if (is_hot && part->size <= LINE_BYTES)
		struct_parts_heat(parts, part->offset, part->size);

	part->is_contended |= member->hitm >= CONTENDED_HITM_MIN;
	tally_for_each(thread, member, FACET_THREAD)
		part->threads[((const struct known_thread *)tally_key(thread))->tid %
			      THREAD_GROUPS] += (float)(thread->weight / member->parent->weight);
}

/* Loads and stores are different events, so a member is hot if any event says so. */
static void add_uses(struct struct_parts *parts, const struct tally *row)
{
	tally_for_each(event, row->parent->parent, FACET_EVENT)
		tally_for_each(type, event, FACET_TYPE) {
			double busiest = 0;

			if (type->key[0] != row->key[0])
				continue;
			tally_for_each(member, type, FACET_ACCESS)
				busiest = MAX(busiest, member->weight);
			tally_for_each(member, type, FACET_ACCESS)
				add_use(parts, member,
					shows_heat(type) && member->weight * HOT_RATIO >= busiest);
		}
}

static void add_part_name(struct buf *out, const struct struct_part *part)
{
	for (const struct member *member = part->first; member < part->first + part->n_members;
	     member++)
		buf_printf(out, "%s%s", member > part->first ? ", " : "",
			   member->name	     ? member->name->str
			   : member->is_base ? "(base)"
					     : "(anonymous)");
}

static struct json_object *append_part(struct json_object *list, const struct struct_part *part,
				       uint64_t offset)
{
	struct json_object *json = json_append(list, json_object_new_object());
	CLEANUP(buf_done) struct buf name = { 0 }, type = { 0 };

	add_part_name(&name, part);
	layout_name(part->first->layout, &type);
	json_set_string(json, "member", buf_string(&name));
	json_set_string(json, "type", buf_string(&type));
	json_set_uint(json, "offset", offset);
	json_set_uint(json, "size", part->size);
	if (part->is_hot)
		json_set_bool(json, "hot", true);
	return json;
}

/* In a struct with members that DWARF does not describe, a gap need not be a hole. */
static void append_gap(struct json_object *list, const struct layout *layout, uint64_t start,
		       uint64_t end)
{
	struct json_object *json = start < end ? json_append(list, json_object_new_object()) : NULL;

	if (!json)
		return;
	json_set_bool(json, "hole", !layout->is_partial);
	json_set_uint(json, "offset", start);
	json_set_uint(json, "size", end - start);
}

static void layout_to_json(struct answer *answer, const struct struct_parts *parts,
			   const struct tally *row, struct json_object *list)
{
	CLEANUP(freep) struct tally *sums = calloc(parts->n, sizeof(*sums));
	uint64_t end = 0;

	tally_for_each(member, row, FACET_ACCESS) {
		const struct typed_access *access = tally_key(member);
		const struct struct_part *part = struct_part_at(parts, access->offset);

		if (part && (access->size < access->type->size || parts->n == 1))
			tally_add_sums(&sums[part - parts->at], member);
	}
	for (size_t i = 0; i < parts->n; i++) {
		const struct struct_part *part = &parts->at[i];
		struct json_object *json;

		append_gap(list, parts->layout, end, part->offset);
		json = append_part(list, part, part->offset);
		if (sums[i].samples)
			tally_to_json(answer, &sums[i], row, json);
		end = part->offset + part->size;
	}
	append_gap(list, parts->layout, end, parts->layout->size);
}

static void add_gain(struct buf *out, const struct struct_parts *parts,
		     const struct struct_order *order)
{
	const uint64_t hot_lines = struct_hot_lines(parts), size = parts->layout->size;

	if (order->parted[0]) {
		buf_puts(out, "ends the false sharing of ");
		add_part_name(out, order->parted[0]);
		buf_puts(out, " and ");
		add_part_name(out, order->parted[1]);
	} else if (order->pads_object) {
		buf_puts(out, "ends the false sharing with the objects beside it");
	} else if (order->hot_lines < hot_lines) {
		buf_printf(out,
			   "puts the hot members in %" PRIu64 " cache line%s instead of %" PRIu64,
			   order->hot_lines, plural(order->hot_lines), hot_lines);
	} else {
		buf_printf(out, "takes %" PRIu64 " cache line%s instead of %" PRIu64,
			   lines_of(order->size), plural(lines_of(order->size)), lines_of(size));
	}
}

static void order_to_json(const struct struct_parts *parts, const struct struct_order *order,
			  struct json_object *json)
{
	CLEANUP(buf_done) struct buf gain = { 0 };
	Dwarf_Die die = parts->layout->die;
	struct json_object *list;

	add_gain(&gain, parts, order);
	json_set_string(json, "gain", buf_string(&gain));
	json_set_uint(json, "size", order->size);
	if (order->hot_lines)
		json_set_uint(json, "hot_lines", order->hot_lines);
	if (die_language(&die) == DW_LANG_Rust)
		json_set_string(json, "needs", "#[repr(C)]");
	list = json_set(json, "order", json_object_new_array());
	for (const struct placed_part *at = order->at; at < order->at + order->n; at++) {
		struct json_object *entry = append_part(list, at->part, at->offset);

		if (at->starts_line)
			json_set_uint(entry, "align", LINE_BYTES);
	}
}

void struct_picture_to_json(struct answer *answer, const struct tally *row,
			    const struct rivalries *rivalries, struct json_object *json)
{
	const struct data_type *type = tally_key(row);
	CLEANUP(struct_parts_done) struct struct_parts parts = { 0 };
	struct struct_order order;

	if (!type->layout || !type->layout->n_members)
		return;
	struct_parts_init(&parts, type->layout);
	add_uses(&parts, row);
	for (size_t i = 0; i < rivalries->n; i++)
		if (rivalries->at[i].type == type)
			struct_parts_rival(&parts, rivalries->at[i].offset, rivalries->at[i].other);

	if (struct_hot_lines(&parts))
		json_set_uint(json, "hot_lines", struct_hot_lines(&parts));
	layout_to_json(answer, &parts, row, json_set(json, "layout", json_object_new_array()));
	if (!type->is_library && struct_propose(&parts, &order))
		order_to_json(&parts, &order, json_set(json, "proposal", json_object_new_object()));
}
