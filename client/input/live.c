// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <poll.h>

#include "base/units.h"
#include "ui/diag.h"
#include "ui/interrupt.h"
#include "input/live.h"
#include "input/read_ahead.h"
#include "input/rpc.h"
#include "symbols/breakpoint.h"
#include "input/exec_stop.h"

/* Ctrl-C reaches the command too. It has this long to exit before it is sent SIGTERM. */
#define CTRL_C_GRACE_MS 2000

struct live {
	const char *socket;
	struct dsd_client *client;
	struct command *command;
	struct held_files *held;
	struct read_ahead *ahead;
	bool stopping;
};

static void set_clock_time(struct json_object *params, const char *key, uint64_t ns)
{
	char text[32];

	snprintf(text, sizeof(text), "%" PRIu64 ".%09" PRIu64, ns / NS_PER_S, ns % NS_PER_S);
	json_set_string(params, key, text);
}

static struct json_object *request_to_json(const struct input_options *options,
					   const struct command *command)
{
	struct json_object *params = json_object_new_object();

	if (options->session)
		json_set_string(params, "name", options->session);
	else
		spec_to_json(&options->spec, params);
	if (command)
		json_set_int(params, "command", command->pid);
	json_set_string(params, "fields", options->fields);
	json_set_string(params, "where", options->where);
	if (options->duration)
		json_set_string(params, "duration", format_duration(options->duration).s);
	if (options->last)
		json_set_string(params, "last", format_duration(options->last).s);
	if (options->since.kind)
		set_clock_time(params, "since", options->window.since);
	if (options->until.kind)
		set_clock_time(params, "until", options->window.until);
	if (options->symbols)
		json_set_bool(params, "symbols", true);
	if (options->raw)
		json_set_bool(params, "raw", true);
	return params;
}

static int live_begin(struct live *live, const struct input_options *options, struct error *err)
{
	CLEANUP(json_object_putp)
	struct json_object *params = request_to_json(options, live->command);
	int r = rpc_connect(&live->client, live->socket, err);

	if (r < 0)
		return r;
	r = options->session ? dsd_client_watch(live->client, rpc_params(params))
			     : dsd_client_record(live->client, rpc_params(params));
	if (r < 0)
		return rpc_error(live->client, r, err);
	r = options->symbols || options->spec.stack
		    ? read_ahead_new(&live->ahead, live_fd(live), live->held,
				     spec_stack_dump(&options->spec), err)
		    : 0;
	return r ?: interrupt_catch(err);
}

/* Starts the command under @stop, and looks the names up in its program, else its libraries. */
static int live_resolve_in_command(struct live *live, struct exec_stop *stop, struct spec *spec,
				   const char *symfs, struct error *err)
{
	pid_t pid = live->command->pid;
	struct breakpoint_scope scope = { &pid, 1, symfs, .at_start = true, .program_only = true };
	char number[16];
	int r = exec_stop_attach(stop, pid, err) ?: command_release(live->command, err) ?: exec_stop_await_exec(stop, err);

	if (r < 0)
		return r;
	r = breakpoints_resolve(spec, &scope, err);
	scope.program_only = false;
	if (r == -ENOENT)
		r = exec_stop_await_entry(stop, err) ?: breakpoints_resolve(spec, &scope, err);
	if (r < 0 || spec_is_wide(spec))
		return r;

	/* It has already called exec, so the daemon must attach to it as to any process. */
	snprintf(number, sizeof(number), "%d", pid);
	return spec_set(spec, SPEC_PID, number, err);
}

/* Opens the stream and lets the command run. */
static int live_start(struct live *live, const struct input_options *options, struct error *err)
{
	int r = live_begin(live, options, err);

	return r >= 0 && live->command ? command_release(live->command, err) : r;
}

/* The same where breakpoints have names, which the daemon does not know. */
static int live_start_named(struct live *live, const struct input_options *options,
			    struct error *err)
{
	CLEANUP(spec_done) struct spec spec = { 0 };
	CLEANUP(exec_stop_done) struct exec_stop stop = { 0 };
	const struct breakpoint_scope scope = { options->spec.pids, options->spec.n_pids,
						options->symfs };
	struct input_options resolved = *options;
	bool in_command = live->command && !options->spec.n_pids;
	int r;

