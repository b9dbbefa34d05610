/* SPDX-License-Identifier: MIT */
/*
 * encode_sample() reserves the worst case once and then writes without checks, often in whole
 * blocks that overshoot. So every put_KIND() has a room_KIND() that bounds it, and FIELD_ROOM
 * covers a key, a number and any overshoot.
 */
#include "record/encode.h"

#include "base/base64.h"
#include "base/json.h"
#include "record/cgroup_names.h"
#include "record/mem.h"

#define FIELD_ROOM 64
/* The fields up to `mem`. Most samples have no others, and then need not be asked for each. */
#define FIELDS_USUAL (2 * HAS(MEM) - 1)
/* Likewise, those from `sym` on, and those in between. */
#define FIELDS_NAMES (FIELDS_ALL & -HAS(SYM))
#define FIELDS_UNUSUAL (FIELDS_ALL & ~FIELDS_USUAL & ~FIELDS_NAMES)
/* Copies 1, 2, 4, 8 or a multiple of 16 bytes, which is one store for most. */
#define PUT_SIZE(len) \
	((len) <= 2 ? (len) : (len) <= 4 ? 4 : (len) <= 8 ? 8 : ((len) + 15) / 16 * 16)
#define PUT_PADDING "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
#define PUT(to, literal)                                                          \
	((char *)memcpy(to, literal PUT_PADDING, PUT_SIZE(sizeof(literal) - 1)) + \
	 sizeof(literal) - 1)

static inline char *put_bool(char *to, uint64_t value)
{
	return value ? PUT(to, "true") : PUT(to, "false");
}

static inline char *put_padded(char *to, const char *from, size_t len)
{
	memcpy(to, from, TEXT_PADDING);
	for (size_t done = TEXT_PADDING; done < len; done += TEXT_PADDING)
		memcpy(to + done, from + done, TEXT_PADDING);
	return to + len;
}

static inline char *put_text(char *to, const struct text *text)
{
	return put_padded(to, text->json, text->json_len);
}

/* For our own words, which need no escaping. */
static char *put_word(char *to, const char *word)
{
	*to++ = '"';
	to = stpcpy(to, word);
	*to++ = '"';
	return to;
}

static char *put_key(char *to, const char *key)
{
	to = put_word(to, key);
	*to++ = ':';
	return to;
}

/* Ends a list whose every element was followed by a comma. */
static inline char *put_close(char *to, char bracket)
{
	to -= to[-1] == ',';
	*to++ = bracket;
	return to;
}

static inline char *put_mode(char *to, uint64_t mode)
{
	if (mode == MODE_USER)
		return PUT(to, "\"user\"");
	return mode == MODE_KERNEL ? PUT(to, "\"kernel\"") : put_word(to, mode_names[mode]);
}

static char *put_mem_word(char *to, const char *key, const char *word)
{
	return word ? PUT(put_word(put_key(to, key), word), ",") : to;
}

static char *put_mem_flag(char *to, const char *key, int flag)
{
	return flag >= 0 ? PUT(put_bool(put_key(to, key), (uint64_t)flag), ",") : to;
}

static void mem_json_fill(struct mem_json *entry, uint64_t raw)
{
	struct mem_source mem = mem_describe(raw);
	char *to = PUT(entry->json, "{");

	to = put_mem_word(to, "op", mem.op);
	to = put_mem_word(to, "level", mem.level);
	to = put_mem_flag(to, "hit", mem.hit);
	to = put_mem_flag(to, "remote", mem.remote ? 1 : -1);
	to = put_mem_word(to, "hops", mem.hops);
	to = put_mem_word(to, "region", mem.region);
	to = put_mem_word(to, "snoop", mem.snoop);
	to = put_mem_word(to, "tlb", mem.tlb);
	to = put_mem_flag(to, "locked", mem.locked);
	to = put_mem_word(to, "blocked", mem.blocked);
	to = PUT(put_hex(put_key(to, "raw"), raw), "}");
	entry->raw = raw;
	entry->len = (uint32_t)(to - entry->json);
}

static inline char *put_mem(char *to, struct encoder *encoder, uint64_t raw)
{
	struct mem_json *entry = &encoder->mem[raw * UINT64_C(0x9e3779b97f4a7c15) >> 58];

	if (unlikely(entry->raw != raw || !entry->len))
		mem_json_fill(entry, raw);
	return put_padded(to, entry->json, entry->len);
}

