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
	struct table identified; /* the build ids that were read lately */
	uint64_t identified_until;
};

/*
 * Takes VIEW from @args: --symfs, and a symbolic field in --fields or --where, imply --symbols.
 * @file is the input's path, or NULL for a live stream.
 */
int namer_init(struct namer *namer, const struct args *args, const char *file, struct error *err);
void namer_done(struct namer *namer);

bool namer_identify_map(struct namer *namer, struct map_record *map);

/* Takes every record before anything else does. Returns whether it changed the record. */
static inline bool namer_identify(struct namer *namer, struct record *record)
{
	return record->type == RECORD_MAP && namer->symbols &&
	       namer_identify_map(namer, &record->map);
}

/* Takes every record after @tasks has; for a sample, with the @process that tasks_name() gave. */
static inline void namer_take(struct namer *namer, const struct tasks *tasks,
			      const struct process *process, struct record *record)
{
	/* The header tells whether a live stream is of this machine. */
	if (!namer->fields && (record->type != RECORD_HEADER || !namer->symbols))
		return;
	symbols_observe(namer->symbols, tasks, record);
	if (record->type == RECORD_SAMPLE)
		symbols_fill(namer->symbols, process, &record->sample, namer->fields);
}

/* Adds the VIEW of @args, whose --fields are @fields, to the one that a stream was made with. */
void header_add_view(struct json_object *header, const struct args *args, uint64_t fields);

/* Says on stderr which files gave no names, and why. @symbols may be NULL. */
void symbols_tell_problems(struct symbols *symbols);
