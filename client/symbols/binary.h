/* SPDX-License-Identifier: MIT */
/* One program or library, known to be the right one. Addresses here are the file's own. */
#pragma once

#include "symbols/debuginfo.h"
#include "symbols/go.h"
#include "symbols/layout.h"
#include "symbols/locate.h"
#include "symbols/symtab.h"
#include "symbols/types/contents.h"

#define SEGMENTS_MAX 16

struct segment {
	struct span span; /* in memory */
	uint64_t offset, file_size;
	bool executable;
};

struct global {
	struct object object;
	const struct layout *layout; /* NULL without DWARF */
};

static inline const struct layout *object_layout(const struct object *object)
{
	return object->kind == OBJECT_GLOBAL ? container_of(object, struct global, object)->layout
					     : NULL;
}

struct binary {
	struct store *store;
	const struct text *path;
	struct elf_file file, debug, shared_debug;
	struct segment segments[SEGMENTS_MAX];
	size_t n_segments;
	struct symtab symtab;
	Dwarf *dwarf, *shared_dwarf;
	struct debuginfo *info; /* NULL without DWARF */
	const struct go_table *go; /* of a Go program */
	struct frame_list debug_frames; /* of .debug_frame */
	struct table rules; /* struct frame_rule by address */
	struct table codes; /* by address */
	struct layouts layouts;
	struct contents contents; /* only with DWARF, and if types are wanted */
	struct table typed_functions, typed_instructions; /* see types/types.c */
	struct global bss;
};

/* Takes @file, reads all that lookups will need, and keeps no descriptor. */
struct binary *binary_new(struct store *store, const struct wanted *wanted, struct elf_file *file);
struct binary *binary_free(struct binary *binary);

/* What a process adds to the file's addresses, going by its executable @mapping. */
bool binary_bias(const struct binary *binary, const struct mapping *mapping, uint64_t *ret);
/* The same, going by a @mapping that begins in the segment after the code. */
bool binary_bias_after_code(const struct binary *binary, const struct mapping *mapping,
			    uint64_t *ret);
/* The same, if @copy holds the whole code segment and the file's own mapping @data agrees. */
bool binary_bias_of_copy(const struct binary *binary, const struct mapping *copy,
			 const struct mapping *data, uint64_t *ret);
const struct segment *binary_segment(const struct binary *binary, uint64_t address);

/* The instruction at a file offset, or NULL. It gets @placeholder where no function holds it. */
const struct code *binary_code(struct binary *binary, uint64_t offset,
			       const struct function *placeholder);
const struct global *binary_global(struct binary *binary, struct symbol *symbol);
/* The object for what no global claims of the part of @segment that is not in the file. */
const struct object *binary_bss(struct binary *binary, const struct segment *segment);
