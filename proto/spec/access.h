/* SPDX-License-Identifier: MIT */
/* What a breakpoint stops at, as streams spell it. An event's name need not tell. */
#pragma once

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <stddef.h>

/* "r", "w", "rw" or "x"; NULL if @attr is no breakpoint. */
static inline const char *breakpoint_access(const struct perf_event_attr *attr)
{
	static const char *const names[] = {
		[HW_BREAKPOINT_R] = "r",
		[HW_BREAKPOINT_W] = "w",
		[HW_BREAKPOINT_RW] = "rw",
		[HW_BREAKPOINT_X] = "x",
	};

	if (attr->type != PERF_TYPE_BREAKPOINT || attr->bp_type > HW_BREAKPOINT_X)
		return NULL;
	return names[attr->bp_type];
}
