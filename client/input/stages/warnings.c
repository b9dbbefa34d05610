// SPDX-License-Identifier: MIT
/* Prints on stderr what nobody should miss: notices, loss, states and a bad end. Each only once. */
#include <inttypes.h>

#include "input/stage.h"
#include "ui/diag.h"

#define TOLD_MAX 100 /* further notices are only in the stream */
#define PROBLEMS_TOLD_MAX 10
#define PROGRESS_AFTER_NS NS_PER_S
#define PROGRESS_EVERY_NS (200 * NS_PER_MS)

struct warnings {
	struct input_stage stage;
	bool live; /* loss can still be avoided, so say how when it begins */
	bool traces; /* its events are BTS, which has no period */
	bool by_frequency;
	bool copies_stacks;
	bool no_counter; /* the last record has said why samples may be missing */
	struct table told; /* hashes of what has been said */
	uint64_t progress_due; /* 0 for never */
	bool progress_shown;
};

static const char *const stage_causes[STAGE_COUNT] = {
	[STAGE_HARDWARE] = "the CPU's buffer overflowed",
	[STAGE_KERNEL] = "the kernel's ring is full",
	[STAGE_CLIENT] = "they are read too slowly",
};

/* The reasons of an `end` that are worth a line. */
static const struct ending {
	const char *reason, *text;
	bool failure;
} endings[] = {
	{ "shutdown", "the daemon is shutting down" },
	{ "detached", "nothing is left that you may sample" },
	{ "cgroup-removed", "the cgroup was removed" },
	{ "quota", "a quota of the daemon is used up", true },
	{ "overrun", "it was read too slowly", true },
	{ "truncated", "it is incomplete", true },
	{ "error", "something failed", true },
};

static const struct ending *ending_find(struct json_object *end)
{
	const char *reason = json_get_string(end, "reason") ?: "";

	for (size_t i = 0; i < ARRAY_SIZE(endings); i++)
		if (streq(endings[i].reason, reason))
			return &endings[i];
	return NULL;
}

bool end_is_failure(struct json_object *end)
{
	const struct ending *ending = ending_find(end);

	return ending && ending->failure;
}

static bool warnings_first_time(struct warnings *warnings, const char *key)
{
	uint64_t hash = hash_bytes(key, strlen(key));

	if (warnings->told.count > TOLD_MAX || table_get(&warnings->told, hash))
		return false;
	table_put(&warnings->told, hash, warnings);
	if (warnings->told.count > TOLD_MAX)
		diag("further notices are only in the stream");
	return warnings->told.count <= TOLD_MAX;
}

static void tell_notices(struct warnings *warnings, struct json_object *json)
{
	json_for_each(notice, json_get(json, "notices", json_type_array)) {
		const char *text = json_object_get_string(notice);

		/* Whoever reads a named session has not chosen its event, and cannot. */
		if (text &&
		    !(warnings->stage.pipeline->options.session &&
		      startswith(text, "no event was given")) &&
		    warnings_first_time(warnings, text))
			diag("%s", text);
	}
}

static void tell_history(struct json_object *history)
{
	if (json_get_bool(history, "shortened"))
		diag("the history holds only %.3g s of the %.3g s asked for: its memory cap cut it",
		     (double)json_get_uint(history, "held_ns") / NS_PER_S,
		     (double)json_get_uint(history, "asked_ns") / NS_PER_S);
}

