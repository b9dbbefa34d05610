/* SPDX-License-Identifier: MIT */
/*
 * Holds a command, with ptrace, once it is loaded and before its own code runs. Only then are the
 * addresses of a position-independent program known, short of turning randomization off for it.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Zeroed holds nothing. */
struct exec_stop {
	pid_t pid;
	bool stopped;
};

/* Call while @pid, a descendant, waits to exec. */
int exec_stop_attach(struct exec_stop *stop, pid_t pid, struct error *err);
/* Waits until the kernel has mapped the program. */
int exec_stop_await_exec(struct exec_stop *stop, struct error *err);
/* Lets it run on to the program's entry point: its libraries are then mapped and initialized. */
int exec_stop_await_entry(struct exec_stop *stop, struct error *err);
/* Detaches, and lets it run. */
void exec_stop_release(struct exec_stop *stop);
/* Kills it, unless it was released. */
void exec_stop_done(struct exec_stop *stop);
