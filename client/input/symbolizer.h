/* SPDX-License-Identifier: MIT */
/* The stage that gives a live stream's mappings their build ids, and samples their names. */
#pragma once

#include "dsctl/verb.h"
#include "symbols/symbols.h"

/* Zeroed does nothing. */
struct symbolizer {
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
int symbolizer_init(struct symbolizer *symbolizer, const struct args *args, const char *file,
		    struct error *err);
void symbolizer_done(struct symbolizer *symbolizer);

bool symbolizer_identify_map(struct symbolizer *symbolizer, struct map_record *map);

/* Takes every record before anything else does. Returns whether it changed the record. */
static inline bool symbolizer_identify(struct symbolizer *symbolizer, struct record *record)
{
	return record->type == RECORD_MAP && symbolizer->symbols &&
	       symbolizer_identify_map(symbolizer, &record->map);
}

/* Takes every record after @tasks has; for a sample, with the @process that tasks_name() gave. */
static inline void symbolizer_take(struct symbolizer *symbolizer, const struct tasks *tasks,
				   const struct process *process, struct record *record)
{
	/* The header tells whether a live stream is of this machine. */
	if (!symbolizer->fields && (record->type != RECORD_HEADER || !symbolizer->symbols))
		return;
	symbols_observe(symbolizer->symbols, tasks, record);
	if (record->type == RECORD_SAMPLE)
		symbols_fill(symbolizer->symbols, process, &record->sample, symbolizer->fields);
}

/* Adds the VIEW of @args, whose --fields are @fields, to the one that a stream was made with. */
void header_add_view(struct json_object *header, const struct args *args, uint64_t fields);

/* Says on stderr which files gave no names, and why. @symbols may be NULL. */
void symbols_tell_problems(struct symbols *symbols);