	spec_copy(&spec, &options->spec);
	r = in_command ? live_resolve_in_command(live, &stop, &spec, options->symfs, err)
		       : breakpoints_resolve(&spec, &scope, err);
	if (r < 0)
		return r > -EUSAGE && err->reason == REASON_INVALID ? -EUSAGE : r;
	resolved.spec = spec;
	if (!in_command)
		return live_start(live, &resolved, err);

	r = live_begin(live, &resolved, err);
	if (r >= 0)
		exec_stop_release(&stop);
	return r;
}

int live_new(struct live **ret, const struct input_options *options, struct held_files *held,
	     struct error *err)
{
	CLEANUP(live_freep) struct live *live = calloc(1, sizeof(*live));
	int r = 0;

	live->socket = options->socket;
	live->held = held;
	if (!options->session && !options->command && !options->spec.n_pids &&
	    !spec_is_wide(&options->spec))
		return error_usage(err, "nothing to sample; give `-- COMMAND`, -p PID, -C CPUS, "
					"-G CGROUP or -a");
	if (options->command)
		r = command_new(&live->command, options->command, options->environment,
				options->command_io, err);
	if (r >= 0)
		r = !options->session && breakpoints_named(&options->spec)
			    ? live_start_named(live, options, err)
			    : live_start(live, options, err);
	if (r < 0)
		return r;
	*ret = STEAL(live);
	return 0;
}

struct live *live_free(struct live *live)
{
	if (!live)
		return NULL;
	read_ahead_free(live->ahead);
	dsd_client_free(live->client);
	command_free(live->command);
	free(live);
	return NULL;
}

int live_fd(const struct live *live)
{
	return dsd_client_fd(live->client);
}

int live_stop(struct live *live, struct error *err)
{
	const int r = live->stopping ? 0 : dsd_client_stop(live->client);

	live->stopping = true;
	/* A daemon that no longer listens is shutting down, and ends the stream by itself. */
	if (r >= 0 || r == -ECONNREFUSED || r == -ECONNRESET)
		return 0;
	return error_set(err, r, REASON_FAILED,
			 "the stream has no `end`, since it could not be asked for: %s",
			 dsd_client_error(live->client));
}

int live_read(struct live *live, const char **ret_lines, size_t *ret_size, struct error *err)
{
	int r = dsd_client_next_lines(live->client, 0, ret_lines, ret_size);

	if (r == -EAGAIN || r == -EINTR) {
		*ret_lines = "";
		*ret_size = 0;
		return 1;
	}
	return r < 0 ? rpc_error(live->client, r, err) : r;
}

int live_set(struct live *live, const struct spec *change, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *params = json_object_new_object();

	json_set_string(params, "name", dsd_client_session(live->client));
	spec_to_json(change, params);
	return rpc_call(live->socket, "session.set", params, NULL, err);
}

/* Whether the command has exited within @milliseconds. A new interrupt cuts the wait short. */
static bool live_await_command(const struct live *live, int milliseconds)
{
	struct pollfd fds[] = {
		{ live->command->keeper_fd, POLLIN },
		{ milliseconds < 0 ? interrupt.fd : -1, POLLIN },
	};

	TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), milliseconds));
	return fds[0].revents;
}

int live_finish(struct live *live, const char *reason)
{
	bool asked = live->stopping || streq(reason, "stopped") || streq(reason, "duration");

	if (!live->command)
		return 0;
	/* A command that may no longer be sampled runs on. */
	if (!asked && (streq(reason, "exited") || streq(reason, "detached")))
		live_await_command(live, -1);
	if (live_await_command(live, interrupt.from_terminal ? CTRL_C_GRACE_MS : 0) || asked ||
	    interrupt.requested)
		return command_end(live->command);

	diag("ending the command, since sampling is over");
	command_end(live->command);
	return EXIT_FAILURE;
}
