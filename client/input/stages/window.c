// SPDX-License-Identifier: MIT
/*
 * --since and --until. It cuts a file to the window, and has the daemon cut a history. For both, it
 * says how much of the window the input does not hold.
 */
#include <fcntl.h>
#include <sys/stat.h>

#include "input/stage.h"
#include "stream/window_losses.h"
#include "ui/diag.h"
#include "ui/interrupt.h"
#include "ui/units.h"

/* What has been read of a file. */
struct file_survey {
	struct sink sink;
	struct wall_clock clock;
	struct window span; /* of its samples; `until` is 0 if there are none */
};

struct window_stage {
	struct input_stage stage;
	struct file_survey survey;
	struct window window;
	uint64_t latest; /* the clock time of the last sample, for records that have no time */
	struct json_object *config; /* held back until a sample needs it */
	bool has_config;
	uint64_t gen; /* of the last config that went on */
	struct balance outside;
	struct window_losses losses;
};

static void survey_put(struct sink *sink, struct record *record)
{
	struct file_survey *survey = container_of(sink, struct file_survey, sink);
	uint64_t at;

	if (!record_is_sample(record)) {
		wall_clock_take(&survey->clock, record);
	} else if (record->sample.has & HAS(TIME)) {
		at = wall_clock_at(&survey->clock, record->sample.time);
		survey->span.since = survey->span.until ? MIN(survey->span.since, at) : at;
		survey->span.until = MAX(survey->span.until, at + 1);
	}
}

/* Reads the file once in advance. Its faults are reported by the second reading. */
static struct window span_of_file(const char *path)
{
	CLEANUP(reader_freep) struct reader *reader = NULL;
	struct file_survey survey = { .sink.put = survey_put };
	const int fd = open(streq(path, "-") ? "/dev/stdin" : path, O_RDONLY | O_CLOEXEC);
	struct error err;

	if (fd >= 0 && reader_new(&reader, fd, path, &err) >= 0) {
		survey_put(&survey.sink,
			   &(struct record){ RECORD_HEADER, .json = reader->facts.header });
		while (!interrupt.requested && reader_step(reader, &survey.sink, &err) > 0)
			;
	}
	wall_clock_done(&survey.clock);
	return survey.span;
}

static bool asks_for(const struct input_options *options, unsigned int kind)
{
	return options->since.kind == kind || options->until.kind == kind;
}

static int window_choose(struct window_stage *stage, struct window span, struct error *err)
{
	const struct input_options *options = &stage->stage.pipeline->options;

	stage->window = moments_to_window(options->since, options->until, span);
	if (stage->window.since < stage->window.until)
		return 0;
	return error_usage(err, "the window is empty; --until must be later than --since");
}

static int window_open(struct input_stage *base, struct error *err)
{
	struct window_stage *stage = container_of(base, struct window_stage, stage);
	struct input_options *options = &base->pipeline->options;
	const uint64_t now = clock_ns(CLOCK_REALTIME);
	int r;

	if (!options->since.kind && !options->until.kind)
		return 0;
	if (options->file)
		return 1;
	if (asks_for(options, MOMENT_AFTER_START))
		return error_usage(err, "+T counts from the start of a file; for a history give a "
					"clock time, or count back as in -5m");
	/* A history holds a day at most. */
	r = window_choose(stage,
			  (struct window){ options->since.kind == MOMENT_TIME_OF_DAY
						   ? now - MIN(now, 86400 * NS_PER_S)
						   : now,
					   now },
			  err);
	options->window = stage->window;
	base->skips_samples = true;
	return r ?: 1;
}

static int window_begin_file(struct window_stage *stage, struct json_object *header,
			     struct error *err)
{
	const struct pipeline *pipeline = stage->stage.pipeline;
	const struct input_options *options = &pipeline->options;
	const bool by_day = asks_for(options, MOMENT_TIME_OF_DAY);
	struct stat file;

