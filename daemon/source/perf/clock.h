/* SPDX-License-Identifier: MIT */
/* PEBS is batched only under perf's own clock, which drifts against CLOCK_MONOTONIC. */
#pragma once

#include <linux/perf_event.h>

#include "base/util.h"

/* Whether the kernel tells how its clock follows from the TSC. */
bool perf_clock_is_usable(void);
/* What perf's clock read when the TSC read @tsc, by a ring's header; false if it does not say. */
bool perf_clock_at(const struct perf_event_mmap_page *page, uint64_t tsc, uint64_t *ret);
/* Sets what to add to perf's clock just now, or leaves *@offset if it cannot be measured well. */
void perf_clock_offset(const struct perf_event_mmap_page *page, uint64_t *offset);
