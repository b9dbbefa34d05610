// SPDX-License-Identifier: MIT
/*
 * Reads a DS dump. Each part is one generation.
 *
 * Only the oldest part is decoded. The rings of a later one wait in memory until that has ended,
 * so that its `config` record is a barrier. A section is read only when no ring of the oldest part
 * has a whole frame left, so the cursors never point into a buffer that grows.
 */
#include <inttypes.h>

#include "base/cpuset.h"
#include "base/list.h"
#include "base/units.h"
#include "decode/ds/dump.h"
#include "file/format.h"

#define SECTION_MAX (16 * MIB)
#define PARTS_MAX 64 /* that have not ended */
#define DESCRIBED_MAX MIB /* their descriptions together */
#define HELD_MAX (256 * MIB) /* their rings, with the bytes that cannot be decoded yet */

struct dump_ring {
	struct list in_ready;
	struct dsd_cpu_info cpu;
	struct buf bytes;
	struct ds_cursor cursor;
	bool has_totals;
	uint64_t written;
};

struct dump_part {
	struct list in_dump;
	uint32_t id, sequence;
	bool announced, ended;
	size_t described;
	struct json_object *description;
	struct text_pool names;
	struct ds_session session;
	struct table rings; /* by CPU */
	struct list ready; /* rings with new bytes */
};

struct ds_dump {
	struct byte_reader *in;
	uint64_t section_offset;
	struct buf content;
	struct list parts;
	size_t n_parts, described, held;
	uint64_t gen;
	struct sink stamper, *out;
	bool exhausted; /* no further section can be read */
	int code; /* why, if that is no clean end; the message stays in the reader's error */
	struct pebs_scratch scratch;
};

static struct dump_part *part_free(struct dump_part *part)
{
	table_for_each(slot, &part->rings)
		buf_done(&((struct dump_ring *)slot->value)->bytes);
	table_done_free(&part->rings);
	text_pool_done(&part->names);
	json_object_put(part->description);
	list_remove(&part->in_dump);
	free(part);
	return NULL;
}

DEFINE_CLEANUP(struct dump_part, part_free)

static void dump_free(void *state)
{
	struct ds_dump *dump = state;

	list_for_each(struct dump_part, part, &dump->parts, in_dump)
		part_free(part);
	buf_done(&dump->content);
	free(dump);
}

DEFINE_CLEANUP(struct ds_dump, dump_free)

static int dump_damaged(const struct ds_dump *dump, const char *why, struct error *err)
{
	return error_set(err, -EBADMSG, REASON_INVALID,
			 "%s is damaged at byte %" PRIu64 ": %s; copy it again, or record another",
			 dump->in->name, dump->section_offset, why);
}

static int dump_cut_short(const struct ds_dump *dump, struct error *err)
{
	return error_set(err, -ENODATA, REASON_INVALID,
			 "%s is cut short at byte %" PRIu64 "; all before that was decoded",
			 dump->in->name, dump->in->offset);
}

static bool part_read_event(struct dump_part *part, struct json_object *json,
			    struct ds_event *event)
{
	const char *name = json_get_string(json, "name"), *regs = json_get_string(json, "regs");

	if (!name || (regs && parse_uint(regs, "regs", &event->regs, NULL) < 0))
		return false;
	event->fields = fields_from_json(json_get(json, "fields", json_type_array));
	event->name = text_pool_get(&part->names, name, strlen(name));
	return event->name;
}

static bool part_read_session(struct dump_part *part)
{
	struct json_object *pebs = json_get(part->description, "pebs", json_type_array);
	const char *bts = json_get_string(part->description, "bts");
	struct ds_session *session = &part->session;

	session->n_events = json_length(pebs);
	if (session->n_events > DSD_ABI_MAX_EVENTS || !json_get_string(part->description, "source"))
		return false;
	for (size_t i = 0; i < session->n_events; i++)
		if (!part_read_event(part, json_object_array_get_idx(pebs, i), &session->events[i]))
			return false;
	if (bts)
		session->bts_name = text_pool_get(&part->names, bts, strlen(bts));
	return !bts || session->bts_name;
}