	if (!stage->survey.clock.known && (by_day || asks_for(options, MOMENT_DATE)))
		return error_set(
			err, -EINVAL, REASON_FAILED,
			"%s does not say at what clock time it was recorded%s; count from its "
			"start or its end, as in --since +10s or --since -5m",
			streq(options->file, "-") ? "stdin" : options->file,
			streq(json_get_string(header, "clock") ?: "", "perf")
				? ", as that of `perf record -k monotonic` would"
				: "");
	if (!by_day && !asks_for(options, MOMENT_BEFORE_END) &&
	    !asks_for(options, MOMENT_AFTER_START))
		return window_choose(stage, WINDOW_ALL, err);

	if (!stat(streq(options->file, "-") ? "/dev/stdin" : options->file, &file) &&
	    S_ISREG(file.st_mode)) {
		const struct window span = span_of_file(options->file);

		stage->window = WINDOW_ALL;
		return span.until ? window_choose(stage, span, err) : 0;
	}
	/* The window is chosen at the first sample. */
	return asks_for(options, MOMENT_BEFORE_END)
		       ? error_usage(err, "-T counts back from the end, which a pipe does not tell "
					  "in time; save it to a file, or give a clock time or +T")
		       : 0;
}

static int window_begin(struct window_stage *stage, struct json_object *header, struct error *err)
{
	int r;

	if (!stage->stage.pipeline->reader) {
		stage->survey.span =
			window_from_json(json_get(header, "history", json_type_object), "holds");
		return 0;
	}
	r = window_begin_file(stage, header, err);
	if (r >= 0 && stage->window.until && stage->survey.clock.known)
		window_to_json(stage->window, header, "window");
	return r;
}

static int window_tell_missing(struct window_stage *stage, struct json_object *end,
			       struct error *err)
{
	const struct window span = stage->survey.span, window = stage->window;
	const struct window asked = {
		window.since ?: MIN(span.since, window.until - 1),
		window.until != UINT64_MAX ? window.until : MAX(span.until, window.since + 1),
	};
	const uint64_t held = window_overlap(asked, span);
	const uint64_t missing = asked.until - asked.since - held;
	const bool dated = stage->survey.clock.known;
	CLEANUP(buf_done) struct buf text = { 0 };

	if (!missing || !span.until)
		return 0;
	if (held)
		buf_printf(&text, "%s of the window is missing: ", round_duration(missing).s);
	else
		buf_puts(&text, "all of the window is missing: ");
	if (dated && !held && window.until == UINT64_MAX)
		buf_printf(&text, "it begins %s, and ",
			   date_format_span((struct window){ asked.since, asked.since }).s);
	else if (dated && !held && !window.since)
		buf_printf(&text, "it ends %s, and ",
			   date_format_span((struct window){ asked.until, asked.until }).s);
	else if (dated)
		buf_printf(&text, "it is %s, and ", date_format_span(asked).s);
	buf_printf(&text, "the %s %s%s",
		   stage->stage.pipeline->reader ? "file has samples"
						 : "history holds what happened",
		   dated ? "" : "for ",
		   dated ? date_format_span(span).s : round_duration(span.until - span.since).s);

	json_set_uint(end, "missing_ns", missing);
	return stage_pass_notice(&stage->stage,
				 record_state_new("notice", true, 0, buf_string(&text)), err);
}

static int window_tell_loss(struct window_stage *stage, struct json_object *end, struct error *err)
{
	struct record lost;

	if (!window_losses_end(&stage->losses, stage->gen, &lost))
		return 0;
	json_set_bool(end, "exact", false);
	return stage_pass(&stage->stage, NULL, &lost, err);
}

/* Samples outside the window count as filtered, and losses outside it not at all. */
static void window_amend_balance(const struct window_stage *stage, struct json_object *end)
{
	struct balance balance = balance_from_json(end);
	const uint64_t dropped = MIN(stage->outside.filtered, balance.delivered);

	balance.delivered -= dropped;
	balance.filtered += dropped;
	for (enum stage where = 0; where < STAGE_COUNT; where++) {
		const uint64_t lost = MIN(stage->outside.lost[where], balance.lost[where]);

		balance.lost[where] -= lost;
		balance.produced -= lost;
	}
	balance_to_json(&balance, end);
}

