// SPDX-License-Identifier: MIT
#include "decode/ds/dump.h"

void ds_dump_writer_done(struct ds_dump_writer *writer)
{
	buf_done(&writer->section);
}

static void writer_send(struct ds_dump_writer *writer, const char *tag, unsigned int cpu,
			const void *data, size_t len, struct sink *sink)
{
	struct ds_section section = {
		.size = (uint32_t)len,
		.part = writer->part,
		.sequence = writer->sequence++,
		.cpu = cpu,
	};
	struct buf *bytes = &writer->section;

	memcpy(section.tag, tag, sizeof(section.tag));
	bytes->len = 0;
	buf_add(bytes, &section, sizeof(section));
	buf_add(bytes, data, len);
	for (size_t at = 0; !bytes->failed && at < bytes->len; at += RAW_RECORD_MAX) {
		struct record record = { .type = RECORD_RAW };

		record.raw.data = bytes->data + at;
		record.raw.len = MIN(bytes->len - at, RAW_RECORD_MAX);
		sink->put(sink, &record);
	}
}

void ds_dump_put(struct ds_dump_writer *writer, const char *tag, unsigned int cpu, const void *data,
		 size_t len, struct sink *sink)
{
	const size_t most = RAW_RECORD_MAX - sizeof(struct ds_section);
	const char *at = data;

	for (; len > most; at += most, len -= most)
		writer_send(writer, tag, cpu, at, most, sink);
	writer_send(writer, tag, cpu, at, len, sink);
}

static struct json_object *event_to_json(const struct ds_event *event)
{
	struct json_object *json = json_object_new_object();

	json_set_string(json, "name", event->name->str);
	json_set(json, "fields", fields_to_json(event->fields));
	json_set_hex(json, "regs", event->regs);
	return json;
}

void ds_dump_begin(struct ds_dump_writer *writer, struct json_object *description,
		   const struct ds_session *session, struct sink *sink)
{
	CLEANUP(buf_done) struct buf text = {};
	struct json_object *pebs;

	json_set_uint(description, "format", DS_DUMP_FORMAT);
	json_set_uint(description, "abi", DSD_ABI_VERSION);
	pebs = json_set(description, "pebs", json_object_new_array());
	for (size_t i = 0; i < session->n_events; i++)
		json_append(pebs, event_to_json(&session->events[i]));
	json_set_string(description, "bts", session->bts_name ? session->bts_name->str : NULL);

	buf_add_json(&text, description);
	buf_printf(&text, "%*s", (int)(-text.len % 8), "");
	writer_send(writer, DS_TAG_DESCRIPTION, 0, text.data, text.failed ? 0 : text.len, sink);
}
