/* SPDX-License-Identifier: MIT */
/* The stage that gives a live stream's mappings their build ids, and samples their names. */
#pragma once

#include "dsctl/verb.h"
#include "symbols/symbols.h"

/* Zeroed does nothing. */
struct namer {
	struct symbols *symbols;
	uint64_t fields; /* the symbolic ones that are printed or filtered on */
	bool filters; /* --where reads one of them, so the daemon cannot apply it */
};

/*
 * Takes VIEW from @args: --symfs, and a symbolic field in --fields or --where, imply --symbols.
 * @file is the input's path, or NULL for a live stream.
 */
int namer_init(struct namer *namer, const struct args *args, const char *file, struct error *err);
void namer_done(struct namer *namer);

/* Takes every record after @tasks has; for a sample, with the @process that tasks_name() gave. */
static inline void namer_take(struct namer *namer, const struct tasks *tasks,
			      const struct process *process, struct record *record)
{
	if (!namer->fields)
		return;
	symbols_observe(namer->symbols, tasks, record);
	if (record->type == RECORD_SAMPLE)
		symbols_fill(namer->symbols, process, &record->sample, namer->fields);
}

/* Says on stderr which files gave no names, and why. @symbols may be NULL. */
void symbols_tell_problems(struct symbols *symbols);
