/* SPDX-License-Identifier: MIT */
#include "base/buf.h"

#include <stdarg.h>

#include "base/error.h"

void buf_done(struct buf *buf)
{
	free(buf->data);
	*buf = (struct buf){ 0 };
}

char *buf_grow(struct buf *buf, size_t room)
{
	size_t size = MAX(MAX(buf->size * 2, buf->len + room + 1), 256);
	char *data = room < SIZE_MAX / 4 ? realloc(buf->data, size) : NULL;

	if (!data) {
		buf->failed = true;
		return NULL;
	}
	buf->data = data;
	buf->size = size;
	return data + buf->len;
}

void buf_add(struct buf *buf, const void *data, size_t len)
{
	char *to = buf_reserve(buf, len);

	if (to && len) {
		memcpy(to, data, len);
		buf->len += len;
	}
}

void buf_puts(struct buf *buf, const char *s)
{
	buf_add(buf, s, strlen(s));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
	va_list args;
	char *to;
	int len;

	va_start(args, format);
	len = vsnprintf(NULL, 0, format, args);
	va_end(args);

	to = len < 0 ? NULL : buf_reserve(buf, (size_t)len);
	if (!to) {
		buf->failed = true;
		return;
	}

	va_start(args, format);
	vsnprintf(to, (size_t)len + 1, format, args);
	va_end(args);
	buf->len += (size_t)len;
}

void buf_consume(struct buf *buf, size_t len)
{
	buf->len -= len;
	if (len && buf->len)
		memmove(buf->data, buf->data + len, buf->len);
}

const char *buf_string(struct buf *buf)
{
	if (!buf->data)
		return "";
	buf->data[buf->len] = '\0'; /* buf_reserve() always leaves one byte */
	return buf->data;
}

void string_replace(char **slot, const char *s)
{
	char *copy = s ? strdup(s) : NULL;

	free(*slot);
	*slot = copy;
}

char *strdup_vprintf(const char *format, va_list args)
{
	char *s;

	return vasprintf(&s, format, args) < 0 ? NULL : s;
}

char *strdup_printf(const char *format, ...)
{
	va_list args;
	char *s;

	va_start(args, format);
	s = strdup_vprintf(format, args);
	va_end(args);
	return s;
}

int array_grow_bytes(void *array, size_t n, size_t element)
{
	void *data;

	/* The capacity is implied: the next power of two. */
	if (n & (n - 1))
		return 0;

	memcpy(&data, array, sizeof(data));
	data = reallocarray(data, n ? 2 * n : 1, element);
	if (!data)
		return -ENOMEM;
	memcpy(array, &data, sizeof(data));
	return 0;
}

size_t spans_rank(const void *array, size_t n, size_t size, uint64_t start)
{
	size_t low = 0, high = n;

	while (low < high) {
		const size_t middle = low + (high - low) / 2;
		const uint64_t *element = (const void *)((const char *)array + middle * size);

		if (*element <= start)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}
