/* SPDX-License-Identifier: MIT */
/* Which offsets of a cache line belong to one lock, member or access, and so cannot be moved apart.
 */
#pragma once

#include "analysis/contention.h"

/* Sets `locks`, and the `start` of every offset. */
void locks_find(const struct cache_line *line, struct judgement *judgement);
