/* SPDX-License-Identifier: MIT */
/*
 * Holds a command, with ptrace, once it is loaded and before its own code runs. Only then are the
 * addresses of a position-independent program known, short of turning randomization off for it.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Zeroed holds nothing. */
struct tether {
	pid_t pid;
	bool stopped;
};

/* Call while @pid, a descendant, waits to exec. */
int tether_attach(struct tether *tether, pid_t pid, struct error *err);
/* Waits until the kernel has mapped the program. */
int tether_await_exec(struct tether *tether, struct error *err);
/* Lets it run on to the program's entry point: its libraries are then mapped and initialized. */
int tether_await_entry(struct tether *tether, struct error *err);
/* Lets it go its way. */
void tether_release(struct tether *tether);
/* Kills it, unless it was released. */
void tether_done(struct tether *tether);
