// SPDX-License-Identifier: MIT
/* The verbs that change a named session. Each is the method of the same name. */
#include <inttypes.h>

#include "base/units.h"
#include "ui/sheet.h"
#include "input/rpc.h"
#include "dsctl/status.h"
#include "dsctl/verb.h"
#include "symbols/breakpoint.h"

enum {
	OPTION_KEEP,
};

static void print_outcome(const struct verb *verb, struct json_object *status)
{
	const char *name = json_get_string(status, "name") ?: "-";
	const char *state = json_get_string(status, "state") ?: "running";
	struct balance balance = balance_from_json(status);

	if (verb == &verb_stop || verb == &verb_flush)
		print_line("%s: %s; %" PRIu64 " produced, %" PRIu64 " lost", name,
			   verb == &verb_stop ? "stopped" : "flushed", balance.produced,
			   balance_lost(&balance));
	else if (verb == &verb_set && !streq(state, "running")) /* its events are the old ones */
		print_line("%s: stored; it takes effect when the session resumes (it is now: %s)",
			   name, state);
	else
		status_print_line(status);
}

/* Adds SPEC to @params, with addresses in place of the names of breakpoints. */
static int add_spec(const struct spec *given, struct json_object *params, struct error *err)
{
	const struct breakpoint_scope scope = { given->pids, given->n_pids };
	CLEANUP(spec_done) struct spec spec = { 0 };
	int r = 0;

	spec_copy(&spec, given);
	if (breakpoints_named(&spec))
		r = breakpoints_resolve(&spec, &scope, err);
	spec_to_json(&spec, params);
	return r < 0 && err->reason == REASON_INVALID ? -EUSAGE : r;
}

static int run_control(const struct args *args, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *params = json_object_new_object();
	CLEANUP(json_object_putp) struct json_object *status = NULL;
	const char *keep = args->verb == &verb_start ? args->own[OPTION_KEEP] : NULL;
	char method[32];
	uint64_t ns;
	int r;

	if (keep && parse_duration(keep, "--keep", &ns, err) < 0)
		return -EUSAGE;
	if (args->verb == &verb_set && !args->input.spec.given)
		return error_usage(err, "nothing to change; give part of a SPEC, such as -c 1000");

	snprintf(method, sizeof(method), "session.%s", args->verb->name);
	json_set_string(params, "name", args->operands[0]);
	json_set_string(params, "keep", keep);
	r = add_spec(&args->input.spec, params, err)
		    ?: rpc_call(args->input.socket, method, params, &status, err);
	if (r < 0)
		return r;

	if (args->verb->takes & TAKES_SPEC)
		json_for_each(notice, json_get(status, "notices", json_type_array))
			diag("%s", json_object_get_string(notice) ?: "");
	if (args->json)
		print_json(status);
	else
		print_outcome(args->verb, status);
	return 0;
}

#define CONTROL_VERB(verb, more)                                                           \
	.name = #verb, .takes = TAKES_JSON | (more), .min_operands = 1, .max_operands = 1, \
	.run = run_control

const struct verb verb_start = {
	CONTROL_VERB(start, TAKES_SPEC),
	.usage = "NAME [SPEC] [--keep T]",
	.summary = "Start a named session, which outlives this command",
	.options =
		(const struct verb_option[]){
			[OPTION_KEEP] = { "keep", 0, "T",
					  "Keep the last T of samples, for `watch --last`" },
			{},
		},
};

const struct verb verb_set = {
	CONTROL_VERB(set, TAKES_SPEC),
	.usage = "NAME SPEC",
	.summary = "Reprogram a running session",
	.details =
		"Returns once the barrier is in the stream. What is not given stays as it is, and\n"
		"a switch is turned off as in --stack=no. After a failure the old SPEC runs on.\n",
};

const struct verb verb_flush = {
	CONTROL_VERB(flush, 0),
	.usage = "NAME",
	.summary = "Wait until all samples so far are queued for every watcher",
};

const struct verb verb_pause = {
	CONTROL_VERB(pause, 0),
	.usage = "NAME",
	.summary = "Stop sampling until `resume`",
};

const struct verb verb_resume = {
	CONTROL_VERB(resume, 0),
	.usage = "NAME",
	.summary = "Sample again after a pause or an error",
};

const struct verb verb_stop = {
	CONTROL_VERB(stop, 0),
	.usage = "NAME",
	.summary = "End a session and the streams of its watchers",
};
