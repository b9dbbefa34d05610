/* SPDX-License-Identifier: MIT */
/* Text that came from users or the kernel, and the ways to show it safely. */
#pragma once

#include "base/buf.h"
#include "base/table.h"

/* The JSON form may be read this far past its end, so that it is copied in whole blocks. */
#define TEXT_PADDING 32

/* An immutable string that is escaped once, however many samples carry it. */
struct text {
	uint32_t refs;
	uint32_t len;
	uint32_t json_len;
	char *json; /* with its quotes; valid UTF-8 */
	char str[]; /* the bytes as they came, NUL-terminated */
};

struct text *text_new(const char *s, size_t len);
struct text *text_ref(const struct text *text);
struct text *text_unref(struct text *text);
DEFINE_CLEANUP(struct text, text_unref)

/* Shares equal texts. Zeroed is empty. */
struct text_pool {
	struct table texts;
	size_t kept;
	size_t bytes; /* that the texts take */
};

void text_pool_done(struct text_pool *pool);
/* Borrowed until text_pool_sweep(), unless referenced. NULL when out of memory. */
const struct text *text_pool_get(struct text_pool *pool, const char *s, size_t len);
/* Frees the texts that only the pool holds. Cheap: it acts once the pool has doubled. */
void text_pool_sweep(struct text_pool *pool);

bool utf8_is_valid(const char *s, size_t len);

#define JSON_QUOTED_MAX(len) (6 * (len) + 2)
/* Writes @s as a JSON string, with U+FFFD for invalid UTF-8, and returns the end. */
char *json_quote(char *to, const char *s, size_t len);
/* Appends one line of JSON, with U+FFFD for invalid UTF-8 and every control character escaped. */
void buf_add_json_text(struct buf *buf, const char *s, size_t len);
/* Appends @s with U+FFFD for invalid UTF-8. */
void buf_add_utf8(struct buf *buf, const char *s, size_t len);
/* Appends @s for a terminal or a log: control characters and invalid bytes become \xNN. */
void buf_add_printable(struct buf *buf, const char *s);

/* Keeps the candidate that @word most likely misspells. Start with only .word set. */
struct suggestion {
	const char *word;
	const char *best; /* NULL if none is near */
	size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *candidate);
