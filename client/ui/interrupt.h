/* SPDX-License-Identifier: MIT */
/*
 * SIGINT, SIGTERM and SIGHUP as a request to end in good order. Another one, a second or more after
 * the first, ends the process at once.
 */
#pragma once

#include "base/util.h"

/* Returns a descriptor that becomes readable at the request and stays so; or -errno. */
int interrupt_catch(void);
bool interrupt_requested(void);
/* Whether it came from the terminal, and so went to the whole process group. */
bool interrupt_from_terminal(void);
