/* SPDX-License-Identifier: MIT */
/* What one process's history says about its memory that is no file: allocations, stacks, heap. */
#pragma once

#include "symbols/jit.h"

struct region {
	struct span span;
	struct span origin; /* the allocation that it is part of: what one mmap() added */
	uint64_t serial; /* of the process that made it, which may be an ancestor */
	uint8_t prot;
	bool contradicted; /* it is known to be gone, but not what is there now; see remap.c */
	bool many_stacks; /* several threads run on it */
};

struct space {
	struct store *store;
	uint32_t pid;
	uint64_t serial; /* its process's */
	struct span_tree regions; /* the anonymous memory */
	struct span_tree runs; /* see space.c */
	struct table areas; /* the objects of allocations, by origin */

	/* See thread_stacks.c. */
	struct table threads;
	struct span fresh_stack; /* the origin of the stack that was made last */
	size_t n_fresh_stacks; /* those that await their thread */

	/* What a forked process takes over. */
	struct {
		struct program_load load;
		struct span heap, stack;
		/* See remap.c. */
		bool sees_remaps, maps_data, maps_writable_data;
		uint64_t program; /* a hash of its path */
	} known;
	struct object *heap, *stack, *remapped;

	struct jit *jit; /* once it has been needed */
};

/* A forked process starts with the regions of its @parent, which may be NULL. */
struct space *space_new(struct store *store, const struct process *process,
			const struct space *parent);
struct space *space_free(struct space *space);

bool path_is_anonymous(const char *path);

void space_observe_map(struct space *space, const struct map_record *map);

/* Regions are valid until the next change. */
const struct region *space_region(const struct space *space, uint64_t address);
/* The region at @address, which must exist, to change anything but its span and protection. */
struct region *space_edit(struct space *space, uint64_t address);
/* Makes @span an allocation of its own, whatever was there. */
struct region *space_carve(struct space *space, struct span span, uint8_t prot);
/* The object of the allocation @origin, which is made at need. */
struct object *space_area(struct space *space, struct span origin);
/* Gives the next sample in the allocation @origin a new object. */
void space_retire(struct space *space, struct span origin);
/* A new object of this process. */
struct object *space_new_object(struct space *space, enum object_kind kind, const char *name,
				struct span span);

/* The heap, stack or anonymous mapping that @address lies in; or NULL. */
const struct object *space_object(struct space *space, uint64_t address);
/* The first thread's stack, if @address lies just below it; or NULL. */
const struct object *space_growing_stack(struct space *space, uint64_t address);
