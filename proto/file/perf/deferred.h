/* SPDX-License-Identifier: MIT */
/*
 * Deferred user stacks (Linux 6.19). A sample in the kernel has a cookie in place of its user
 * frames, which come in a later record. The scan runs ahead of the sending and keeps those records.
 */
#pragma once

#include "file/perf/order.h"

#define PERF_RECORD_DEFERRED_STACK 22

bool events_defer_stacks(const struct events *events);
/* Keeps a copy of @record in @stacks until deferred_drop(), as part of @order's memory. */
int deferred_keep(struct table *stacks, struct order *order, const char *record);
void deferred_drop(struct table *stacks, struct order *order,
		   const struct perf_event_header *header);
/* Appends the user frames to the stack of the sample that was just decoded, if they are known. */
int deferred_complete(const struct table *stacks, struct perf_scratch *scratch,
		      struct sample *sample);
