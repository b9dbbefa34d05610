/* SPDX-License-Identifier: MIT */
/* What one process's history says about its memory that is no file: allocations, stacks, heap. */
#pragma once

#include "symbols/jit.h"

struct region {
	struct span span;
	struct span origin; /* what the mmap() that made it added */
	uint32_t prot;
};

struct space {
	struct store *store;
	uint32_t pid;
	uint64_t serial; /* its process's */
	struct region *regions; /* the anonymous memory; sorted, disjoint */
	size_t n_regions, capacity;
	struct table areas; /* the objects of regions, by origin */
	struct table stacks; /* the same objects by the living thread that runs on them */
	struct table vacant; /* and by origin, those whose thread has exited */
	struct span fresh_stack; /* the origin of the stack that was last made */
	size_t n_fresh_stacks; /* those that await their thread */

	enum {
		LOAD_UNSEEN,
		LOAD_PROGRAM,
		LOAD_DONE
	} load;
	uint64_t program_end;
	struct span heap_span, stack_span;
	struct object *heap, *stack;

	struct jit *jit; /* once it has been needed */
};

/* A forked process starts with the regions of its @parent, which may be NULL. */
struct space *space_new(struct store *store, const struct process *process,
			const struct space *parent);
struct space *space_free(struct space *space);

bool path_is_anonymous(const char *path);

void space_observe_map(struct space *space, const struct map_record *map);
void space_observe_task(struct space *space, const struct task_record *task);
/* For a sample of any thread but the first. Returns whether it gave that thread a stack. */
bool space_observe_sample(struct space *space, const struct sample *sample);

const struct region *space_region(const struct space *space, uint64_t address);
/* The heap, stack or anonymous mapping that @address lies in; or NULL. */
const struct object *space_object(struct space *space, uint64_t address);
/* The first thread's stack, if @address lies just below it; or NULL. */
const struct object *space_growing_stack(struct space *space, uint64_t address);
