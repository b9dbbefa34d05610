/* SPDX-License-Identifier: MIT */
/* `dsctl top` on a terminal. */
#pragma once

#include "dsctl/report_run.h"

/*
 * Shows @study, which gathers every kind, until the user leaves. @kind is the first view, or
 * REPORT_KIND_COUNT for whichever suits the samples. -ENOTTY, with nothing done, if the terminal is
 * of an unknown type.
 */
int screen_run(struct report_run *run, enum report_kind kind, uint64_t interval_ns,
	       struct error *err);

/* A timeout for poll() that ends at @due, which is at most an hour away. */
static inline int ms_until(uint64_t due)
{
	const uint64_t now = now_ns();

	return (int)((due - MIN(due, now) + NS_PER_MS - 1) / NS_PER_MS);
}