static int dump_add_part(struct ds_dump *dump, const struct ds_section *section, struct error *err)
{
	CLEANUP(part_freep) struct dump_part *part = calloc(1, sizeof(*part));
	uint64_t format;

	part->id = section->part;
	part->sequence = 1;
	list_init(&part->ready);

	part->described = dump->content.len;
	if (dump->described + part->described > DESCRIBED_MAX)
		return dump_damaged(dump, "its descriptions are longer than 1 MiB", err);
	if (json_parse(dump->content.data, dump->content.len, &part->description, NULL) < 0)
		return dump_damaged(dump, "its description is not JSON", err);
	format = json_get_uint(part->description, "format");
	if (format > DS_DUMP_FORMAT)
		return error_set(err, -EPROTONOSUPPORT, REASON_UNSUPPORTED,
				 "%s is a DS dump of format %" PRIu64
				 ", and this version reads format %d; use a newer dsctl",
				 dump->in->name, format, DS_DUMP_FORMAT);
	if (!format || section->sequence || !part_read_session(part))
		return dump_damaged(dump, "its description is incomplete", err);
	if (dump->n_parts == PARTS_MAX)
		return dump_damaged(dump, "more than 64 parts have no end", err);

	dump->n_parts++;
	dump->described += part->described;
	list_append(&dump->parts, &STEAL(part)->in_dump);
	return 0;
}

static int dump_take_cpu(struct ds_dump *dump, struct dump_part *part, uint32_t cpu,
			 struct error *err)
{
	struct dump_ring *ring;

	if (dump->content.len < sizeof(ring->cpu) || cpu >= CPUSET_MAX)
		return dump_damaged(dump, "a CPU section is impossible", err);
	ring = table_ensure(&part->rings, cpu, sizeof(*ring));
	if (!ring)
		return error_oom(err);
	if (!ring->cursor.session) {
		dump->held += sizeof(*ring);
		list_init(&ring->in_ready);
		ring->cursor = (struct ds_cursor){
			.session = &part->session,
			.cpu = &ring->cpu,
			.scratch = &dump->scratch,
			.gives = DS_GIVE_ALL,
			.mask = UINT64_MAX,
		};
	}
	memcpy(&ring->cpu, dump->content.data, sizeof(ring->cpu));
	ring->cpu.cpu = cpu;
	return 0;
}

/* Shows the cursor the frames that are whole now, or else one that it will refuse. */
static int ring_extend(struct dump_ring *ring, const struct buf *content)
{
	struct ds_cursor *cursor = &ring->cursor;

	buf_add(&ring->bytes, content->data, content->len);
	if (ring->bytes.failed)
		return -ENOMEM;

	cursor->data = ring->bytes.data;
	while (cursor->head < ring->bytes.len) {
		const struct dsd_frame *frame = (const void *)(cursor->data + cursor->head);

		if (!frame->size || frame->size % 8 || frame->size > DSD_RING_MAX)
			cursor->head = ring->bytes.len;
		else if (frame->size <= ring->bytes.len - cursor->head)
			cursor->head += frame->size;
		else
			break;
	}
	return 0;
}

static bool section_is(const struct ds_section *section, const char *tag)
{
	return !memcmp(section->tag, tag, sizeof(section->tag));
}

static int dump_take_ring(struct ds_dump *dump, struct dump_part *part,
			  const struct ds_section *section, struct error *err)
{
	struct dump_ring *ring = table_get(&part->rings, section->cpu);
	const struct dsd_ring_header *totals = (const void *)dump->content.data;

	if (!ring)
		return dump_damaged(dump, "a ring comes before the description of its CPU", err);
	if (section_is(section, DS_TAG_TOTALS)) {
		if (dump->content.len < sizeof(*totals))
			return dump_damaged(dump, "a TOTALS section is too short", err);
		ring->has_totals = true;
		ring->written = totals->written;
		return 0;
	}
	if (ring_extend(ring, &dump->content) < 0)
		return error_oom(err);
	dump->held += dump->content.len;
	list_remove(&ring->in_ready);
	list_append(&part->ready, &ring->in_ready);
	return 0;
}

