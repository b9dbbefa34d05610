/* SPDX-License-Identifier: MIT */
#include "delivery/pack.h"

#define NUMBER_MAX ((size_t)10) /* bytes */
#define KEPT_FIELDS (~fields_with(BY_TASKS | BY_SYMBOLS | NEVER_KEPT))

/* A member of struct sample. An array of any kind is a count or a mask, and a pointer. */
union __attribute__((may_alias)) packed_member {
	uint64_t word;
	const struct text *text;
	struct {
		uint64_t head;
		const uint64_t *at;
	} words;
};

/* The words of one element of an array. */
static size_t element_words(enum field_kind kind)
{
	return kind == KIND_COUNTS ? WORDS_OF(struct count)
	       : kind == KIND_LBR  ? WORDS_OF(struct lbr_entry)
				   : 1;
}

static size_t array_words(enum field_kind kind, uint64_t head)
{
	return kind == KIND_REGS ? (size_t)__builtin_popcountll(head) : head * element_words(kind);
}

/* Seven bits a byte, the lowest first. */
static inline char *put_number(char *to, uint64_t number)
{
	for (; number >= 0x80; number >>= 7)
		*to++ = (char)(number | 0x80);
	*to++ = (char)number;
	return to;
}

static inline uint64_t get_number(struct pack_reader *from)
{
	uint64_t number = 0;

	for (unsigned int shift = 0;; shift += 7) {
		const uint8_t byte = (uint8_t)from->bytes.data[from->at++];

		number |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return number;
	}
}

/* The sign goes into the lowest bit, so that a small step down is short too. */
static inline char *put_difference(char *to, uint64_t difference)
{
	return put_number(to, difference << 1 ^ -(difference >> 63));
}

static inline uint64_t get_difference(struct pack_reader *from)
{
	const uint64_t number = get_number(from);

	return number >> 1 ^ -(number & 1);
}

/* Of the words in @which, those that differ from @last. */
static inline char *put_row(char *to, const uint64_t *row, uint64_t *last, uint64_t which)
{
	uint64_t changed = 0;

	for (; which; which &= which - 1) {
		const int i = __builtin_ctzll(which);

		changed |= (uint64_t)(row[i] != last[i]) << i;
	}
	for (to = put_number(to, changed); changed; changed &= changed - 1) {
		const int i = __builtin_ctzll(changed);

		to = put_difference(to, row[i] - last[i]);
		last[i] = row[i];
	}
	return to;
}

static inline void get_row(struct pack_reader *from, uint64_t *last)
{
	for (uint64_t changed = get_number(from); changed; changed &= changed - 1)
		last[__builtin_ctzll(changed)] += get_difference(from);
}

static uint64_t keep_name(struct buf *out, uint64_t name, struct text_pool *names)
{
	const struct text *text = (const void *)(uintptr_t)name;

	text = text_pool_get(names, text->str, text->len);
	out->failed |= !text;
	return (uintptr_t)text;
}

static void pack_array(struct buf *out, enum field_kind kind, const union packed_member *member,
		       struct text_pool *names)
{
	const size_t n = array_words(kind, member->words.head), stride = element_words(kind);
	uint64_t last[WORDS_OF(struct lbr_entry)] = { 0 };
	char *to = buf_reserve(out, n * NUMBER_MAX);

	for (size_t i = 0, column = 0; to && i < n; i++) {
		uint64_t word;

		memcpy(&word, &member->words.at[i], sizeof(word));
		if (!column && (kind == KIND_TEXTS || kind == KIND_COUNTS))
			word = keep_name(out, word, names);
		to = put_difference(to, word - last[column]);
		last[column] = word;
		column = column + 1 == stride ? 0 : column + 1;
	}
	if (to)
		buf_commit(out, to);
}

static uint64_t *unpack_array(struct pack_reader *from, enum field_kind kind,
			      union packed_member *member, uint64_t *to)
{
	const size_t n = array_words(kind, member->words.head), stride = element_words(kind);

	member->words.at = to;
	for (size_t i = 0; i < n; i++)
		to[i] = get_difference(from) + (i < stride ? 0 : to[i - stride]);
	return to + n;
}

static void pack_sample(struct packer *packer, const struct sample *sample, struct text_pool *names,
			struct buf *out, char *to)
{
	const uint64_t cpu = sample->has & HAS(CPU) ? sample->cpu % PACK_CPUS : 0;
	uint64_t row[1 + FIELD_COUNT], arrays = 0;

	row[0] = sample->has & KEPT_FIELDS;
	for (uint64_t left = row[0]; left; left &= left - 1) {
		const enum field_id id = __builtin_ctzll(left);
		const union packed_member *member = sample_member(sample, id);

		row[1 + id] = sample_fields[id].kind == KIND_TEXT
				      ? keep_name(out, member->word, names)
				      : member->word;
		arrays |= (uint64_t)(sample_fields[id].kind > KIND_TEXT) << id;
	}
	/* For nearly all samples, these two then never change. */
	row[1 + FIELD_TIME] = sample->has & HAS(TIME) ? sample->time - packer->time : 0;
	if ((sample->has & HAS(PID)) && (sample->has & HAS(TID)))
		row[1 + FIELD_TID] = sample->tid - sample->pid;

	buf_commit(out, put_row(put_number(to, cpu), row, packer->samples[cpu], row[0] << 1 | 1));
	for (; arrays; arrays &= arrays - 1) {
		const enum field_id id = __builtin_ctzll(arrays);

		pack_array(out, sample_fields[id].kind, sample_member(sample, id), names);
	}
}

