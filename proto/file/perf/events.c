// SPDX-License-Identifier: MIT
#include "file/perf/events.h"

#include <inttypes.h>

#include "base/json.h"
#include "pmu/resolve.h"
#include "spec/event_json.h"

void events_done(struct events *events)
{
	for (size_t i = 0; i < events->n; i++) {
		text_unref(events->all[i]->name);
		free(events->all[i]->given_name);
		free(events->all[i]);
	}
	free(events->all);
	table_done(&events->by_id);
	table_done(&events->names);
}

static uint8_t count_bits(uint64_t bits)
{
	return (uint8_t)__builtin_popcountll(bits);
}

static uint8_t id_word(uint64_t type)
{
	if (type & PERF_SAMPLE_IDENTIFIER)
		return 1;
	if (!(type & PERF_SAMPLE_ID))
		return 0;
	return 1 + count_bits(type & (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
				      PERF_SAMPLE_ADDR));
}

static uint8_t id_from_end(const struct perf_event_attr *attr)
{
	if (!attr->sample_id_all || !id_word(attr->sample_type))
		return 0;
	if (attr->sample_type & PERF_SAMPLE_IDENTIFIER)
		return 1;
	return 1 + count_bits(attr->sample_type & (PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU));
}

static void event_place_time(struct file_event *event)
{
	const uint64_t type = event->layout.attr.sample_type;

	if (!(type & PERF_SAMPLE_TIME))
		return;
	event->time_word =
		1 + count_bits(type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID));
	if (event->layout.attr.sample_id_all)
		event->time_from_end = count_bits(type & PERF_ORIGIN_FIELDS & ~PERF_SAMPLE_TID);
}

static const struct text *event_count_name(const struct perf_layout *layout, size_t position,
					   uint64_t id)
{
	const struct file_event *event = container_of(layout, struct file_event, layout);
	const struct events *events = event->all;
	const struct file_event *member = table_get(&events->by_id, id);

	if (!member && !position)
		member = event;
	else if (!member && event->group && event->group - 1 + position < events->n)
		member = events->all[event->group - 1 + position];
	return member ? member->name : NULL;
}

int events_add(struct events *events, struct byte_span attr, struct byte_span ids,
	       struct error *err)
{
	CLEANUP(freep) struct file_event *fresh = calloc(1, sizeof(*fresh));
	const struct perf_event_attr *first;
	struct file_event *event = fresh;

	if (array_grow(&events->all, events->n) < 0)
		return error_oom(err);
	if (attr.overrun || attr.len < PERF_ATTR_SIZE_VER0)
		return error_set(err, -EBADMSG, REASON_INVALID,
				 "an event's attributes are too short");
	if (events->n >= EVENTS_MAX || events->by_id.count + ids.len / 8 > EVENT_IDS_MAX)
		return error_set(err, -EBADMSG, REASON_INVALID,
				 "it has more than 4096 events or 2097152 event ids");

	/* Members that an older perf lacks stay 0, and a newer perf's are ignored. */
	memcpy(&event->layout.attr, attr.at, MIN(attr.len, sizeof(event->layout.attr)));
	event->layout.count_name = event_count_name;
	event->all = events;
	event->index = events->n;
	event_place_time(event);

	first = events->n ? &events->all[0]->layout.attr : &event->layout.attr;
	if (events->n) {
		if (!id_word(first->sample_type) ||
		    id_word(first->sample_type) != id_word(event->layout.attr.sample_type))
			return error_set(err, -EBADMSG, REASON_INVALID,
					 "its events' samples cannot be told apart");
		events->id_word = id_word(first->sample_type);
		events->id_from_end = id_from_end(first);
	}
	events->time_word =
		!events->n || events->time_word == event->time_word ? event->time_word : 0;
	events->timed |= event->time_from_end > 0;
	events->all[events->n++] = STEAL(fresh);

	while (ids.len >= sizeof(uint64_t)) {
		const uint64_t id = bytes_u64(&ids);

		if (table_put(&events->by_id, id, event) < 0)
			return error_oom(err);
		events->id_cache[id % EVENT_ID_CACHE] = (struct event_id){ id, event };
	}
	return 0;
}

void event_set_name(struct file_event *event, struct byte_span name)
{
	if (!name.len || !*name.at)
		return;
	free(event->given_name);
	event->given_name = strndup(name.at, MIN(name.len, EVENT_NAME_MAX));
}

/* For files that do not name their events: writes the name in the syntax of perf's -e. */
static void attr_spell(const struct perf_event_attr *attr, struct buf *name)
{
	const uint64_t config = attr->config;
	const uint64_t id = attr->type == PERF_TYPE_HARDWARE ? (uint32_t)config : config;
	const struct generic_event *generic = generic_events;

	while (generic->name && (generic->type != attr->type || generic->config != id))
		generic++;
	if (generic->name && id <= PERF_COUNT_SW_DUMMY)
		buf_puts(name, generic->name);
	else if (attr->type == PERF_TYPE_RAW)
		buf_printf(name, "r%" PRIx64, config);
	else if (attr->type == PERF_TYPE_BREAKPOINT)
		buf_printf(name, "mem:0x%" PRIx64, (uint64_t)attr->bp_addr);
	else
		buf_printf(name, "pmu%" PRIu32 "/config=0x%" PRIx64 "/", attr->type, config);

	if (attr->exclude_user != attr->exclude_kernel || attr->precise_ip)
		buf_puts(name, ":");
	if (attr->exclude_user != attr->exclude_kernel)
		buf_puts(name, attr->exclude_user ? "k" : "u");
	buf_add(name, "ppp", attr->precise_ip);
}

static int event_settle(struct file_event *event, bool x86, bool has_bts)
{
	const struct perf_event_attr *attr = &event->layout.attr;
	struct table *names = &event->all->names;
	CLEANUP(buf_done) struct buf name = { 0 };

	if (event->given_name)
		buf_add_utf8(&name, event->given_name, strlen(event->given_name));
	else
		attr_spell(attr, &name);
	while (table_get(names, hash_bytes(name.data, name.len)))
		buf_printf(&name, "#%zu", event->index + 1);
	if (table_put(names, hash_bytes(name.data, name.len), event) < 0)
		return -ENOMEM;

	event->layout.name = event->name = text_new(name.data, name.len);
	event->layout.foreign_regs = !x86;
	event->layout.bts = has_bts && attr->type == PERF_TYPE_HARDWARE &&
			    (uint32_t)attr->config == PERF_COUNT_HW_BRANCH_INSTRUCTIONS &&
			    !attr->freq && attr->sample_period == 1 &&
			    (attr->sample_type & PERF_SAMPLE_ADDR);
	perf_layout_prepare(&event->layout);
	return 0;
}

int events_describe(struct events *events, bool x86, bool has_bts, struct json_object *list)
{
	for (; events->n_described < events->n; events->n_described++)
		if (event_settle(events->all[events->n_described], x86, has_bts) < 0)
			return -ENOMEM;

	for (size_t i = 0; i < events->n; i++) {
		const struct file_event *event = events->all[i];
		const struct perf_event_attr *attr = &event->layout.attr;
		struct json_object *json;

		if (attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY)
			continue;
		json = json_append(list, event_json_new(event->name->str, attr));
		if (event->group)
			json_set_string(json, "group", events->all[event->group - 1]->name->str);
	}
	return 0;
}
