/* SPDX-License-Identifier: MIT */
/* What lives as long as a struct symbols: memory, texts, lines, problems, and the options. */
#pragma once

#include <glob.h>

#include "decode/origins.h"
#include "symbols/held.h"
#include "symbols/symbols.h"

#define PAGE_BYTES (4 * KIB)

struct store {
	char *symfs; /* "" for none */
	bool live;
	bool same_release; /* the input's kernel has the release of the running one */
	bool wants_types; /* so a file's code and the locations of its variables are read */
	bool only_unwinds; /* so DWARF is read only for the sake of .debug_frame */
	struct held_files *held; /* or NULL */
	uint64_t recorded_at; /* when the recording was last written, by the wall clock; or 0 */

	struct block *blocks;
	struct text_pool texts;
	struct table lines; /* by text */
	struct table functions; /* those without a range, by dso and name */
	struct table symfs_files; /* see symfs.c */
	bool symfs_indexed;
	struct origins origins;
	glob_t container_roots; /* see containers.c */
	bool has_container_roots;
	struct object thread_stacks;
	struct symbols_problem *problems;
	size_t n_problems;
	struct table reported;
};

void store_done(struct store *store);

/* Memory is zeroed, and lasts as long as the store. Equal texts and lines are shared. */
void *store_alloc(struct store *store, size_t size);
/* The same, as the new value of @key in @table. */
void *store_put(struct store *store, struct table *table, uint64_t key, size_t size);
const struct text *store_text(struct store *store, const char *s);
PRINTF(2, 3) const struct text *store_printf(struct store *store, const char *format, ...);
/* A C++ or Rust symbol as people write it, without parameters; any other as it is. */
const struct text *store_demangled(struct store *store, const char *symbol);
const struct source_line *store_line(struct store *store, const struct text *file, uint32_t number);
/* The same from "file:42". NULL also for NULL. */
const struct source_line *store_line_of(struct store *store, const struct text *text);
/* A function of which only the name is known, such as an inlined one. @name may be NULL. */
const struct function *store_function(struct store *store, const struct text *dso,
				      const struct text *name);
/* Gives @code a copy of @frames, unless one of them lacks its function. */
void store_inlined(struct store *store, struct code *code, const struct inlined_frame *frames,
		   size_t n);

/* Notes a problem, once per path and kind. */
PRINTF(4, 5)
void store_problem(struct store *store, const char *path, const char *kind, const char *format,
		   ...);

/* The head of every element of an array that is searched by address. */
struct span {
	uint64_t start, end;
};

/* A function that has a symbol, which covers @span. */
const struct function *store_symbol(struct store *store, const char *dso, const char *symbol,
				    struct span span);

static inline bool span_holds(const struct span *span, uint64_t address)
{
	return address >= span->start && address < span->end;
}

static inline bool span_equal(struct span a, struct span b)
{
	return a.start == b.start && a.end == b.end;
}

/* Sorts by start, and the longer first. */
void spans_sort(void *array, size_t n, size_t size);
/* The innermost element that holds @address, or NULL. */
void *spans_find(const void *array, size_t n, size_t size, uint64_t address);
