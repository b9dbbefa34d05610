/* SPDX-License-Identifier: MIT */
/* Samples and branches, by the field table. */
#include "base/base64.h"
#include "record/parse_private.h"

#define FIELD_NONE FIELD_COUNT

#define X(id, name, kind, flags, help)                                                        \
	_Static_assert(sizeof(",\"" #name "\":") <= KEY_WORDS * sizeof(uint64_t), "name too " \
										  "long");
SAMPLE_FIELDS(X)
#undef X

void parse_sample_init(struct parser *parser)
{
	for (int id = 0; id < FIELD_COUNT; id++) {
		struct parser_field *field = &parser->fields[id];

		field->key_len = (size_t)snprintf((char *)field->key, sizeof(field->key),
						  ",\"%s\":", sample_fields[id].name);
		memset(field->mask, 0xff, field->key_len);
	}
}

static inline bool take_key(struct scan *scan, const struct parser_field *field)
{
	uint64_t word, differs = 0;

#pragma GCC unroll 3
	for (size_t i = 0; i < KEY_WORDS; i++) {
		memcpy(&word, scan->at + i * sizeof(word), sizeof(word));
		differs |= (word ^ field->key[i]) & field->mask[i];
	}
	if (differs)
		return false;
	scan->at += field->key_len;
	return true;
}

static const struct text *take_text(struct parser *parser, struct scan_string string)
{
	const struct text *text = text_pool_get(&parser->texts, string.s, string.len);

	parser->out_of_memory |= !text;
	return text;
}

static inline const struct text *take_field_text(struct parser *parser, struct parser_field *field)
{
	struct scan *scan = &parser->scan;
	const struct text *text = field->text;

	if (text && text->json_len <= (size_t)(scan->end - scan->at) &&
	    !memcmp(scan->at, text->json, text->json_len)) {
		scan->at += text->json_len;
		return text;
	}

	text = take_text(parser, scan_string(scan));
	text_unref(field->text);
	return field->text = text_ref(text);
}

/* The other members of `mem` and `tsx` only spell out `raw`. */
static uint64_t take_raw(struct parser *parser)
{
	struct scan *scan = &parser->scan;
	char *start = scan->at;
	bool found = false;
	uint64_t raw = 0;

	scan_for_each(scan, "{}") {
		if (streq(scan_key(scan).s, "raw")) {
			raw = scan_hex(scan);
			found = true;
		} else {
			scan_skip(scan);
		}
	}
	if (!found) {
		scan->at = start;
		scan_fail(scan, "an object that still has its 'raw'");
	}
	return raw;
}

static inline uint64_t take_mem(struct parser *parser)
{
	struct scan *scan = &parser->scan;
	char *start = scan->at;
	size_t len;
	struct mem_json *entry = parser_find_mem(parser, start, scan->end, &len);

	if (!entry)
		return take_raw(parser);
	if (entry->len == len && !memcmp(entry->json, start, len)) {
		scan->at += len;
		return entry->raw;
	}

	memcpy(entry->json, start, len);
	entry->raw = take_raw(parser);
	entry->len = !scan->expected && scan->at == start + len ? (uint32_t)len : 0;
	return entry->raw;
}

/* Appends an element to a field's array. Without memory, the parse stops. */
#define PUSH(parser, array, type, ...)                          \
	do {                                                    \
		type value_ = __VA_ARGS__;                      \
		char *to_ = buf_reserve(array, sizeof(value_)); \
		if (likely(to_)) {                              \
			memcpy(to_, &value_, sizeof(value_));   \
			(array)->len += sizeof(value_);         \
		}                                               \
		(parser)->out_of_memory |= !to_;                \
	} while (0)

#define ARRAY_OF(type, array)                                                        \
	(struct type)                                                                \
	{                                                                            \
		(array)->len / sizeof(*(struct type){ 0 }.at), (void *)(array)->data \
	}

static struct sample_regs take_regs(struct parser *parser, struct buf *array)
{
	struct scan *scan = &parser->scan;
	uint64_t values[ARRAY_SIZE(reg_names)], mask = 0;

	scan_for_each(scan, "{}") {
		int reg = scan_find(scan_key(scan), reg_names, ARRAY_SIZE(reg_names));

		if (reg < 0 || scan_peek(scan) == 'n') {
			scan_skip(scan);
		} else if (reg < REG_XMM0) {
			values[reg] = scan_hex(scan);
			mask |= BIT(reg);
		} else {
			unsigned __int128 value = scan_wide(scan);

			values[reg] = (uint64_t)value;
			values[reg | 1] = (uint64_t)(value >> 64);
			mask |= UINT64_C(3) << reg;
		}
	}
	for (uint64_t rest = mask; rest; rest &= rest - 1)
		PUSH(parser, array, uint64_t, values[__builtin_ctzll(rest)]);
	return (struct sample_regs){ mask, (void *)array->data };
}

static struct sample_counts take_counts(struct parser *parser, struct buf *array)
{
	struct scan *scan = &parser->scan;

	scan_for_each(scan, "{}") {
		const struct text *event = take_text(parser, scan_key(scan));

		if (!scan_null(scan))
			PUSH(parser, array, struct count, { event, scan_uint(scan) });
	}
	return ARRAY_OF(sample_counts, array);
}

static struct lbr_entry take_branch(struct scan *scan)
{
	enum {
		FROM,
		TO,
		MISPREDICTED,
		CYCLES
	};
	static const char *const names[] = { "from", "to", "mispredicted", "cycles" };
	struct lbr_entry entry = { .flags = LBR_NO_FROM | LBR_NO_TO };
	uint64_t cycles = 0;

	scan_for_each(scan, "{}") {
		int member = scan_literal(scan, "\"from\":")	       ? FROM
			     : scan_literal(scan, "\"to\":")	       ? TO
			     : scan_literal(scan, "\"mispredicted\":") ? MISPREDICTED
			     : scan_literal(scan, "\"cycles\":")
				     ? CYCLES
				     : scan_find(scan_key(scan), names, ARRAY_SIZE(names));

		if (member < 0 || scan_peek(scan) == 'n') {
			scan_skip(scan);
		} else if (member == FROM) {
			entry.from = scan_hex(scan);
			entry.flags &= ~LBR_NO_FROM;
		} else if (member == TO) {
			entry.to = scan_hex(scan);
			entry.flags &= ~LBR_NO_TO;
		} else if (member == MISPREDICTED) {
			entry.flags &= ~(LBR_MISPREDICTED | LBR_PREDICTED);
			entry.flags |= scan_bool(scan) ? LBR_MISPREDICTED : LBR_PREDICTED;
		} else if ((cycles = scan_uint(scan)) > UINT16_MAX) {
			scan_fail(scan, "cycles below 65536");
		}
	}
	entry.flags |= cycles << LBR_CYCLES_SHIFT;
	return entry;
}

static struct sample_bytes take_bytes(struct scan *scan)
{
	char *start = scan->at + 1;
	char *end = *scan->at == '"' ? memchr(start, '"', (size_t)(scan->end - start)) : NULL;
	struct scan_string text = { start, end ? (size_t)(end - start) : 0 };
	ssize_t len;

	/* It is long, and has escapes only if another program has rewritten it. */
	if (end && !memchr(start, '\\', text.len))
		scan->at = end + 1;
	else
		text = scan_string(scan);
	len = base64_decode((char *)text.s, text.len);
	if (len < 0)
		scan_fail(scan, "a string in base64");
	return (struct sample_bytes){ (size_t)MAX(len, 0), (const uint8_t *)text.s };
}

static void take_list(struct parser *parser, enum field_id id, void *member)
{
	struct buf *array = &parser->fields[id].array;
	struct scan *scan = &parser->scan;

	array->len = 0;
	switch (sample_fields[id].kind) {
	case KIND_TEXTS:
		scan_for_each(scan, "[]")
			PUSH(parser, array, const struct text *,
			     take_text(parser, scan_string(scan)));
		*(struct sample_texts *)member = ARRAY_OF(sample_texts, array);
		break;
	case KIND_STACK:
		scan_for_each(scan, "[]")
			PUSH(parser, array, uint64_t, scan_hex(scan));
		*(struct sample_stack *)member = ARRAY_OF(sample_stack, array);
		break;
	case KIND_LBR:
		scan_for_each(scan, "[]")
			PUSH(parser, array, struct lbr_entry, take_branch(scan));
		*(struct sample_lbr *)member = ARRAY_OF(sample_lbr, array);
		break;
	case KIND_BYTES:
		*(struct sample_bytes *)member = take_bytes(scan);
		break;
	case KIND_REGS:
		*(struct sample_regs *)member = take_regs(parser, array);
		break;
	default:
		*(struct sample_counts *)member = take_counts(parser, array);
	}
}

/* Returns whether the field is present. A mode that a later version added is not. */
static inline bool take_value(struct parser *parser, enum field_id id, void *member)
{
	struct scan *scan = &parser->scan;
	uint64_t *number = member;
	int mode;

	if (unlikely(scan_null(scan)))
		return false;

	switch (sample_fields[id].kind) {
	case KIND_UINT:
		*number = scan_uint(scan);
		return true;
	case KIND_HEX:
		*number = scan_hex(scan);
		return true;
	case KIND_BOOL:
		*number = scan_bool(scan);
		return true;
	case KIND_MODE:
		mode = scan_literal(scan, "\"user\"")
			       ? MODE_USER
			       : scan_find(scan_string(scan), mode_names, MODE_COUNT);
		*number = (uint64_t)MAX(mode, 0);
		return mode >= 0;
	case KIND_MEM:
		*number = take_mem(parser);
		return true;
	case KIND_TSX:
		*number = take_raw(parser);
		return true;
	case KIND_TEXT:
		*(const struct text **)member = take_field_text(parser, &parser->fields[id]);
		return true;
	default:
		take_list(parser, id, member);
		return true;
	}
}

/* After a comma or the opening brace. */
static enum field_id find_field(struct scan *scan)
{
	struct scan_string key = scan_key(scan);
	int id = field_find(key.s, key.len, NULL);

	return id < 0 ? FIELD_NONE : (enum field_id)id;
}

/* The field that the encoder would write next, where @last is followed by a comma. */
static enum field_id search_field(struct parser *parser, enum field_id last)
{
	for (enum field_id id = last == FIELD_NONE ? 0 : last + 1; id < FIELD_COUNT; id++)
		if (take_key(&parser->scan, &parser->fields[id]))
			return id;
	parser->scan.at++;
	return find_field(&parser->scan);
}

void parse_sample(struct parser *parser, bool opened, struct sample *sample)
{
	struct scan *scan = &parser->scan;
	enum field_id id = FIELD_NONE;
	uint64_t has = opened ? sample->has : 0;

	if (!opened && !scan_open(scan, '{'))
		return;

	for (;; opened = true) {
		struct parser_field *last = &parser->fields[id];

		if (unlikely(!opened)) {
			id = find_field(scan);
		} else if (likely(take_key(scan, &parser->fields[last->next]))) {
			id = last->next;
		} else if (scan_more(scan, '}')) {
			scan->at--;
			id = search_field(parser, id);
			last->next = id == FIELD_NONE ? last->next : id;
		} else {
			break;
		}

		if (unlikely(id == FIELD_NONE))
			scan_skip(scan);
		else if (take_value(parser, id, sample_member(sample, id)))
			has |= BIT(id);
		else
			has &= ~BIT(id);

		if (unlikely(scan->expected)) {
			parser->member = id == FIELD_NONE ? NULL : sample_fields[id].name;
			break;
		}
	}
	sample->has = has;
}