static char *put_tsx(char *to, uint64_t raw)
{
	*to++ = '{';
	for (size_t bit = 0; bit < ARRAY_SIZE(tsx_flag_names); bit++)
		to = put_mem_flag(to, tsx_flag_names[bit], raw & BIT(bit) ? 1 : -1);
	if (raw >> 32)
		to = PUT(put_uint(put_key(to, "code"), raw >> 32), ",");
	return PUT(put_hex(put_key(to, "raw"), raw), "}");
}

static char *put_xmm(char *to, uint64_t low, uint64_t high)
{
	if (!high)
		return put_hex(to, low);
	to = put_hex(to, high) - 1;
	return PUT(put_hex_digits(to, low, 16), "\"");
}

static char *put_regs(char *to, struct sample_regs regs)
{
	const uint64_t *value = regs.at;

	*to++ = '{';
	for (uint64_t mask = regs.mask; mask; mask &= mask - 1, value++) {
		int reg = __builtin_ctzll(mask);

		if (!reg_names[reg] || (reg >= REG_XMM0 && !(mask & BIT(reg + 1))))
			continue;
		/* The names are too short to pay for a call of stpcpy(). */
		*to++ = '"';
		for (const char *name = reg_names[reg]; *name; name++)
			*to++ = *name;
		to = PUT(to, "\":");
		to = reg >= REG_XMM0 ? put_xmm(to, value[0], value[1]) : put_hex(to, *value);
		*to++ = ',';
	}
	return put_close(to, '}');
}

static char *put_texts(char *to, struct sample_texts texts)
{
	*to++ = '[';
	for (size_t i = 0; i < texts.n; i++)
		to = PUT(put_text(to, texts.at[i]), ",");
	return put_close(to, ']');
}

static char *put_counts(char *to, struct sample_counts counts)
{
	*to++ = '{';
	for (size_t i = 0; i < counts.n; i++) {
		to = PUT(put_text(to, counts.at[i].event), ":");
		to = PUT(put_uint(to, counts.at[i].value), ",");
	}
	return put_close(to, '}');
}

static char *put_stack(char *to, struct sample_stack stack)
{
	*to++ = '[';
	for (size_t i = 0; i < stack.n; i++)
		to = PUT(put_hex(to, stack.at[i]), ",");
	return put_close(to, ']');
}

static char *put_lbr(char *to, struct sample_lbr lbr)
{
	*to++ = '[';
	for (size_t i = 0; i < lbr.n; i++) {
		const struct lbr_entry entry = lbr.at[i];

		if (lbr_is_empty(&entry))
			continue;
		*to++ = '{';
		if (likely(!(entry.flags & LBR_NO_FROM)))
			to = PUT(put_hex(PUT(to, "\"from\":"), entry.from), ",");
		if (likely(!(entry.flags & LBR_NO_TO)))
			to = PUT(put_hex(PUT(to, "\"to\":"), entry.to), ",");
		if (entry.flags & LBR_MISPREDICTED)
			to = PUT(to, "\"mispredicted\":true,");
		else if (entry.flags & LBR_PREDICTED)
			to = PUT(to, "\"mispredicted\":false,");
		if (lbr_cycles(&entry))
			to = PUT(put_uint(PUT(to, "\"cycles\":"), lbr_cycles(&entry)), ",");
		to = PUT(put_close(to, '}'), ",");
	}
	return put_close(to, ']');
}

static char *put_bytes(char *to, const void *data, size_t len)
{
	return PUT(base64_encode(PUT(to, "\""), data, len), "\"");
}

static size_t room_texts(struct sample_texts texts)
{
	size_t room = 0;

	for (size_t i = 0; i < texts.n; i++)
		room += texts.at[i]->json_len + 1;
	return room;
}

static size_t room_counts(struct sample_counts counts)
{
	size_t room = 0;

	for (size_t i = 0; i < counts.n; i++)
		room += counts.at[i].event->json_len + DIGITS_ROOM;
	return room;
}