static int dump_take(struct ds_dump *dump, const struct ds_section *section, struct error *err)
{
	struct dump_part *part = NULL;

	if (section_is(section, DS_TAG_DESCRIPTION))
		return dump_add_part(dump, section, err);

	list_for_each(struct dump_part, candidate, &dump->parts, in_dump)
		if (candidate->id == section->part && !candidate->ended)
			part = candidate;
	if (!part || section->sequence != part->sequence++)
		return dump_damaged(dump, "a section is missing", err);
	if (dump->held + dump->content.len > HELD_MAX)
		return dump_damaged(dump, "more than 256 MiB wait for a part or a frame to end",
				    err);

	if (section_is(section, DS_TAG_CPU))
		return dump_take_cpu(dump, part, section->cpu, err);
	if (section_is(section, DS_TAG_RING) || section_is(section, DS_TAG_TOTALS))
		return dump_take_ring(dump, part, section, err);
	part->ended = section_is(section, DS_TAG_END);
	return 0;
}

/* Reads into dump->content. Returns fewer than @len bytes only at the end. */
static ssize_t dump_read(struct ds_dump *dump, size_t len, struct error *err)
{
	int r = byte_reader_fill(dump->in, len, err);

	if (r < 0)
		return r;
	len = MIN(len, byte_reader_len(dump->in));
	dump->content.len = 0;
	buf_add(&dump->content, byte_reader_data(dump->in), len);
	byte_reader_consume(dump->in, len);
	return dump->content.failed ? error_oom(err) : (ssize_t)len;
}

/* 1 after a section, 0 at the end of the input. */
static int dump_next_section(struct ds_dump *dump, struct error *err)
{
	struct ds_section section;
	ssize_t got;
	int r;

	dump->section_offset = dump->in->offset;
	got = dump_read(dump, sizeof(section), err);
	if (got <= 0)
		return (int)got;
	if ((size_t)got < sizeof(section))
		return dump_cut_short(dump, err);
	memcpy(&section, dump->content.data, sizeof(section));
	if (section.size % 8)
		return dump_damaged(dump, "a section has an impossible size", err);
	if (section.size > SECTION_MAX)
		return dump_damaged(dump, "a section has an impossible size, over 16 MiB", err);

	got = dump_read(dump, section.size, err);
	if (got < 0)
		return (int)got;
	dump->content.len = (size_t)got / 8 * 8;
	if (got < section.size && !section_is(&section, DS_TAG_RING))
		return dump_cut_short(dump, err);

	r = dump_take(dump, &section, err);
	return r < 0 ? r : got < section.size ? dump_cut_short(dump, err) : 1;
}

static void dump_stamp(struct sink *sink, struct record *record)
{
	struct ds_dump *dump = container_of(sink, struct ds_dump, stamper);

	if (record_is_sample(record)) {
		record->sample.gen = dump->gen;
		record->sample.has |= HAS(GEN);
	} else if (record->type == RECORD_LOST) {
		record->lost.gen = dump->gen;
	}
	dump->out->put(dump->out, record);
}

static bool dump_claims(const char *data, size_t len)
{
	return !memcmp(data, DS_TAG_DESCRIPTION, MIN(len, strlen(DS_TAG_DESCRIPTION)));
}

/* The header's source is the one that was dumped: kmod or model. */
static int dump_open(void **ret, struct byte_reader *in, struct format_facts *facts,
		     struct error *err)
{
	CLEANUP(dump_freep) struct ds_dump *dump = calloc(1, sizeof(*dump));
	struct json_object *description;
	int r;

	dump->in = in;
	dump->stamper.put = dump_stamp;
	list_init(&dump->parts);

	r = dump_next_section(dump, err);
	if (r <= 0)
		return r ?: dump_cut_short(dump, err);

	description = container_of(dump->parts.next, struct dump_part, in_dump)->description;
	json_object_put(facts->header);
	facts->header = record_json_new(RECORD_HEADER);
	json_set_uint(facts->header, "format", RECORD_FORMAT);
	json_copy(facts->header, description, "source", json_type_string);
	json_set_string(facts->header, "clock", "monotonic");
	json_copy(facts->header, description, "version", json_type_string);
	json_copy(facts->header, description, "cpu", json_type_object);
	json_copy(facts->header, description, "kernel", json_type_string);
	json_copy(facts->header, description, "request", json_type_object);
	json_copy(facts->header, description, "events", json_type_array);
	json_copy(facts->header, description, "notices", json_type_array);
	*ret = STEAL(dump);
	return 0;
}

