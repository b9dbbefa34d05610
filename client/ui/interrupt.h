/* SPDX-License-Identifier: MIT */
/*
 * SIGINT, SIGTERM and SIGHUP as a request to finish with the result so far. Another one, a second
 * or more after the first, ends the process at once.
 */
#pragma once

#include <signal.h>

#include "base/error.h"

extern struct interrupt {
	int fd; /* becomes readable at the request and stays so; -1 before interrupt_catch() */
	volatile sig_atomic_t requested;
	volatile sig_atomic_t from_terminal; /* so it went to the whole process group */
} interrupt;

int interrupt_catch(struct error *err);
