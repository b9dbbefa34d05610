/* SPDX-License-Identifier: MIT */
/* `dsctl top` on a terminal. */
#pragma once

#include "dsctl/report_run.h"

/*
 * Shows @run, which gathers every kind, until the user leaves. Its own kind is the first view.
 * -ENOTTY, with nothing done, if the terminal is of an unknown type.
 */
int screen_run(struct report_run *run, struct error *err);
/* Restores the terminal, if a screen is shown, before a sudden exit. */
void screen_abandon(void);