static void dump_announce(struct ds_dump *dump, struct dump_part *part)
{
	struct json_object *config = record_json_new(RECORD_CONFIG);

	part->announced = true;
	json_set_uint(config, "gen", ++dump->gen);
	json_copy(config, part->description, "time", json_type_int);
	json_copy(config, part->description, "source", json_type_string);
	json_copy(config, part->description, "cpus", json_type_string);
	json_copy(config, part->description, "events", json_type_array);
	if (!json_has(config, "events"))
		json_set(config, "events", json_object_new_array());
	sink_put_json(dump->out, RECORD_CONFIG, config);
}

static int dump_ring_fault(const struct ds_dump *dump, const struct dump_ring *ring,
			   const char *why, struct error *err)
{
	return error_set(err, -EBADMSG, REASON_INVALID,
			 "%s: cannot decode CPU %u after %" PRIu64
			 " records: %s; unless the file was damaged, please open an issue in "
			 "the project's tracker",
			 dump->in->name, ring->cpu.cpu, ring->cursor.records, why);
}

/* Keeps only the start of a frame, if the ring ends in one. */
static int dump_trim(struct ds_dump *dump, struct dump_ring *ring)
{
	struct ds_cursor *cursor = &ring->cursor;
	struct buf rest = { 0 };

	if (!cursor->tail)
		return 0;
	if (cursor->tail < ring->bytes.len)
		buf_add(&rest, ring->bytes.data + cursor->tail, ring->bytes.len - cursor->tail);
	if (rest.failed)
		return -ENOMEM;
	buf_done(&ring->bytes);
	ring->bytes = rest;
	dump->held -= cursor->tail;
	cursor->data = rest.data;
	cursor->head -= cursor->tail;
	cursor->tail = 0;
	return 0;
}

static int dump_decode(struct ds_dump *dump, struct dump_ring *ring, struct error *err)
{
	uint64_t time = ds_cursor_peek(&ring->cursor);

	for (size_t n = 0; time != DS_CURSOR_EMPTY && n < FORMAT_STEP; n++)
		time = ds_cursor_step(&ring->cursor, &dump->stamper);
	if (ring->cursor.fault)
		return dump_ring_fault(dump, ring, ring->cursor.fault, err);
	if (time != DS_CURSOR_EMPTY)
		return 1;
	list_remove(&ring->in_ready);
	return dump_trim(dump, ring) < 0 ? error_oom(err) : 1;
}

/* Drops a part that has given all that it has, and checks that against the driver's books. */
static int dump_retire(struct ds_dump *dump, struct dump_part *done, struct error *err)
{
	CLEANUP(part_freep) struct dump_part *part = done;

	dump->n_parts--;
	dump->described -= part->described;
	if (!part->ended) {
		if (!dump->code)
			dump->code = dump_cut_short(dump, err);
		return 1;
	}
	table_for_each(slot, &part->rings) {
		const struct dump_ring *ring = slot->value;

		dump->held -= sizeof(*ring) + ring->bytes.len;
		if (ring->has_totals && ring->written != ring->cursor.records)
			return dump_ring_fault(dump, ring, "the driver wrote another number", err);
	}
	return 1;
}

static int dump_step(void *state, struct sink *sink, struct error *err)
{
	struct ds_dump *dump = state;
	struct dump_part *part = list_first(&dump->parts, struct dump_part, in_dump);
	int r;

	dump->out = sink;
	if (part && !part->announced)
		dump_announce(dump, part);
	if (part && !list_empty(&part->ready))
		return dump_decode(dump, container_of(part->ready.next, struct dump_ring, in_ready),
				   err);
	if (part && (part->ended || dump->exhausted))
		return dump_retire(dump, part, err);

	if (dump->exhausted)
		return dump->code;
	r = dump_next_section(dump, err);
	dump->exhausted = r <= 0;
	dump->code = MIN(r, 0);
	return 1;
}

const struct format format_dump = { dump_claims, dump_open, dump_step, dump_free };
