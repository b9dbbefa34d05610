/* SPDX-License-Identifier: MIT */
/* A growing byte buffer. Zeroed is empty. A failed allocation is sticky, so check once. */
#pragma once

#include <stdarg.h>

#include "base/util.h"

struct buf {
	char *data;
	size_t len, size;
	bool failed;
};

void buf_done(struct buf *buf);
char *buf_grow(struct buf *buf, size_t room);

/* Room for @room more bytes, or NULL. Write there, then call buf_commit(). */
static inline char *buf_reserve(struct buf *buf, size_t room)
{
	return likely(buf->size - buf->len > room) ? buf->data + buf->len : buf_grow(buf, room);
}

static inline void buf_commit(struct buf *buf, const char *end)
{
	buf->len = (size_t)(end - buf->data);
}

void buf_add(struct buf *buf, const void *data, size_t len);
void buf_puts(struct buf *buf, const char *s);
PRINTF(2, 3) void buf_printf(struct buf *buf, const char *format, ...);
/* Drops the first @len bytes. */
void buf_consume(struct buf *buf, size_t len);
/* The content as a C string, valid until the next change. Never NULL. */
const char *buf_string(struct buf *buf);

/* Frees *@slot, and puts a copy of @s there, which may be NULL. */
void string_replace(char **slot, const char *s);
/* Like strdup() of what printf() would print. */
PRINTF(1, 2) char *strdup_printf(const char *format, ...);
PRINTF(1, 0) char *strdup_vprintf(const char *format, va_list args);

/* Makes room for one more element in a malloc'ed array that holds @n, and is grown only here. */
#define array_grow(array, n) array_grow_bytes(array, n, sizeof(**(array)))
int array_grow_bytes(void *array, size_t n, size_t element);

/* How many elements start at or before @start. They are sorted by their first uint64_t. */
size_t spans_rank(const void *array, size_t n, size_t size, uint64_t start);
