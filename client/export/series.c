// SPDX-License-Identifier: MIT
#include "export/series.h"

#include <ctype.h>
#include <inttypes.h>
#include <sys/stat.h>

#define LATE_NS NS_PER_S /* how long a live sample may be under way */

int series_check_folder(const struct series *series, struct error *err)
{
	CLEANUP(freep) char *inside = strdup_printf("%s/.", series->folder);

	if ((mkdir(series->folder, 0700) < 0 && errno != EEXIST) || access(inside, W_OK | X_OK) < 0)
		return error_set(err, -errno, REASON_FAILED,
				 "cannot write into the folder %s: %m; name another with -o",
				 series->folder);
	return 0;
}

/* With the time, a later run replaces no file of this one. The number sees to clock steps. */
static char *series_path(const struct series *series)
{
	const struct export *export = series->export;
	const uint64_t at = wall_clock_at(&export->clock, series->start);
	char title[64], date[48] = "";
	struct tm tm;

	snprintf(title, sizeof(title), "%s", export->title);
	for (char *c = title; *c; c++)
		*c = (char)(isalnum((unsigned char)*c) ? *c : '_');
	if (export->clock.known && gmtime_r(&(time_t){ (time_t)(at / NS_PER_S) }, &tm)) {
		const size_t len = strftime(date, sizeof(date), "-%Y%m%dT%H%M%S", &tm);

		snprintf(date + len, sizeof(date) - len, ".%03" PRIu64 "Z",
			 at % NS_PER_S / NS_PER_MS);
	}
	return strdup_printf("%s/%s%s-%06" PRIu64 ".pb.gz", series->folder, title, date,
			     series->files);
}

int series_write(struct series *series, struct error *err)
{
	struct export *export = series->export;
	CLEANUP(freep) char *path = NULL;
	int r;

	series->files++;
	series->samples += export->samples;
	series->open = false;
	series->due = 0;
	export->first_time = series->start;
	export->last_time = series->end;

	path = series_path(series);
	r = output_new(&export->output, path, err) ?: export_finish(export, err);
	export->output = output_free(export->output);
	export_begin_again(export);
	return r;
}

/* Sees that the file for @time is open. */
static int series_reach(struct series *series, uint64_t time, struct error *err)
{
	uint64_t into;
	int r;

	if (series->open && time < series->end)
		return 0;
	r = series->open ? series_write(series, err) : 0;
	time = MAX(time, series->end);
	into = wall_clock_at(&series->export->clock, time) % series->every;
	series->start = series->files ? MAX(time - MIN(time, into), series->end) : time;
	series->end = time + (series->every - into);
	series->due = now_ns() + (series->every - into) + LATE_NS;
	series->open = true;
	return r;
}

/* The last file ends with its last sample. */
static int series_end(struct series *series, struct error *err)
{
	const struct export *export = series->export;

	if (!series->open && !balance_lost(&export->losses) && !export->losses.inexact)
		return 0;
	if (!series->open)
		series->start = series->end;
	series->end = MAX(export->last_time, series->start);
	return series_write(series, err);
}

int series_take(struct series *series, const struct process *process, const struct record *record,
		struct error *err)
{
	int r = 0;

	if (record_is_sample(record) && !(record->sample.has & HAS(TIME)))
		return error_set(err, -EINVAL, REASON_FAILED,
				 "the samples have no `time`, so --every cannot apply");
	if (record_is_sample(record))
		r = series_reach(series, record->sample.time, err);
	else if (record->type == RECORD_LOST && record->lost.time)
		r = series_reach(series, record->lost.time, err);
	else if (record->type == RECORD_END)
		return series_end(series, err);
	return r ?: export_take(series->export, process, record, err);
}
