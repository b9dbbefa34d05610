/* SPDX-License-Identifier: MIT */
/*
 * SIGINT, SIGTERM and SIGHUP as a request to finish with the result so far. Another one, a second
 * or more after the first, ends the process at once.
 */
#pragma once

#include "base/error.h"

int interrupt_catch(struct error *err);
/* Becomes readable at the request and stays so; -1 before interrupt_catch(). */
int interrupt_fd(void);
bool interrupt_requested(void);
/* Whether it came from the terminal, and so went to the whole process group. */
bool interrupt_from_terminal(void);
