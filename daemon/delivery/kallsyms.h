/* SPDX-License-Identifier: MIT */
/* Names for kernel code, for clients who may know the function but not its address. */
#pragma once

#include "base/text.h"
#include "daemon.h"

struct kallsyms;

/* A reference to the daemon's table, which is read when the first is taken. */
int kallsyms_get(struct kallsyms **ret, struct daemon *daemon, struct error *err);
void kallsyms_unref(struct kallsyms *kallsyms);
DEFINE_CLEANUP(struct kallsyms, kallsyms_unref)
/* The function that holds @address, or NULL. Borrowed from the table. */
const struct text *kallsyms_find(struct kallsyms *kallsyms, uint64_t address);
/* What stands for a frame that has no name. */
const struct text *kallsyms_unknown(const struct kallsyms *kallsyms);
/* Whether /proc/kallsyms shows this process any address. */
bool kallsyms_are_readable(void);