static void tell_state(struct warnings *warnings, struct json_object *json)
{
	const char *state = json_get_string(json, "state") ?: "";
	const char *reason = json_get_string(json, "reason");
	bool active = json_get_bool(json, "active");
	char text[1024], subject[64] = "";

	if (streq(state, "notice")) {
		if (reason && warnings_first_time(warnings, reason))
			diag("%s", reason);
		return;
	}
	/* These change only when somebody acts, so every change is printed. */
	if (streq(state, "paused") || streq(state, "error") || streq(state, "yielded") ||
	    streq(state, "waiting")) {
		if (!active)
			diag("sampling goes on");
		else if (warnings->live || warnings_first_time(warnings, state))
			diag("sampling %s%s%s", streq(state, "error") ? "has failed" : "is paused",
			     reason ? ": " : "", reason ?: "");
		return;
	}

	if (streq(state, "cpu-offline"))
		snprintf(subject, sizeof(subject), " (CPU %" PRIu64 ")",
			 json_get_uint(json, "cpu"));
	else if (streq(state, "detached") && json_has(json, "pid"))
		snprintf(subject, sizeof(subject), " (pid %" PRIu64 ")",
			 json_get_uint(json, "pid"));
	snprintf(text, sizeof(text), "%s%s", state, subject);
	if (warnings_first_time(warnings, text))
		diag("%s%s%s", text, reason ? ": " : "", reason ?: "");
}

static void tell_loss(const struct balance *balance)
{
	CLEANUP(buf_done) struct buf stages = {};
	uint64_t lost = balance_lost(balance);

	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		if (balance->lost[stage])
			buf_printf(&stages, "%s%s: %" PRIu64, stages.len ? ", " : "",
				   stage_names[stage], balance->lost[stage]);
	if (lost)
		diag("lost %s%" PRIu64 " of %" PRIu64 " samples (%s)",
		     balance->inexact ? "at least " : "", lost, balance->produced,
		     buf_string(&stages));
	else if (balance->inexact)
		diag("samples may have been lost; nobody could count them");
}

static void tell_end(struct json_object *json)
{
	const struct ending *ending = ending_find(json);
	const struct balance balance = balance_from_json(json);

	if (ending && json_has(json, "message"))
		diag("%s%s", ending->failure ? "the input is incomplete: " : "",
		     json_get_string(json, "message") ?: ending->text);
	else if (ending)
		diag("the stream has ended: %s", ending->text);
	if (balance_lost(&balance) || !end_is_failure(json))
		tell_loss(&balance);
}

static void note_events(struct warnings *warnings, struct json_object *config)
{
	warnings->traces = warnings->by_frequency = false;
	json_for_each(event, json_get(config, "events", json_type_array)) {
		warnings->traces |= !!strstr(json_get_string(event, "name") ?: "", "bts");
		warnings->by_frequency |= json_has(event, "frequency");
	}
}

static bool asks_for_dwarf(struct json_object *header)
{
	struct json_object *request = json_get(header, "request", json_type_object);

	return startswith(json_get_string(request, "call_graph") ?: "", "dwarf");
}

static void tell_losing(const struct warnings *warnings, const struct lost_record *lost)
{
	const struct input_options *options = &warnings->stage.pipeline->options;
	const bool copies = warnings->copies_stacks && lost->stage != STAGE_HARDWARE;
	const char *first = "";

	if (lost->stage == STAGE_CLIENT)
		first = options->faster ?: "recording to a file first";
	else if (lost->stage == STAGE_KERNEL || warnings->traces)
		first = "a larger --buffer";
	diag("%s samples: %s; try %s%s%s%s", lost->count ? "losing" : "perhaps losing",
	     stage_causes[lost->stage], first, *first ? " or " : "",
	     warnings->traces	      ? "tracing less"
	     : warnings->by_frequency ? "a lower frequency (-F)"
				      : "a longer period (-c)",
	     copies ? ", or --call-graph with fp or a smaller dwarf,SIZE" : "");
}

static void tell_record(struct warnings *warnings, const struct record *record)
{
	switch (record->type) {
	case RECORD_HEADER:
		warnings->copies_stacks = asks_for_dwarf(record->json);
		tell_history(json_get(record->json, "history", json_type_object));
		tell_notices(warnings, record->json);
		break;
	case RECORD_CONFIG:
		note_events(warnings, record->json);
		tell_notices(warnings, record->json);
		break;
	case RECORD_LOST:
		if (warnings->live && !(warnings->no_counter && !record->lost.count) &&
		    warnings_first_time(warnings, stage_names[record->lost.stage]))
			tell_losing(warnings, &record->lost);
		break;
	case RECORD_STATE:
		tell_state(warnings, record->json);
		break;
	default:
		break;
	}
	warnings->no_counter = record->type == RECORD_STATE &&
			       streq(json_get_string(record->json, "state") ?: "", "multiplexed");
}

