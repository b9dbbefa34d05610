/* SPDX-License-Identifier: MIT */
/* The tracepoints that show munmap() and mremap(), for which perf has no side-band records. */
#pragma once

#include "pmu/plan.h"

#define TRACEFS "/sys/kernel/tracing"
/* Only root may read tracefs, so dsd.service copies what dsd needs here at its start. */
#define TRACEFS_COPIES "/run/dsd"

/* Their samples have these event names, and the call's arguments and result in `regs`. */
#define EVENT_ENTER_MUNMAP "sys_enter_munmap"
#define EVENT_ENTER_MREMAP "sys_enter_mremap"
#define EVENT_EXIT_MREMAP "sys_exit_mremap"
#define EVENT_EXIT_MMAP "sys_exit_mmap"
#define REMAP_EVENTS 4

/* Reads their ids, or says in @err why they cannot be had. */
int remap_events_find(uint64_t ids[static REMAP_EVENTS], struct error *err);
/* Adds them to the @plan of a tracker, which has room, if they can be had. */
void remap_events_plan(struct plan *plan);
/*
 * Call this before closing one of them. Closing a tracepoint's last event blocks for a grace period
 * of RCU, and holds up every open meanwhile. So a thread keeps one of each for two more seconds.
 */
void remap_events_linger(const struct plan *plan);