#define PUT_UINT(to, value, id) put_uint_memo(to, value, &encoder->numbers[id])
#define PUT_HEX(to, value, id) put_hex(to, value)
#define PUT_BOOL(to, value, id) put_bool(to, value)
#define PUT_MODE(to, value, id) put_mode(to, value)
#define PUT_MEM(to, value, id) put_mem(to, encoder, value)
#define PUT_TSX(to, value, id) put_tsx(to, value)
#define PUT_TEXT(to, value, id) put_text(to, value)
#define PUT_TEXTS(to, value, id) put_texts(to, value)
#define PUT_REGS(to, value, id) put_regs(to, value)
#define PUT_COUNTS(to, value, id) put_counts(to, value)
#define PUT_STACK(to, value, id) put_stack(to, value)
#define PUT_LBR(to, value, id) put_lbr(to, value)
#define PUT_BYTES(to, value, id) put_bytes(to, (value).at, (value).n)

#define ROOM_UINT(value) 0
#define ROOM_HEX(value) 0
#define ROOM_BOOL(value) 0
#define ROOM_MODE(value) 0
#define ROOM_MEM(raw) MEM_JSON_MAX
#define ROOM_TSX(raw) 256
#define ROOM_TEXT(text) (text)->json_len
#define ROOM_TEXTS room_texts
#define ROOM_REGS(regs) (64 * (size_t)DIGITS_ROOM)
#define ROOM_COUNTS room_counts
#define ROOM_STACK(stack) ((stack).n * DIGITS_ROOM)
#define ROOM_LBR(lbr) ((lbr).n * 128)
#define ROOM_BYTES(bytes) BASE64_LENGTH((bytes).n)

static ALWAYS_INLINE size_t fields_room(const struct sample *sample, uint64_t fields)
{
	size_t room = 0;

#define X(id, name, kind, flags, help) room += fields & HAS(id) ? ROOM_##kind(sample->name) : 0;
	SAMPLE_FIELDS(X)
#undef X
	return room;
}

static ALWAYS_INLINE char *put_fields(char *to, struct encoder *encoder,
				      const struct sample *sample, uint64_t fields)
{
#define X(id, name, kind, flags, help) \
	if (likely(fields & HAS(id)))  \
		to = PUT_##kind(PUT(to, ",\"" #name "\":"), sample->name, FIELD_##id);
	SAMPLE_FIELDS(X)
#undef X
	return to;
}

static NOINLINE char *put_unusual(char *to, struct encoder *encoder, const struct sample *sample,
				  uint64_t fields)
{
	return put_fields(to, encoder, sample, fields & FIELDS_UNUSUAL);
}

void encode_sample(struct encoder *encoder, const struct record *record, uint64_t fields,
		   struct buf *out)
{
	const struct sample *sample = &record->sample;
	size_t room = (size_t)FIELD_ROOM * (FIELD_COUNT + 1);
	char *to;

	fields &= sample->has;
	room += fields_room(sample, fields & FIELDS_USUAL);
	if (unlikely(fields & FIELDS_UNUSUAL))
		room += fields_room(sample, fields & FIELDS_UNUSUAL);
	if (fields & FIELDS_NAMES)
		room += fields_room(sample, fields & FIELDS_NAMES);
	to = buf_reserve(out, room);
	if (unlikely(!to))
		return;

	if (record->type == RECORD_SAMPLE)
		to = PUT(to, "{\"type\":\"sample\"");
	else
		to = PUT(to, "{\"type\":\"branch\"");
	to = put_fields(to, encoder, sample, fields & FIELDS_USUAL);
	if (fields & FIELDS_UNUSUAL)
		to = put_unusual(to, encoder, sample, fields);
	if (fields & FIELDS_NAMES)
		to = put_fields(to, encoder, sample, fields & FIELDS_NAMES);
	buf_commit(out, PUT(to, "}\n"));
}

static char *put_time(char *to, uint64_t time)
{
	return time ? put_uint(PUT(to, ",\"time\":"), time) : to;
}

static char *put_cgroup(char *to, const char *path)
{
	struct cgroup_parts parts;

	cgroup_parts_find(path, &parts);
	to = json_quote(PUT(to, ",\"cgroup\":"), path, strlen(path));
	if (*parts.unit)
		to = json_quote(PUT(to, ",\"unit\":"), parts.unit, strlen(parts.unit));
	if (*parts.container)
		to = json_quote(PUT(to, ",\"container\":"), parts.container,
				strlen(parts.container));
	return to;
}

