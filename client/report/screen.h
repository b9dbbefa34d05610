/* SPDX-License-Identifier: MIT */
/* `dsctl top` on a terminal. */
#pragma once

#include "report/study.h"

/*
 * Shows @study, which gathers every kind, until the user leaves. @kind is the first view, or
 * REPORT_KIND_COUNT for whichever suits the samples. -ENOTTY, with nothing done, if the terminal is
 * of an unknown type.
 */
int screen_run(struct study *study, enum report_kind kind, uint64_t interval_ns, struct error *err);