static int warnings_open(struct input_stage *stage, struct error *err)
{
	struct warnings *warnings = container_of(stage, struct warnings, stage);
	const struct input_options *options = &stage->pipeline->options;

	warnings->live = !options->file && !input_reads_history(options);
	if (options->file && options->progress && isatty(STDERR_FILENO))
		warnings->progress_due = now_ns() + PROGRESS_AFTER_NS;
	return 1;
}

static int warnings_take(struct input_stage *stage, const struct process *process,
			 struct record *record, struct error *err)
{
	struct warnings *warnings = container_of(stage, struct warnings, stage);
	const struct pipeline *pipeline = stage->pipeline;

	if (warnings->progress_shown && record_is_json(record)) {
		fputs("\r\033[K", stderr);
		warnings->progress_shown = false;
	}
	if (!pipeline->options.quiet)
		tell_record(warnings, record);
	/* input_run() returns any other fault as an error, which main() prints. */
	if (record->type == RECORD_END &&
	    (!pipeline->fault || fault_is_truncation(pipeline->fault)) &&
	    (!pipeline->options.quiet || pipeline->options.fail_on_loss ||
	     end_is_failure(record->json)))
		tell_end(record->json);
	return stage_pass(stage, process, record, err);
}

static int warnings_show_progress(struct input_stage *stage, struct error *err)
{
	struct warnings *warnings = container_of(stage, struct warnings, stage);
	uint64_t done, total;

	if (!warnings->progress_due || now_ns() < warnings->progress_due)
		return 0;
	warnings->progress_due = now_ns() + PROGRESS_EVERY_NS;
	warnings->progress_shown = true;
	done = stage->pipeline->reader->in.taken;
	total = stage->pipeline->reader->in.total;
	fprintf(stderr, "\rdsctl: reading, %" PRIu64 "%s\033[K",
		total ? done * 100 / total : done / MIB, total ? "%" : " MiB");
	return 0;
}

static void warnings_done(struct input_stage *stage)
{
	table_done(&container_of(stage, struct warnings, stage)->told);
}

const struct input_stage stage_warnings = {
	.size = sizeof(struct warnings),
	.skips_samples = true,
	.open = warnings_open,
	.take = warnings_take,
	.poll = warnings_show_progress,
	.done = warnings_done,
};

int stage_pass_notice(struct input_stage *stage, struct json_object *notice, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *taken = notice;
	struct record record;

	if (stage->pipeline->options.quiet && json_get_bool(taken, "active"))
		diag("%s", json_get_string(taken, "reason") ?: "");
	record_set_json(&record, RECORD_STATE, taken);
	return stage_pass(stage, NULL, &record, err);
}

void warn_of_symbols(struct symbols *symbols)
{
	size_t n = 0, told = 0, stripped = 0;
	const struct symbols_problem *problems = symbols_problems(symbols, &n);
	const struct symbols_problem *first_stripped = NULL;

	for (size_t i = 0; i < n; i++) {
		if (streq(problems[i].kind, "stripped")) {
			first_stripped = first_stripped ?: &problems[i];
			stripped++;
		} else if (told++ < PROBLEMS_TOLD_MAX) {
			diag("symbols of %s: %s", problems[i].path->str, problems[i].why);
		}
	}
	if (told > PROBLEMS_TOLD_MAX)
		diag("symbols of %zu more files are missing or in doubt", told - PROBLEMS_TOLD_MAX);

	/* Most of a distribution's files are stripped, so they share one line. */
	if (stripped == 1)
		diag("symbols of %s: %s", first_stripped->path->str, first_stripped->why);
	else if (stripped)
		diag("symbols of %s, one of %zu stripped files: %s", first_stripped->path->str,
		     stripped, first_stripped->why);
}
