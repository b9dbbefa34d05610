// SPDX-License-Identifier: MIT
/*
 * Lines are written as they arrive, from the buffer that they were read into, with one write for
 * each read. Samples, tasks and most mappings are only glanced at; the other records are parsed.
 * Only to add names is every line parsed and encoded again.
 */
#include <inttypes.h>
#include <poll.h>

#include "input/symbolizer.h"
#include "input/warnings.h"
#include "ui/output.h"
#include "dsctl/relay.h"
#include "record/encode.h"
#include "record/parse.h"
#include "filter/where.h"

#define FLUSH_MS 500 /* the longest that a compressor keeps lines to itself */
#define SAMPLE_PREFIX "{\"type\":\"sample\""
#define BRANCH_PREFIX "{\"type\":\"branch\""
#define TASK_PREFIX "{\"type\":\"task\""
#define MAP_PREFIX "{\"type\":\"map\""
#define LINE_STARTS(line, len, text) ((len) > strlen(text) && !memcmp(line, text, strlen(text)))
#define LINE_FIND(line, len, text) ((const char *)memmem(line, len, text, strlen(text)))

struct relay {
	struct live *live;
	struct output *output, *dump;
	struct parser *parser;
	struct warnings warnings;
	struct buf edited; /* the start of a batch in which a line was changed */
	uint64_t flush_due; /* 0 if nothing was written since the last flush */

	/* To add names we need whole samples, and apply the VIEW ourselves. */
	const struct args *args;
	struct symbolizer symbolizer;
	struct tasks *tasks;
	struct where *where; /* NULL if the daemon filters */
	uint64_t fields, filtered;
	struct encoder encoder;
};

static void relay_done(struct relay *relay)
{
	live_free(relay->live);
	output_free(relay->output);
	output_free(relay->dump);
	parser_free(relay->parser);
	symbolizer_done(&relay->symbolizer);
	tasks_free(relay->tasks);
	where_free(relay->where);
	warnings_done(&relay->warnings);
	buf_done(&relay->edited);
}

/*
 * Whether a line is passed on as it is unless names are added. Only code lacks and gets a build
 * id. A path cannot look like a key, since its quotes are escaped.
 */
static bool line_is_plain(const char *line, size_t len)
{
	const char *prot;

	if (likely(LINE_STARTS(line, len, SAMPLE_PREFIX)) ||
	    LINE_STARTS(line, len, BRANCH_PREFIX) || LINE_STARTS(line, len, TASK_PREFIX))
		return true;
	if (!LINE_STARTS(line, len, MAP_PREFIX))
		return false;
	prot = LINE_FIND(line, len - strlen("rwx"), ",\"prot\":\"");
	return (prot && prot[strlen(",\"prot\":\"rw")] == '-') ||
	       LINE_FIND(line, len, ",\"build_id\":\"");
}

enum line_fate {
	LINE_KEEP,
	LINE_REWRITE,
	LINE_DROP,
};

static enum line_fate relay_name_sample(struct relay *relay, struct record *record)
{
	symbolizer_take(&relay->symbolizer, relay->tasks, tasks_name(relay->tasks, &record->sample),
			record);
	if (!relay->where || where_match(relay->where, record))
		return LINE_REWRITE;
	relay->filtered++;
	return LINE_DROP;
}

/* Makes the header and the end tell of the VIEW that we apply. Returns whether it changed one. */
static bool relay_restate(struct relay *relay, struct record *record)
{
	struct balance balance;

	if (record->type == RECORD_HEADER) {
		json_object_object_del(record->json, "view");
		header_add_view(record->json, relay->args, relay->fields);
	} else if (record->type == RECORD_END) {
		balance = balance_from_json(record->json);
		balance.delivered -= relay->filtered;
		balance.filtered += relay->filtered;
		balance_to_json(&balance, record->json);
	}
	return record->type == RECORD_HEADER || record->type == RECORD_END;
}

/* Returns the fate of the record's line, or -errno. */
static int relay_take(struct relay *relay, struct record *record, struct error *err)
{
	bool changed;

	if (record_is_sample(record))
		return relay->tasks ? relay_name_sample(relay, record) : LINE_KEEP;
	if (record->type == RECORD_RAW && relay->dump)
		return output_write(relay->dump, record->raw.data, record->raw.len, err)
			       ?: output_commit(relay->dump, err)
			       ?: LINE_DROP;

	changed = symbolizer_identify(&relay->symbolizer, record);
	if (relay->tasks && tasks_apply(relay->tasks, record) < 0)
		return error_oom(err);
	symbolizer_take(&relay->symbolizer, relay->tasks, NULL, record);
	changed |= relay->tasks && relay_restate(relay, record);
	warnings_take(&relay->warnings, record);
	return changed ? LINE_REWRITE : LINE_KEEP;
}

