/* SPDX-License-Identifier: MIT */
#include "delivery/pack.h"

/* A member of struct sample. An array of any kind is a count or a mask, and a pointer. */
union __attribute__((may_alias)) packed_member {
	uint64_t word;
	const struct text *text;
	struct sample_texts texts;
	struct sample_counts counts;
	struct {
		uint64_t head;
		const uint64_t *at;
	} words;
};

static size_t array_words(enum field_kind kind, uint64_t head)
{
	switch (kind) {
	case KIND_REGS:
		return (size_t)__builtin_popcountll(head);
	case KIND_COUNTS:
		return head * sizeof(struct count) / 8;
	case KIND_LBR:
		return head * sizeof(struct lbr_entry) / 8;
	default:
		return head;
	}
}

static void pack_word(struct buf *out, uint64_t word)
{
	char *to = buf_reserve(out, sizeof(word));

	if (to)
		buf_commit(out, mempcpy(to, &word, sizeof(word)));
}

static void pack_name(struct buf *out, const struct text *name, struct text_pool *names)
{
	const struct text *kept = text_pool_get(names, name->str, name->len);

	out->failed |= !kept;
	pack_word(out, (uintptr_t)kept);
}

static void pack_string(struct buf *out, const char *s)
{
	static const char zeros[8];
	size_t len = strlen(s);

	buf_add(out, s, len);
	buf_add(out, zeros, 8 - len % 8);
}

static void pack_field(struct buf *out, enum field_kind kind, const union packed_member *member,
		       struct text_pool *names)
{
	switch (kind) {
	case KIND_TEXT:
		pack_name(out, member->text, names);
		break;
	case KIND_TEXTS:
		pack_word(out, member->texts.n);
		for (size_t i = 0; i < member->texts.n; i++)
			pack_name(out, member->texts.at[i], names);
		break;
	case KIND_COUNTS:
		pack_word(out, member->counts.n);
		for (size_t i = 0; i < member->counts.n; i++) {
			pack_name(out, member->counts.at[i].event, names);
			pack_word(out, member->counts.at[i].value);
		}
		break;
	case KIND_REGS:
	case KIND_STACK:
	case KIND_LBR:
		pack_word(out, member->words.head);
		buf_add(out, member->words.at, 8 * array_words(kind, member->words.head));
		break;
	default:
		pack_word(out, member->word);
	}
}

static void pack_sample(struct buf *out, const struct sample *sample, struct text_pool *names)
{
	const uint64_t has = sample->has & ~fields_with(BY_TASKS | BY_SYMBOLS | NEVER_KEPT);

	pack_word(out, has);
	for (uint64_t left = has; left; left &= left - 1) {
		const enum field_id id = __builtin_ctzll(left);

		pack_field(out, sample_fields[id].kind, sample_member(sample, id), names);
	}
}

static void unpack_sample(const uint64_t *at, struct sample *sample)
{
	sample->has = *at++;
	for (uint64_t left = sample->has; left; left &= left - 1) {
		const enum field_id id = __builtin_ctzll(left);
		const enum field_kind kind = sample_fields[id].kind;
		union packed_member *member = sample_member(sample, id);

		member->word = *at++;
		if (kind > KIND_TEXT) {
			member->words.at = at;
			at += array_words(kind, member->words.head);
		}
	}
}

void pack_record(const struct record *record, uint64_t time, struct text_pool *names,
		 struct buf *out)
{
	const size_t start = out->len;
	struct packed header = { .type = record->type, .time = time };

	buf_add(out, &header, sizeof(header));
	if (record_is_sample(record)) {
		pack_sample(out, &record->sample, names);
	} else if (record->type == RECORD_TASK) {
		buf_add(out, &record->task, sizeof(record->task));
		pack_string(out, record->task.comm ?: "");
		pack_string(out, record->task.cgroup ?: "");
	} else if (record->type == RECORD_MAP) {
		buf_add(out, &record->map, sizeof(record->map));
		pack_string(out, record->map.path);
	} else if (record->type == RECORD_LOST) {
		buf_add(out, &record->lost, sizeof(record->lost));
	} else if (record->type == RECORD_STATE) {
		buf_add(out, &record->state, sizeof(record->state));
		pack_string(out, record->state.reason ?: "");
	} else {
		pack_word(out, record->config.gen);
		pack_string(out, record->config.line);
	}

	header.size = (uint32_t)(out->len - start);
	if (!out->failed)
		memcpy(out->data + start, &header, sizeof(header));
}

void unpack_record(const struct packed *packed, struct record *ret)
{
	const char *content = (const char *)(packed + 1);

	ret->type = packed->type;
	if (record_is_sample(ret)) {
		unpack_sample((const void *)content, &ret->sample);
	} else if (ret->type == RECORD_TASK) {
		memcpy(&ret->task, content, sizeof(ret->task));
		content += sizeof(ret->task);
		ret->task.comm = ret->task.comm ? content : NULL;
		ret->task.cgroup = content + strlen(content) / 8 * 8 + 8;
	} else if (ret->type == RECORD_MAP) {
		memcpy(&ret->map, content, sizeof(ret->map));
		ret->map.path = content + sizeof(ret->map);
	} else if (ret->type == RECORD_LOST) {
		memcpy(&ret->lost, content, sizeof(ret->lost));
	} else if (ret->type == RECORD_STATE) {
		ret->json = NULL;
		memcpy(&ret->state, content, sizeof(ret->state));
		ret->state.reason = ret->state.reason ? content + sizeof(ret->state) : NULL;
	} else {
		ret->json = NULL;
		ret->config = (struct config_record){ .line = content + sizeof(ret->config.gen) };
		memcpy(&ret->config.gen, content, sizeof(ret->config.gen));
	}
}
