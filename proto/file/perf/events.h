/* SPDX-License-Identifier: MIT */
/* The events of a perf.data: their layouts and names, and which of them wrote a record. */
#pragma once

#include "file/perf/bytes.h"

#define EVENTS_MAX 4096
#define EVENT_IDS_MAX (2 * MIB)
#define EVENT_NAME_MAX 512
#define EVENT_ID_CACHE 1024

struct file_event {
	struct perf_layout layout;
	struct events *all;
	struct text *name; /* unique; NULL until events_describe() */
	char *given_name; /* by the file, or NULL */
	size_t index;
	size_t group; /* 1 + the index of its leader, or 0 */
	/* The time's index in words: from the start of a sample, and from the end of other records.
	 */
	uint8_t time_word, time_from_end;
};

/* Zeroed is empty. Must not move. */
struct events {
	struct file_event **all;
	size_t n, n_described;
	struct table by_id, names;
	/* The kernel numbers events in a row, so nearly every id has its own place here. */
	struct event_id {
		uint64_t id;
		const struct file_event *event;
	} id_cache[EVENT_ID_CACHE];
	uint8_t id_word, id_from_end; /* likewise; 0 if the id is absent or not needed */
	uint8_t time_word; /* that of every event, which need then not be waited for; or 0 */
	bool timed; /* the records can be sorted by time */
};

void events_done(struct events *events);
/* With -EBADMSG, @err has only the cause. */
int events_add(struct events *events, struct byte_span attr, struct byte_span ids,
	       struct error *err);
void event_set_name(struct file_event *event, struct byte_span name);
/* Fixes the names and layouts of new events, and appends every sampled event to @list. */
int events_describe(struct events *events, bool x86, bool has_bts, struct json_object *list);

/* The event of a kernel record at any alignment. NULL for a sample that names none of them. */
static inline const struct file_event *events_find(const struct events *events, const void *record,
						   struct perf_event_header header)
{
	const size_t words = header.size / 8;
	const struct file_event *event = NULL;
	uint64_t id;

	if (!events->id_word)
		return events->all[0];
	if (unlikely(header.type != PERF_RECORD_SAMPLE)) {
		if (events->id_from_end && events->id_from_end < words)
			event = table_get(&events->by_id,
					  word_at(record, words - events->id_from_end));
		return event ?: events->all[0];
	}
	if (unlikely(events->id_word >= words))
		return NULL;
	id = word_at(record, events->id_word);
	if (likely(id && events->id_cache[id % EVENT_ID_CACHE].id == id))
		return events->id_cache[id % EVENT_ID_CACHE].event;
	return table_get(&events->by_id, id) ?: id ? NULL : events->all[0];
}

/* The time to sort a record by; 0 if it has none. */
static inline uint64_t event_time(const struct events *events, const struct file_event *event,
				  const void *record, struct perf_event_header header)
{
	const size_t words = header.size / 8;
	const size_t word =
		likely(header.type == PERF_RECORD_SAMPLE)
			? (likely(events->time_word) ? events->time_word : event->time_word)
			: words - event->time_from_end;
	const uint64_t time = word && word < words ? word_at(record, word) : 0;

	return time == UINT64_MAX ? 0 : time;
}
