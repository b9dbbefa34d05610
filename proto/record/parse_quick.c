// SPDX-License-Identifier: MIT
/*
 * The start of a sample as our encoder writes it: the fields in their order, without blanks. This
 * stops before the first member that is written otherwise or is a list, and the general parser goes
 * on from there. It writes nothing, and finds no errors.
 *
 * Each take_KIND() returns the end of the value, or NULL.
 */
#include "record/parse_private.h"

#define STARTS(at, literal) (!memcmp(at, literal, sizeof(literal) - 1))
#define TAKE(at, literal) (STARTS(at, literal) ? (at) + sizeof(literal) - 1 : NULL)

static ALWAYS_INLINE const char *take_bool(const char *at, uint64_t *ret)
{
	*ret = STARTS(at, "true");
	return *ret ? at + strlen("true") : TAKE(at, "false");
}

static ALWAYS_INLINE const char *take_mode(const char *at, uint64_t *ret)
{
	*ret = STARTS(at, "\"user\"") ? MODE_USER : MODE_KERNEL;
	return *ret == MODE_USER ? at + strlen("\"user\"") : TAKE(at, "\"kernel\"");
}

static ALWAYS_INLINE bool is_text(const char *at, const char *end, const struct text *text)
{
	return text && (ptrdiff_t)text->json_len <= end - at &&
	       !memcmp(at, text->json, text->json_len);
}

static NOINLINE const char *take_other_text(struct parser *parser, struct parser_field *field,
					    const char *at, const char *end,
					    const struct text **ret)
{
	const char *close = at + 1;
	struct text *text;

	if (is_text(at, end, field->earlier)) {
		SWAP(field->text, field->earlier);
		*ret = field->text;
		return at + field->text->json_len;
	}
	while (close < end && *close != '"' && *close != '\\' && (unsigned char)*close >= ' ')
		close++;
	if (*at != '"' || close >= end || *close != '"')
		return NULL;
	text = text_ref(text_pool_get(&parser->texts, at + 1, (size_t)(close - at - 1)));
	if (!text)
		return NULL;
	text_unref(field->earlier);
	field->earlier = field->text;
	*ret = field->text = text;
	return close + 1;
}

static ALWAYS_INLINE const char *take_text(struct parser *parser, struct parser_field *field,
					   const char *at, const char *end, const struct text **ret)
{
	if (!is_text(at, end, field->text))
		return take_other_text(parser, field, at, end, ret);
	*ret = field->text;
	return at + field->text->json_len;
}

static ALWAYS_INLINE const char *take_mem(struct parser *parser, const char *at, const char *end,
					  uint64_t *ret)
{
	size_t len;
	const struct mem_json *known = parser_find_mem(parser, at, end, &len);

	if (!known || known->len != len || memcmp(known->json, at, len) != 0)
		return NULL;
	*ret = known->raw;
	return at + len;
}

#define TAKE_UINT(at, ret, id) read_uint(at, ret)
#define TAKE_HEX(at, ret, id) read_hex_string(at, ret)
#define TAKE_BOOL(at, ret, id) take_bool(at, ret)
#define TAKE_MODE(at, ret, id) take_mode(at, ret)
#define TAKE_MEM(at, ret, id) take_mem(parser, at, end, ret)
#define TAKE_TEXT(at, ret, id) take_text(parser, &parser->fields[id], at, end, ret)
#define TAKE_TSX(at, ret, id) NULL
#define TAKE_TEXTS(at, ret, id) NULL
#define TAKE_REGS(at, ret, id) NULL
#define TAKE_COUNTS(at, ret, id) NULL
#define TAKE_STACK(at, ret, id) NULL
#define TAKE_LBR(at, ret, id) NULL
#define TAKE_BYTES(at, ret, id) NULL

__attribute__((hot)) const char *parse_sample_quickly(struct parser *parser, const char *at,
						      const char *end, struct sample *sample)
{
	const char *next;

	sample->has = 0;
#define X(id, name, kind, flags, help)                                                         \
	if (likely(STARTS(at, ",\"" #name "\":"))) {                                           \
		next = TAKE_##kind(at + strlen(",\"" #name "\":"), &sample->name, FIELD_##id); \
		if (unlikely(!next || next > end))                                             \
			return at;                                                             \
		sample->has |= HAS(id);                                                        \
		at = next;                                                                     \
		if (unlikely(*at != ','))                                                      \
			return at;                                                             \
	}
	SAMPLE_FIELDS(X)
#undef X
	return at;
}
