/* SPDX-License-Identifier: MIT */
/* Memory that mremap() has moved or grown, in an input that has no record of that. */
#pragma once

#include "symbols/internal.h"

void remap_observe_map(struct space *space, const struct map_record *map);

/* Whether mremap() may have put memory at @address, which is in no known mapping. */
bool remap_may_fill(const struct space *space, const struct process *process, uint64_t address);
/* The object for a sample in such memory, or in a mapping that has been contradicted. */
const struct object *remap_object(struct symbols *symbols, const struct process *process,
				  const struct sample *sample);
/* Whether @sample shows that the file or the allocation at its address is gone; notes that. */
bool remap_contradicts(struct symbols *symbols, const struct process *process,
		       const struct sample *sample);
