/* SPDX-License-Identifier: MIT */
#include "delivery/pack.h"

#include "base/json.h"

#define FIELDS_DERIVED (HAS(COMM) | HAS(DSO) | HAS(OFFSET) | FIELDS_SYMBOLIC)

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

static void pack_sample(struct buf *out, const struct sample *sample, struct text_pool *names)
{
	const uint64_t has = sample->has & ~FIELDS_DERIVED;

	pack_word(out, has);
	for (uint64_t left = has; left; left &= left - 1) {
		const enum field_id id = __builtin_ctzll(left);

		if (sample_fields[id].kind < KIND_TEXT)
			pack_word(out, *(const uint64_t *)sample_member(sample, id));
	}

	if (has & HAS(EVENT))
		pack_name(out, sample->event, names);
	if (has & HAS(REGS)) {
		pack_word(out, sample->regs.mask);
		buf_add(out, sample->regs.at, 8 * (size_t)__builtin_popcountll(sample->regs.mask));
	}
	if (has & HAS(COUNTS)) {
		pack_word(out, sample->counts.n);
		for (size_t i = 0; i < sample->counts.n; i++) {
			pack_name(out, sample->counts.at[i].event, names);
			pack_word(out, sample->counts.at[i].value);
		}
	}
	if (has & HAS(STACK)) {
		pack_word(out, sample->stack.n);
		buf_add(out, sample->stack.at, sample->stack.n * sizeof(*sample->stack.at));
	}
	if (has & HAS(LBR)) {
		pack_word(out, sample->lbr.n);
		buf_add(out, sample->lbr.at, sample->lbr.n * sizeof(*sample->lbr.at));
	}
}

static void unpack_sample(const uint64_t *at, struct sample *sample)
{
	const uint64_t has = sample->has = *at++;

	for (uint64_t left = has; left; left &= left - 1) {
		const enum field_id id = __builtin_ctzll(left);

		if (sample_fields[id].kind < KIND_TEXT)
			*(uint64_t *)sample_member(sample, id) = *at++;
	}

	if (has & HAS(EVENT))
		sample->event = (const struct text *)(uintptr_t)*at++;
	if (has & HAS(REGS)) {
		sample->regs = (struct sample_regs){ at[0], at + 1 };
		at += 1 + __builtin_popcountll(at[0]);
	}
	if (has & HAS(COUNTS)) {
		sample->counts = (struct sample_counts){ at[0], (const void *)(at + 1) };
		at += 1 + at[0] * sizeof(struct count) / 8;
	}
	if (has & HAS(STACK)) {
		sample->stack = (struct sample_stack){ at[0], at + 1 };
		at += 1 + at[0];
	}
	if (has & HAS(LBR))
		sample->lbr = (struct sample_lbr){ at[0], (const void *)(at + 1) };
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
	} else if (record->type == RECORD_MAP) {
		buf_add(out, &record->map, sizeof(record->map));
		pack_string(out, record->map.path);
	} else if (record->type == RECORD_LOST) {
		buf_add(out, &record->lost, sizeof(record->lost));
	} else {
		CLEANUP(buf_done) struct buf text = { 0 };

		buf_add_json(&text, record->json);
		out->failed |= text.failed;
		pack_string(out, buf_string(&text));
	}

	header.size = (uint32_t)(out->len - start);
	if (!out->failed)
		memcpy(out->data + start, &header, sizeof(header));
}

int unpack_record(const struct packed *packed, struct record *ret)
{
	const char *content = (const char *)(packed + 1);

	ret->type = packed->type;
	if (record_is_sample(ret)) {
		unpack_sample((const void *)content, &ret->sample);
	} else if (ret->type == RECORD_TASK) {
		memcpy(&ret->task, content, sizeof(ret->task));
		ret->task.comm = ret->task.comm ? content + sizeof(ret->task) : NULL;
	} else if (ret->type == RECORD_MAP) {
		memcpy(&ret->map, content, sizeof(ret->map));
		ret->map.path = content + sizeof(ret->map);
	} else if (ret->type == RECORD_LOST) {
		memcpy(&ret->lost, content, sizeof(ret->lost));
	} else {
		return json_parse(content, strlen(content), &ret->json, NULL);
	}
	return 0;
}
