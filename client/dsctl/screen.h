/* SPDX-License-Identifier: MIT */
/* `dsctl top` on a terminal. */
#pragma once

#include "dsctl/report_run.h"

/*
 * Shows @run, which gathers every kind, until the user leaves. @kind is the first view, or
 * REPORT_KIND_COUNT for whichever suits the samples. -ENOTTY, with nothing done, if the terminal is
 * of an unknown type.
 */
int screen_run(struct report_run *run, enum report_kind kind, uint64_t interval_ns,
	       struct error *err);
/* Restores the terminal, if a screen is shown, before a sudden exit. */
void screen_abandon(void);