static int window_pass_config(struct window_stage *stage, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *config = STEAL(stage->config);
	struct record record;

	record_set_json(&record, RECORD_CONFIG, config);
	stage->gen = json_get_uint(config, "gen");
	return stage_pass(&stage->stage, NULL, &record, err);
}

/* Returns 1 if the sample is in the window. */
static int window_take_sample(struct window_stage *stage, const struct sample *sample,
			      struct error *err)
{
	int r = 0;

	if (!(sample->has & HAS(TIME)))
		return error_set(err, -EINVAL, REASON_FAILED,
				 "the samples have no `time`, so --since and --until cannot apply");
	if (!stage->window.until)
		r = window_choose(stage, stage->survey.span, err);
	stage->latest = wall_clock_at(&stage->survey.clock, sample->time);
	window_losses_sample(&stage->losses, sample, window_side(stage->window, stage->latest));
	if (!window_holds(stage->window, stage->latest)) {
		stage->outside.filtered++;
		return r;
	}
	return r ?: (stage->config ? window_pass_config(stage, err) : 0) ?: 1;
}

static enum window_side window_side_of(const struct window_stage *stage, uint64_t time)
{
	const uint64_t at = time ? wall_clock_at(&stage->survey.clock, time) : stage->latest;

	return stage->window.until ? window_side(stage->window, at) : WINDOW_WITHIN;
}

static bool window_keeps_state(const struct window_stage *stage, struct record *record)
{
	struct state_record *state = &record->state;

	if (!stage->window.until || !state->time || state->condition == CONDITION_NOTICE ||
	    state->condition == CONDITION_CLOCK_STEP)
		return true;
	if (!window_cut_state(stage->window, &stage->survey.clock, state))
		return false;
	json_set_uint(record->json, "time", state->time);
	if (!state->active)
		json_set_uint(record->json, "duration_ns", state->duration);
	return true;
}

/* Whether a file's record that is no sample goes on. Tasks and mappings all do. */
static bool window_keeps(struct window_stage *stage, struct record *record)
{
	if (record->type == RECORD_STATE)
		return window_keeps_state(stage, record);
	if (record->type == RECORD_LOST &&
	    window_side_of(stage, record->lost.time) != WINDOW_WITHIN) {
		window_losses_drop(&stage->losses, &record->lost,
				   window_side_of(stage, record->lost.time));
		balance_add_lost(&stage->outside, &record->lost);
		return false;
	}
	if (record->type != RECORD_CONFIG)
		return true;
	json_object_put(STEAL(stage->config));
	if (stage->has_config && window_side_of(stage, record->config.time) != WINDOW_WITHIN)
		stage->config = json_object_get(record->json);
	else
		stage->gen = record->config.gen;
	stage->has_config = true;
	return !stage->config;
}

static int window_take(struct input_stage *base, const struct process *process,
		       struct record *record, struct error *err)
{
	struct window_stage *stage = container_of(base, struct window_stage, stage);
	int r = 1;

	survey_put(&stage->survey.sink, record);
	if (record_is_sample(record)) {
		r = window_take_sample(stage, &record->sample, err);
	} else if (record->type == RECORD_HEADER) {
		r = window_begin(stage, record->json, err) ?: 1;
	} else if (record->type == RECORD_END) {
		window_amend_balance(stage, record->json);
		r = window_tell_loss(stage, record->json, err) ?: window_tell_missing(stage, record->json, err) ?: 1;
	} else if (base->pipeline->reader) {
		r = window_keeps(stage, record);
	}
	return r > 0 ? stage_pass(base, process, record, err) : r;
}

static void window_done(struct input_stage *base)
{
	struct window_stage *stage = container_of(base, struct window_stage, stage);

	wall_clock_done(&stage->survey.clock);
	json_object_put(stage->config);
}

const struct input_stage stage_window = {
	.size = sizeof(struct window_stage),
	.open = window_open,
	.take = window_take,
	.done = window_done,
};
