/* SPDX-License-Identifier: MIT */
#include "symbols/store.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <stdarg.h>

#define BLOCK_BYTES (64 * KIB)
#define NAME_BYTES_MAX (8 * KIB)
#define NESTING_MAX 8 /* how many spans may lie between an address and the start of its own */

struct block {
	struct block *next;
	size_t used, size;
	char data[];
};

/* Back references let a short symbol stand for a name of any length, hence the way out. */
struct demangling {
	jmp_buf too_long;
	size_t len;
	char name[NAME_BYTES_MAX];
};

void store_done(struct store *store)
{
	while (store->blocks) {
		struct block *block = store->blocks;

		store->blocks = block->next;
		free(block);
	}
	text_pool_done(&store->texts);
	table_done(&store->lines);
	table_done(&store->functions);
	table_done(&store->symfs_files);
	origins_done(&store->origins);
	globfree(&store->container_roots);
	table_done(&store->reported);
	free(store->problems);
	free(store->symfs);
	held_files_free(store->held);
}

void *store_alloc(struct store *store, size_t size)
{
	struct block *block = store->blocks;

	size = (size + 7) & ~(size_t)7;
	if (!block || block->size - block->used < size) {
		block = calloc(1, sizeof(*block) + MAX(size, BLOCK_BYTES));
		block->size = MAX(size, BLOCK_BYTES);
		block->next = store->blocks;
		store->blocks = block;
	}
	block->used += size;
	return block->data + block->used - size;
}

void *store_put(struct store *store, struct table *table, uint64_t key, size_t size)
{
	void *value = store_alloc(store, size);

	table_put(table, key, value);
	return value;
}

const struct text *store_text(struct store *store, const char *s)
{
	return text_pool_get(&store->texts, s, strnlen(s, NAME_BYTES_MAX));
}

const struct text *store_printf(struct store *store, const char *format, ...)
{
	char s[NAME_BYTES_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(s, sizeof(s), format, args);
	va_end(args);
	return store_text(store, s);
}

static void demangling_add(const char *s, size_t len, void *context)
{
	struct demangling *demangling = context;

	if (len > sizeof(demangling->name) - demangling->len)
		longjmp(demangling->too_long, 1);
	memcpy(demangling->name + demangling->len, s, len);
	demangling->len += len;
}

static bool demangle(const char *symbol, struct demangling *demangling)
{
	if (setjmp(demangling->too_long))
		return false;

	/* Rust's older scheme is also valid C++, so Rust goes first. */
	demangling->len = 0;
	if (rust_demangle_callback(symbol, DMGL_NO_OPTS, demangling_add, demangling))
		return true;
	demangling->len = 0;
	return cplus_demangle_v3_callback(symbol, DMGL_NO_OPTS, demangling_add, demangling);
}

const struct text *store_demangled(struct store *store, const char *symbol)
{
	struct demangling demangling;

	if ((startswith(symbol, "_Z") || startswith(symbol, "_R")) &&
	    strnlen(symbol, NAME_BYTES_MAX) < NAME_BYTES_MAX && demangle(symbol, &demangling))
		return text_pool_get(&store->texts, demangling.name, demangling.len);
	return store_text(store, symbol);
}

const struct source_line *store_line(struct store *store, const struct text *file, uint32_t number)
{
	const struct text *text = store_printf(store, "%s:%u", file->str, number);
	struct source_line *line = table_get(&store->lines, (uintptr_t)text);

	if (line)
		return line;
	line = store_put(store, &store->lines, (uintptr_t)text, sizeof(*line));
	*line = (struct source_line){ text, file, number };
	return line;
}

const struct function *store_function(struct store *store, const struct text *dso,
				      const struct text *name)
{
	uint64_t key = hash_pair((uintptr_t)dso, (uintptr_t)name);
	struct function *function = table_get(&store->functions, key);

	if (function || !name)
		return function;
	function = store_put(store, &store->functions, key, sizeof(*function));
	*function = (struct function){ .name = name, .label = name, .dso = dso };
	return function;
}

const struct function *store_symbol(struct store *store, const char *dso, const char *symbol,
				    struct span span)
{
	const struct text *name = store_demangled(store, symbol);
	struct function *function = store_alloc(store, sizeof(*function));

	*function = (struct function){ name, name, store_text(store, dso), span.start,
				       span.end - span.start };
	return function;
}

void store_inlined(struct store *store, struct code *code, const struct inlined_frame *frames,
		   size_t n)
{
	for (size_t i = 0; i < n; i++)
		if (!frames[i].function)
			return;
	if (n)
		code->inlined = memcpy(store_alloc(store, n * sizeof(*frames)), frames,
				       n * sizeof(*frames));
	code->n_inlined = n;
}

void store_problem(struct store *store, const char *path, const char *kind, const char *format, ...)
{
	const struct text *name = store_text(store, path);
	uint64_t key = (uintptr_t)name ^ hash_bytes(kind, strlen(kind));
	char clause[1024];
	va_list args;

	if (table_get(&store->reported, key))
		return;

	va_start(args, format);
	vsnprintf(clause, sizeof(clause), format, args);
	va_end(args);

	table_put(&store->reported, key, store);
	array_grow(&store->problems, store->n_problems);
	store->problems[store->n_problems++] =
		(struct symbols_problem){ name, kind, store_text(store, clause)->str };
}

static int span_compare(const void *left, const void *right)
{
	const struct span *a = left, *b = right;

	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	return (a->end < b->end) - (a->end > b->end);
}

void spans_sort(void *array, size_t n, size_t size)
{
	if (n)
		qsort(array, n, size, span_compare);
}

static struct span *span_at(const void *array, size_t size, size_t i)
{
	return (void *)((char *)array + i * size);
}

void *spans_find(const void *array, size_t n, size_t size, uint64_t address)
{
	size_t rank = spans_rank(array, n, size, address);

	for (size_t back = 1; back <= MIN(rank, NESTING_MAX); back++)
		if (address < span_at(array, size, rank - back)->end)
			return span_at(array, size, rank - back);
	return NULL;
}

const struct source_line *store_line_of(struct store *store, const struct text *text)
{
	const char *colon = text ? strrchr(text->str, ':') : NULL;

	if (!colon)
		return NULL;
	return store_line(store,
			  text_pool_get(&store->texts, text->str, (size_t)(colon - text->str)),
			  (uint32_t)strtoul(colon + 1, NULL, 10));
}
