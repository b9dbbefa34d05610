/* SPDX-License-Identifier: MIT */
/*
 * --every: cuts an export into consecutive files in a folder. They begin at multiples of the
 * interval on the clock. Every sample is in exactly one; a late one goes into the file at hand.
 */
#pragma once

#include "export/export.h"

struct series {
	/* The caller sets these, and keeps what they point to. */
	struct export *export; /* without an output */
	const char *folder;
	uint64_t every;

	bool open; /* a file is being gathered, */
	uint64_t start, end; /* for these times; else they are the last file's */
	uint64_t due; /* on now_ns()'s clock: when a live input has sent all of that time; or 0 */
	uint64_t files, samples; /* that were written */
};

/* Makes the folder if need be, and fails now if it cannot be written to. */
int series_check_folder(const struct series *series, struct error *err);
/* As export_take(). The end record writes the last file. */
int series_take(struct series *series, const struct process *process, const struct record *record,
		struct error *err);
/* Writes the file that is being gathered. */
int series_write(struct series *series, struct error *err);
