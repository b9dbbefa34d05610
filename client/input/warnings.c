// SPDX-License-Identifier: MIT
#include <inttypes.h>

#include "ui/diag.h"
#include "input/warnings.h"

#define TOLD_MAX 100 /* then the stream alone has them */

static const char *const stage_remedies[STAGE_COUNT] = {
	[STAGE_HARDWARE] = "the CPU's buffer overflowed; try a longer period (-c)",
	[STAGE_KERNEL] = "the kernel's ring is full; try a larger --buffer or a longer period (-c)",
	[STAGE_CLIENT] = "they are read too slowly; try -o FILE, --fields or a longer period (-c)",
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
	{ "overrun", "it was read too slowly; try -o FILE", true },
	{ "truncated", "it is incomplete", true },
	{ "error", "something failed", true },
};

static const struct ending *ending_find(const char *reason)
{
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++)
		if (streq(endings[i].reason, reason))
			return &endings[i];
	return NULL;
}

void warnings_done(struct warnings *warnings)
{
	table_done(&warnings->told);
}

static bool warnings_is_news(struct warnings *warnings, const char *key)
{
	uint64_t hash = hash_bytes(key, strlen(key));

	if (warnings->told.count > TOLD_MAX || table_get(&warnings->told, hash))
		return false;
	table_put(&warnings->told, hash, warnings);
	if (warnings->told.count > TOLD_MAX)
		diag("further notices are only in the stream");
	return warnings->told.count <= TOLD_MAX;
}

void warnings_notices(struct warnings *warnings, struct json_object *json)
{
	struct json_object *notices = json_get(json, "notices", json_type_array);

	for (size_t i = 0; i < json_length(notices); i++) {
		const char *text = json_object_get_string(json_object_array_get_idx(notices, i));

		if (text && warnings_is_news(warnings, text))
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
		if (reason && warnings_is_news(warnings, reason))
			diag("%s", reason);
		return;
	}
	/* These two change only when somebody acts, so each change is news. */
	if (streq(state, "paused") || streq(state, "error")) {
		if (!active)
			diag("sampling goes on");
		else if (warnings->live || warnings_is_news(warnings, state))
			diag("sampling %s%s%s", streq(state, "paused") ? "is paused" : "has failed",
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
	if (warnings_is_news(warnings, text))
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

static void tell_end(struct warnings *warnings, struct json_object *json)
{
	const struct ending *ending;

	snprintf(warnings->reason, sizeof(warnings->reason), "%s",
		 json_get_string(json, "reason") ?: "finished");
	warnings->balance = balance_from_json(json);
	ending = ending_find(warnings->reason);
	if (ending && json_has(json, "message"))
		diag("%s%s", ending->failure ? "the input is incomplete: " : "",
		     json_get_string(json, "message") ?: ending->text);
	else if (ending)
		diag("the stream has ended: %s", ending->text);
	if (balance_lost(&warnings->balance) || !warnings_failed(warnings))
		tell_loss(&warnings->balance);
}

void warnings_take(struct warnings *warnings, const struct record *record)
{
	switch (record->type) {
	case RECORD_HEADER:
		tell_history(json_get(record->json, "history", json_type_object));
		warnings_notices(warnings, record->json);
		break;
	case RECORD_CONFIG:
		warnings_notices(warnings, record->json);
		break;
	case RECORD_LOST:
		if (warnings->live && warnings_is_news(warnings, stage_names[record->lost.stage]))
			diag("%s samples: %s", record->lost.count ? "losing" : "perhaps losing",
			     stage_remedies[record->lost.stage]);
		break;
	case RECORD_STATE:
		tell_state(warnings, record->json);
		break;
	case RECORD_END:
		tell_end(warnings, record->json);
		break;
	default:
		break;
	}
}

bool warnings_failed(const struct warnings *warnings)
{
	const struct ending *ending = ending_find(warnings->reason);

	return ending && ending->failure;
}

bool warnings_saw_loss(const struct warnings *warnings)
{
	return balance_lost(&warnings->balance) || warnings->balance.inexact;
}