static int unpack_sample(struct pack_reader *from, struct sample *sample)
{
	uint64_t *row = from->last.samples[get_number(from)], arrays = 0, *to;
	size_t words = 0;

	get_row(from, row);
	sample->has = row[0];
	for (uint64_t left = sample->has; left; left &= left - 1) {
		const enum field_id id = __builtin_ctzll(left);

		((union packed_member *)sample_member(sample, id))->word = row[1 + id];
		if (sample_fields[id].kind > KIND_TEXT) {
			arrays |= BIT(id);
			words += array_words(sample_fields[id].kind, row[1 + id]);
		}
	}
	sample->time = row[1 + FIELD_TIME] + from->last.time;
	if ((sample->has & HAS(PID)) && (sample->has & HAS(TID)))
		sample->tid += sample->pid;

	to = (void *)buf_reserve(&from->arrays, words * sizeof(*to));
	for (; to && arrays; arrays &= arrays - 1) {
		const enum field_id id = __builtin_ctzll(arrays);

		to = unpack_array(from, sample_fields[id].kind, sample_member(sample, id), to);
	}
	return to ? 1 : -ENOMEM;
}

/* @from is a copy of a record's struct whose pointers are NULL. Its strings follow it. */
static void pack_struct(struct buf *out, char *to, const void *from, size_t size, uint64_t *last)
{
	uint64_t row[FIELD_COUNT] = { 0 };

	memcpy(row, from, size);
	buf_commit(out, put_row(to, row, last, BIT((size + 7) / 8) - 1));
}

static void unpack_struct(struct pack_reader *from, void *to, size_t size, uint64_t *last)
{
	get_row(from, last);
	memcpy(to, last, size);
}

static void pack_string(struct buf *out, const char *s)
{
	buf_add(out, &(char){ s != NULL }, 1);
	if (s)
		buf_add(out, s, strlen(s) + 1);
}

static const char *unpack_string(struct pack_reader *from)
{
	const char *s = from->bytes.data + from->at + 1;

	if (!from->bytes.data[from->at++])
		return NULL;
	from->at += strlen(s) + 1;
	return s;
}

static NOINLINE void pack_control(struct packer *packer, const struct record *record,
				  struct buf *out, char *to)
{
	struct record copy = *record;

	if (record->type == RECORD_TASK) {
		copy.task.comm = copy.task.cgroup = NULL;
		copy.task.time = copy.task.time ? packer->time - copy.task.time + 1 : 0;
		pack_struct(out, to, &copy.task, sizeof(copy.task), packer->task);
		pack_string(out, record->task.comm);
		pack_string(out, record->task.cgroup);
	} else if (record->type == RECORD_MAP) {
		copy.map.path = NULL;
		copy.map.time = copy.map.time ? packer->time - copy.map.time + 1 : 0;
		copy.map.end -= copy.map.start;
		pack_struct(out, to, &copy.map, sizeof(copy.map), packer->map);
		pack_string(out, record->map.path);
	} else if (record->type == RECORD_LOST) {
		pack_struct(out, to, &copy.lost, sizeof(copy.lost), packer->lost);
	} else if (record->type == RECORD_STATE) {
		copy.state.reason = NULL;
		pack_struct(out, to, &copy.state, sizeof(copy.state), packer->state);
		pack_string(out, record->state.reason);
	} else {
		buf_commit(out, put_number(to, record->config.gen));
		pack_string(out, record->config.line);
	}
}

static NOINLINE void unpack_control(struct pack_reader *from, struct record *ret)
{
	const uint64_t time = from->last.time;

	if (ret->type == RECORD_TASK) {
		unpack_struct(from, &ret->task, sizeof(ret->task), from->last.task);
		ret->task.time = ret->task.time ? time - ret->task.time + 1 : 0;
		ret->task.comm = unpack_string(from);
		ret->task.cgroup = unpack_string(from);
	} else if (ret->type == RECORD_MAP) {
		unpack_struct(from, &ret->map, sizeof(ret->map), from->last.map);
		ret->map.time = ret->map.time ? time - ret->map.time + 1 : 0;
		ret->map.end += ret->map.start;
		ret->map.path = unpack_string(from);
	} else if (ret->type == RECORD_LOST) {
		unpack_struct(from, &ret->lost, sizeof(ret->lost), from->last.lost);
	} else if (ret->type == RECORD_STATE) {
		ret->json = NULL;
		unpack_struct(from, &ret->state, sizeof(ret->state), from->last.state);
		ret->state.reason = unpack_string(from);
	} else {
		ret->json = NULL;
		ret->config = (struct config_record){ .gen = get_number(from) };
		ret->config.line = unpack_string(from);
	}
}

void pack_record(struct packer *packer, const struct record *record, uint64_t time,
		 struct text_pool *names, struct buf *out)
{
	char *to = buf_reserve(out, (5 + FIELD_COUNT) * NUMBER_MAX);

	if (!to)
		return;
	to = put_number(put_number(to, record->type), time - packer->time);
	packer->time = time;
	if (likely(record_is_sample(record)))
		pack_sample(packer, &record->sample, names, out, to);
	else
		pack_control(packer, record, out, to);
}

int unpack_record(struct pack_reader *reader, struct record *ret)
{
	if (reader->at == reader->bytes.len)
		return 0;
	ret->type = (enum record_type)get_number(reader);
	reader->last.time += get_number(reader);
	if (likely(record_is_sample(ret)))
		return unpack_sample(reader, &ret->sample);
	unpack_control(reader, ret);
	return 1;
}

void pack_reader_done(struct pack_reader *reader)
{
	buf_done(&reader->bytes);
	buf_done(&reader->arrays);
}
