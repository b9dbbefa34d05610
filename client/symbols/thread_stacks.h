/* SPDX-License-Identifier: MIT */
/* Which anonymous memory is which thread's stack. The first thread's is named by the kernel. */
#pragma once

#include "symbols/internal.h"

/* Call this one after space_observe_map(). */
void thread_stacks_observe_map(struct space *space, const struct map_record *map);
void thread_stacks_observe_task(struct space *space, const struct task_record *task);
void thread_stacks_observe_sample(struct symbols *symbols, const struct sample *sample);
/* For a sample whose address is in the anonymous @extent. Returns whether an object has changed. */
bool thread_stacks_observe_access(struct symbols *symbols, const struct process *process,
				  const struct sample *sample, const struct extent *extent);

bool region_may_be_stack(const struct space *space, const struct region *region);
