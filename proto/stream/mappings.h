/* SPDX-License-Identifier: MIT */
/* The mappings of one process, as a span_tree of struct mapping. */
#pragma once

#include "base/span_tree.h"
#include "record/record.h"

/* What one map record mapped. The pieces of a mapping, and forked copies, share it. */
struct mapped {
	uint32_t refs;
	uint32_t prot;
	bool has_offsets; /* an offset into it means something */
	uint32_t bytes; /* that it adds to @usage */
	struct span_usage *usage;
	struct text *path;
	struct file_id id;
};

struct mapping {
	uint64_t start, end, offset;
	struct mapped *what;
	const struct text *path; /* what->path, a cache miss nearer */
};

/* About what a mapping takes that no other process shares. */
#define MAPPING_BYTES (sizeof(struct mapping) + sizeof(struct mapped))

extern const struct span_type mapping_type;

/* After -ENOMEM there is a hole in place of @map. */
int mappings_apply(struct span_tree *mappings, struct text_pool *paths,
		   const struct map_record *map);
/* The record borrows the path of @mapping. */
struct map_record mapping_to_record(uint32_t pid, const struct mapping *mapping);

/*
 * One step in turning a copy of @base into @mappings, upwards from *@address, which it advances.
 * Returns false at the end. @ret gets the map record that it takes; with a NULL path, none.
 */
bool mappings_diff_step(const struct span_tree *base, const struct span_tree *mappings,
			uint64_t *address, struct map_record *ret);

/* How far a process has come from its exec to its first brk(). */
struct program_load {
	enum {
		LOAD_NONE, /* the exec was not seen, or the heap is known */
		LOAD_PROGRAM,
		LOAD_AWAITS_HEAP,
	} stage;
	uint64_t end; /* of the program and its .bss */
};

/*
 * Since Linux 6.6 the first brk() is reported as anonymous memory, and only later ones as the heap.
 * It is the first such mapping a little above the program. Takes each map record of a process, and
 * returns where the heap begins if @map is that one, or else 0.
 */
uint64_t program_load_follow(struct program_load *load, const struct map_record *map);