static char *put_task(char *to, const struct task_record *task)
{
	to = put_word(PUT(to, ",\"change\":"), task_change_names[task->change]);
	to = put_time(to, task->time);
	to = put_uint(PUT(to, ",\"pid\":"), task->pid);
	to = put_uint(PUT(to, ",\"tid\":"), task->tid);
	if (task->change == TASK_FORK) {
		to = put_uint(PUT(to, ",\"ppid\":"), task->ppid);
		to = put_uint(PUT(to, ",\"ptid\":"), task->ptid);
	}
	if (task->comm)
		to = json_quote(PUT(to, ",\"comm\":"), task->comm, strlen(task->comm));
	return task->cgroup && *task->cgroup ? put_cgroup(to, task->cgroup) : to;
}

static char *put_file_id(char *to, const struct file_id *id)
{
	if (id->build_id_len) {
		to = PUT(to, ",\"build_id\":\"");
		for (size_t i = 0; i < id->build_id_len; i++)
			to = put_hex_digits(to, (uint64_t)id->build_id[i] << 56, 2);
		*to++ = '"';
	}
	if (id->inode) {
		/* A string, since overlayfs sets the high bits, which jq would round away. */
		to = put_uint(PUT(to, ",\"device\":\""), id->major);
		to = put_uint(PUT(to, ":"), id->minor);
		to = PUT(put_uint(PUT(to, "\",\"inode\":\""), id->inode), "\"");
	}
	if (id->mtime)
		to = PUT(put_uint(PUT(to, ",\"mtime\":\""), id->mtime), "\"");
	return to;
}

static char *put_map(char *to, const struct map_record *map)
{
	const char prot[] = { map->prot & MAP_READ ? 'r' : '-', map->prot & MAP_WRITE ? 'w' : '-',
			      map->prot & MAP_EXEC ? 'x' : '-',
			      map->prot & MAP_IS_SHARED ? 's' : 'p', '\0' };

	to = put_time(to, map->time);
	if (map->pid != KERNEL_PID)
		to = put_uint(PUT(to, ",\"pid\":"), map->pid);
	to = put_hex(PUT(to, ",\"start\":"), map->start);
	to = put_hex(PUT(to, ",\"end\":"), map->end);
	to = put_hex(PUT(to, ",\"offset\":"), map->offset);
	if (map->from)
		to = put_hex(PUT(to, ",\"from\":"), map->from);
	if (map->prot & MAP_PROT_KNOWN)
		to = put_word(PUT(to, ",\"prot\":"), prot);
	to = json_quote(PUT(to, ",\"path\":"), map->path, strlen(map->path));
	return put_file_id(to, &map->id);
}

static char *put_lost(char *to, const struct lost_record *lost)
{
	to = put_time(put_uint(PUT(to, ",\"gen\":"), lost->gen), lost->time);
	if (lost->cpu >= 0)
		to = put_uint(PUT(to, ",\"cpu\":"), (uint64_t)lost->cpu);
	to = put_word(PUT(to, ",\"stage\":"), stage_names[lost->stage]);
	return lost->count ? put_uint(PUT(to, ",\"count\":"), lost->count)
			   : PUT(to, ",\"possible\":true");
}

static size_t control_room(const struct record *record)
{
	if (record->type == RECORD_MAP)
		return JSON_QUOTED_MAX(strlen(record->map.path));
	if (record->type == RECORD_TASK)
		return JSON_QUOTED_MAX(strlen(record->task.comm ?: "") +
				       3 * strlen(record->task.cgroup ?: ""));
	return record->type == RECORD_RAW ? record->raw.len / 3 * 4 : 0;
}

void encode_control(const struct record *record, struct buf *out)
{
	char *to;

	if (record->type == RECORD_CONFIG && !record->json) {
		buf_puts(out, record->config.line);
		return;
	}
	if (record_is_json(record)) {
		CLEANUP(json_object_putp)
		struct json_object *made = record->type == RECORD_STATE && !record->json
						   ? state_to_json(&record->state)
						   : NULL;

		buf_add_json(out, record->json ?: made);
		return;
	}

	to = buf_reserve(out, 512 + control_room(record));
	if (!to)
		return;

	to = put_word(PUT(to, "{\"type\":"), record_type_names[record->type]);
	if (record->type == RECORD_TASK)
		to = put_task(to, &record->task);
	else if (record->type == RECORD_MAP)
		to = put_map(to, &record->map);
	else if (record->type == RECORD_RAW)
		to = put_bytes(PUT(to, ",\"data\":"), record->raw.data, record->raw.len);
	else
		to = put_lost(to, &record->lost);
	buf_commit(out, PUT(to, "}\n"));
}
