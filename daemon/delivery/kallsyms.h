/* SPDX-License-Identifier: MIT */
/* Names for kernel code, for clients who may know the function but not its address. */
#pragma once

#include "base/error.h"
#include "base/text.h"

struct kernel_names;

/* A reference to the daemon's one table. The first begins to read it, which takes a while. */
struct kernel_names *kernel_names_get(void);
void kernel_names_unref(struct kernel_names *names);
/* STEP_WAIT until it has been read for the first time. */
int kernel_names_wait(const struct kernel_names *names, struct error *err);
/* The function that holds @address, or NULL. Borrowed until the drain is over. */
const struct text *kernel_names_find(struct kernel_names *names, uint64_t address);
/* What stands for a frame that has no name. */
const struct text *kernel_names_unknown(const struct kernel_names *names);
/* Whether /proc/kallsyms shows this process any address. */
bool kallsyms_are_readable(void);