static int relay_lines(struct relay *relay, const char *lines, size_t size, struct error *err)
{
	const char *end = lines + size, *kept = lines, *newline;
	struct buf *edited = &relay->edited;
	struct record record;

	edited->len = 0;
	for (const char *line = lines; line < end; line = newline + 1) {
		size_t len;
		int fate;

		newline = rawmemchr(line, '\n');
		len = (size_t)(newline - line);
		/* What this version cannot read is still the daemon's word, and is passed on. */
		if (likely(!relay->tasks && line_is_plain(line, len)) ||
		    parser_parse(relay->parser, line, len, &record, NULL) <= 0)
			continue;
		fate = relay_take(relay, &record, err);
		if (fate < 0)
			return fate;
		if (fate == LINE_KEEP)
			continue;
		buf_add(edited, kept, (size_t)(line - kept));
		if (fate == LINE_REWRITE && record_is_sample(&record))
			encode_sample(&relay->encoder, &record, relay->fields, edited);
		else if (fate == LINE_REWRITE)
			encode_control(&record, edited);
		kept = newline + 1;
	}

	if (kept == lines)
		return output_write(relay->output, lines, size, err);
	buf_add(edited, kept, (size_t)(end - kept));
	return edited->failed ? error_oom(err)
			      : output_write(relay->output, edited->data, edited->len, err);
}

/* Fails with -EPIPE if the output's reader leaves, which no write may come to show. */
static int relay_wait(struct relay *relay, struct error *err)
{
	struct pollfd fds[] = { { live_fd(relay->live), POLLIN }, { output_fd(relay->output), 0 } };
	uint64_t now = now_ns();
	int timeout = -1;

	if (relay->flush_due && now >= relay->flush_due) {
		relay->flush_due = 0;
		return output_flush(relay->output, err);
	}
	if (relay->flush_due)
		timeout = (int)((relay->flush_due - now) / NS_PER_MS) + 1;
	poll(fds, ARRAY_SIZE(fds), timeout);
	return fds[1].revents & (POLLERR | POLLHUP) ? -EPIPE : 0;
}

static int relay_pump(struct relay *relay, struct error *err)
{
	const char *lines;
	size_t size;
	int r;

	while ((r = live_read(relay->live, &lines, &size, err)) > 0) {
		if (size && !relay->flush_due)
			relay->flush_due = now_ns() + FLUSH_MS * NS_PER_MS;
		r = size ? relay_lines(relay, lines, size, err) ?: output_commit(relay->output, err)
			 : relay_wait(relay, err);
		if (r < 0)
			break;
	}
	return r;
}

/* Closes the files. After a failure, @code, only those that have begun replace an earlier one. */
static int relay_close(struct relay *relay, int code, struct error *err)
{
	struct output *outputs[] = { relay->output, relay->dump };

	for (size_t i = 0; i < ARRAY_SIZE(outputs); i++) {
		if (!outputs[i])
			continue;
		if (code >= 0)
			code = output_finish(outputs[i], err);
		else if (output_is_committed(outputs[i]))
			output_finish(outputs[i], NULL);
	}
	return code;
}

static int relay_open(struct relay *relay, const char *path, const char *ds_dump, struct error *err)
{
	int r = output_new(&relay->output, path, err);

	if (r >= 0 && ds_dump)
		r = output_new_private(&relay->dump, ds_dump, err);
	if (r < 0)
		return r;
	if (ds_dump && (streq(ds_dump, path ?: "-") ||
			(output_is_stdout(relay->dump) && output_is_stdout(relay->output))))
		return error_usage(err, "the stream and the DS dump need different files");
	return parser_new(&relay->parser) < 0 ? error_oom(err) : 0;
}

/* Shares the VIEW between the daemon, through @request, and us. */
static int relay_plan_view(struct relay *relay, struct live_request *request, struct error *err)
{
	const struct args *args = relay->args;
	int r = symbolizer_init(&relay->symbolizer, args, NULL, err);

	if (r < 0)
		return r;
	request->symbols = relay->symbolizer.fields;
	request->fields = relay->symbolizer.fields ? NULL : args->fields;
	request->where = relay->symbolizer.filters ? NULL : args->where;
	if (!relay->symbolizer.fields)
		return 0;

	relay->fields = FIELDS_ALL;
	if ((args->fields && fields_parse(args->fields, &relay->fields, err) < 0) ||
	    (relay->symbolizer.filters && where_parse(&relay->where, args->where, err) < 0))
		return -EUSAGE;
	return tasks_new(&relay->tasks) < 0 ? error_oom(err) : 0;
}

int relay_run(const struct args *args, struct live_request *request, const char *ds_dump,
	      struct error *err)
{
	CLEANUP(relay_done) struct relay relay = { .warnings.live = !args->last, .args = args };
	const struct warnings *warnings = &relay.warnings;
	int r = relay_plan_view(&relay, request, err)
			?: relay_open(&relay, args->output, ds_dump, err);

	if (r < 0)
		return r;
	request->socket = args->socket;
	request->symfs = args->symfs;
	request->duration = args->duration;
	request->last = args->last;
	request->raw = relay.dump;
	if (output_is_stdout(relay.output) || (relay.dump && output_is_stdout(relay.dump)))
		request->command_io = COMMAND_IO_STDERR;

	r = live_new(&relay.live, request, err);
	if (r >= 0)
		r = relay_pump(&relay, err);
	r = relay_close(&relay, r, err);
	if (r < 0)
		return r;

	symbols_tell_problems(relay.symbolizer.symbols);
	if (!output_is_stdout(relay.output))
		diag("wrote %" PRIu64 " sample%s to %s", warnings->balance.delivered,
		     warnings->balance.delivered == 1 ? "" : "s", args->output);
	r = live_finish(relay.live, warnings->reason);
	if (warnings_failed(warnings) || (!r && args->fail_on_loss && warnings_saw_loss(warnings)))
		return EXIT_FAILURE;
	return r;
}
