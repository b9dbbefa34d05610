/* SPDX-License-Identifier: MIT */
/* Exports. A format takes every record, and writes its file once the input has ended. */
#pragma once

#include "ui/output.h"
#include "export/stacks.h"
#include "file/build_ids.h"
#include "stream/balance.h"
#include "stream/wall_clock.h"

/* What every format has to work with. It is up to date when the format gets a record. */
struct export
{
	/* The caller sets these, and keeps what they point to. */
	const struct export_format *format;
	const char *title; /* the input, in a word */
	enum weight weight;
	bool filtered; /* by --where */
	struct symbols *symbols;
	const struct tasks *tasks;
	struct output *output;

	void *state; /* the format's */
	struct stacks stacks; /* of a nameless format, only their identities */
	struct table build_ids; /* of struct build_id */
	struct json_object *header, *config, *end;
	struct wall_clock clock;
	struct balance losses; /* as the `lost` records have told them */
	uint64_t samples; /* and branches */
	uint64_t first_time, last_time; /* of the samples; both 0 if none has a time */
	struct buf out; /* the format appends here, and calls export_drain() */
};

struct export_format {
	const char *name;
	bool binary; /* not for a terminal */
	bool nameless; /* it needs no symbols */
	bool by_data; /* its stacks also tell data apart */
	int (*write)(struct export *export, struct error *err);

	/* For a format that needs more than the stacks; else 0 and NULL. */
	size_t size; /* of its state, which starts zeroed */
	int (*begin)(struct export *export, struct error *err);
	/* After a failure it gets no more records. */
	int (*take)(struct export *export, const struct process *process,
		    const struct record *record, struct error *err);
	void (*done)(void *state);
};

extern const struct export_format export_pprof, export_folded, export_perf, export_html;
/* Ends with NULL. */
extern const struct export_format *const export_formats[];

int export_begin(struct export *export, struct error *err);
/* After export_finish() of a format without state: forgets the samples, for another file. */
void export_begin_again(struct export *export);
/* Takes every record, after symbols_observe() unless the format is nameless. */
int export_take(struct export *export, const struct process *process, const struct record *record,
		struct error *err);
/* Writes the file, and finishes the output. */
int export_finish(struct export *export, struct error *err);
void export_done(struct export *export);

/* Appends a sum of periods to @array. */
void append_weight(struct json_object *array, double weight);
/* Writes export->out once it is large. The rest follows the format's write(). */
int export_drain(struct export *export, struct error *err);
