/* SPDX-License-Identifier: MIT */
#include "base/text.h"

#include <ctype.h>

#define REPLACEMENT "\xef\xbf\xbd"
#define SUGGESTION_MAX 64

/*
 * The length of the character at @s. For an invalid one, minus the length of its longest valid
 * start, which is what one U+FFFD replaces.
 */
static int utf8_scan(const unsigned char *s, size_t len)
{
	unsigned int low = s[0] == 0xe0 ? 0xa0 : s[0] == 0xf0 ? 0x90 : 0x80;
	unsigned int high = s[0] == 0xed ? 0x9f : s[0] == 0xf4 ? 0x8f : 0xbf;
	int n = s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;

	if (s[0] < 0x80)
		return 1;
	if (s[0] < 0xc2 || s[0] > 0xf4)
		return -1;

	for (int i = 1; i < n; i++) {
		if ((size_t)i >= len || s[i] < low || s[i] > high)
			return -i;
		low = 0x80;
		high = 0xbf;
	}
	return n;
}

bool utf8_is_valid(const char *s, size_t len)
{
	int n = 0;

	for (size_t at = 0; at < len && n >= 0; at += (size_t)abs(n))
		n = utf8_scan((const unsigned char *)s + at, len - at);
	return n >= 0;
}

/* C0, DEL and C1: a terminal acts on all of them. Returns the code point, or -1. */
static int control_code(const unsigned char *s, int n)
{
	if (n == 1 && (s[0] < 0x20 || s[0] == 0x7f))
		return s[0];
	return n == 2 && s[0] == 0xc2 && s[1] < 0xa0 ? s[1] : -1;
}

static ALWAYS_INLINE char *json_escape(char *to, const char *s, size_t len, bool quotes_too)
{
	const unsigned char *p = (const unsigned char *)s, *end = p + len;

	for (int n; p < end; p += abs(n)) {
		int control;

		n = utf8_scan(p, (size_t)(end - p));
		control = control_code(p, n);
		if (n < 0) {
			to = mempcpy(to, REPLACEMENT, 3);
		} else if (control >= 0) {
			to = mempcpy(to, "\\u00", 4);
			*to++ = "0123456789abcdef"[control >> 4];
			*to++ = "0123456789abcdef"[control & 15];
		} else {
			if (quotes_too && (*p == '"' || *p == '\\'))
				*to++ = '\\';
			for (int i = 0; i < n; i++)
				*to++ = (char)p[i];
		}
	}
	return to;
}

char *json_quote(char *to, const char *s, size_t len)
{
	*to++ = '"';
	to = json_escape(to, s, len, true);
	*to++ = '"';
	return to;
}

void buf_add_json_text(struct buf *buf, const char *s, size_t len)
{
	char *to = buf_reserve(buf, JSON_QUOTED_MAX(len));

	if (to)
		buf_commit(buf, json_escape(to, s, len, false));
}

void buf_add_utf8(struct buf *buf, const char *s, size_t len)
{
	const unsigned char *p = (const unsigned char *)s, *end = p + len;

	for (int n; p < end; p += abs(n)) {
		n = utf8_scan(p, (size_t)(end - p));
		if (n < 0)
			buf_puts(buf, REPLACEMENT);
		else
			buf_add(buf, p, (size_t)n);
	}
}

void buf_add_printable(struct buf *buf, const char *s)
{
	const unsigned char *p = (const unsigned char *)s, *end = p + strlen(s);

	for (int n; p < end; p += abs(n)) {
		n = utf8_scan(p, (size_t)(end - p));
		if (n > 0 && control_code(p, n) < 0) {
			buf_add(buf, p, (size_t)n);
			continue;
		}
		for (int i = 0; i < abs(n); i++)
			buf_printf(buf, "\\x%02x", p[i]);
	}
}

struct text *text_new(const char *s, size_t len)
{
	CLEANUP(freep) char *json = len < UINT32_MAX / 8 ? malloc(JSON_QUOTED_MAX(len)) : NULL;
	struct text *text;
	size_t json_len;

	if (!json)
		return NULL;

	json_len = (size_t)(json_quote(json, s, len) - json);
	text = calloc(1, sizeof(*text) + len + 1 + json_len + TEXT_PADDING);
	if (!text)
		return NULL;

	text->refs = 1;
	text->len = (uint32_t)len;
	text->json_len = (uint32_t)json_len;
	memcpy(text->str, s, len);
	text->json = memcpy(text->str + len + 1, json, json_len);
	return text;
}

struct text *text_ref(const struct text *text)
{
	struct text *held = (struct text *)text;

	if (held)
		held->refs++;
	return held;
}

struct text *text_unref(struct text *text)
{
	if (text && !--text->refs)
		free(text);
	return NULL;
}

void text_pool_done(struct text_pool *pool)
{
	table_for_each(slot, &pool->texts)
		text_unref(slot->value);
	table_done(&pool->texts);
}

static size_t text_size(const struct text *text)
{
	return sizeof(*text) + text->len + text->json_len + TEXT_PADDING;
}

const struct text *text_pool_get(struct text_pool *pool, const char *s, size_t len)
{
	uint64_t key = hash_bytes(s, len);
	struct text *text;

	/* Texts with the same hash take consecutive keys. If a sweep breaks that chain, a text is
	 * stored twice, which does no harm.
	 */
	for (; (text = table_get(&pool->texts, key)); key++)
		if (text->len == len && !memcmp(text->str, s, len))
			return text;

	text = text_new(s, len);
	if (text && table_put(&pool->texts, key, text) < 0)
		return text_unref(text);
	pool->bytes += text ? text_size(text) : 0;
	return text;
}

static bool drop_unused(uint64_t key, void *value, void *pool)
{
	struct text *text = value;

	if (text->refs > 1)
		return false;
	((struct text_pool *)pool)->bytes -= text_size(text);
	text_unref(text);
	return true;
}

void text_pool_sweep(struct text_pool *pool)
{
	if (pool->texts.count < 2 * pool->kept + 1024)
		return;
	table_prune(&pool->texts, drop_unused, pool);
	pool->kept = pool->texts.count;
}

static size_t edit_distance(const char *a, size_t a_len, const char *b, size_t b_len)
{
	size_t row[SUGGESTION_MAX + 1];

	for (size_t j = 0; j <= b_len; j++)
		row[j] = j;

	for (size_t i = 0; i < a_len; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 0; j < b_len; j++) {
			bool same = tolower((unsigned char)a[i]) == tolower((unsigned char)b[j]);
			size_t best = MIN(MIN(row[j], row[j + 1]) + 1, diagonal + !same);

			diagonal = row[j + 1];
			row[j + 1] = best;
		}
	}
	return row[b_len];
}

void suggestion_offer(struct suggestion *suggestion, const char *candidate)
{
	size_t word_len = strlen(suggestion->word), len = strlen(candidate), distance;

	if (word_len > SUGGESTION_MAX || len > SUGGESTION_MAX)
		return;

	distance = edit_distance(suggestion->word, word_len, candidate, len);
	if (distance > MAX(word_len, len) / 2)
		return;
	if (!suggestion->best || distance < suggestion->distance) {
		suggestion->best = candidate;
		suggestion->distance = distance;
	}
}
