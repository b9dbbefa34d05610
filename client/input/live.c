// SPDX-License-Identifier: MIT
#include <poll.h>
#include <sys/epoll.h>

#include "base/units.h"
#include "ui/diag.h"
#include "ui/interrupt.h"
#include "input/live.h"
#include "input/rpc.h"
#include "filter/where.h"
#include "symbols/breakpoint.h"
#include "input/exec_stop.h"

/* How long a command may take over the Ctrl-C that it got too, before it is sent SIGTERM. */
#define CTRL_C_GRACE_MS 2000

struct live {
	const char *socket;
	struct dsd_client *client;
	struct command *command;
	int epoll;
	int interrupt; /* borrowed */
	bool stopping;
	int stop_result;
	struct error stop_error;
};

/* What is wrong whatever the daemon would say. */
static int request_check(const struct live_request *request, struct error *err)
{
	CLEANUP(where_freep) struct where *where = NULL;

	if (request->where && where_parse(&where, request->where, err) < 0)
		return -EUSAGE;
	if (!request->session && !request->command && !request->spec->n_pids &&
	    !spec_is_wide(request->spec))
		return error_usage(err, "nothing to sample; give `-- COMMAND`, -p PID, -C CPUS, "
					"-G CGROUP or -a");
	return 0;
}

static struct json_object *request_to_json(const struct live_request *request,
					   const struct command *command)
{
	struct json_object *params = json_object_new_object();

	if (request->session)
		json_set_string(params, "name", request->session);
	else
		spec_to_json(request->spec, params);
	if (command)
		json_set_int(params, "command", command_pid(command));
	json_set_string(params, "fields", request->fields);
	json_set_string(params, "where", request->where);
	if (request->duration)
		json_set_string(params, "duration", format_duration(request->duration).s);
	if (request->last)
		json_set_string(params, "last", format_duration(request->last).s);
	if (request->symbols)
		json_set_bool(params, "symbols", true);
	if (request->raw)
		json_set_bool(params, "raw", true);
	return params;
}

static int live_begin(struct live *live, const struct live_request *request, struct error *err)
{
	CLEANUP(json_object_putp)
	struct json_object *params = request_to_json(request, live->command);
	CLEANUP(buf_done) struct buf text = {};
	int r = rpc_params(params, &text, err) ?: rpc_connect(&live->client, live->socket, err);

	if (r < 0)
		return r;
	r = request->session ? dsd_client_watch(live->client, buf_string(&text))
			     : dsd_client_record(live->client, buf_string(&text));
	return r < 0 ? rpc_error(live->client, r, err) : 0;
}

static int live_listen(struct live *live, struct error *err)
{
	struct epoll_event readable = { .events = EPOLLIN };

	live->interrupt = interrupt_catch();
	live->epoll = live->interrupt < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);
	if (live->epoll < 0 || epoll_ctl(live->epoll, EPOLL_CTL_ADD, live->interrupt, &readable) ||
	    epoll_ctl(live->epoll, EPOLL_CTL_ADD, dsd_client_fd(live->client), &readable))
		return error_set(err, -errno, REASON_FAILED, "cannot wait for the stream: %s",
				 strerror(errno));
	return 0;
}

/* Starts the command under @tether, and looks the names up in its program, else its libraries. */
static int live_resolve_in_command(struct live *live, struct exec_stop *stop, struct spec *spec,
				   const char *symfs, struct error *err)
{
	pid_t pid = command_pid(live->command);
	struct breakpoint_scope scope = { &pid, 1, symfs, .program_only = true };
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

	/* Its exec is past, so the daemon must attach to it as to any process. */
	snprintf(number, sizeof(number), "%d", pid);
	return spec_set(spec, SPEC_PID, number, err);
}

/* Opens the stream and lets the command run. */
static int live_start(struct live *live, const struct live_request *request, struct error *err)
{
	int r = live_begin(live, request, err) ?: live_listen(live, err);

	return r >= 0 && live->command ? command_release(live->command, err) : r;
}

/* The same where breakpoints have names, which the daemon does not know. */
static int live_start_named(struct live *live, const struct live_request *request,
			    struct error *err)
{
	CLEANUP(spec_done) struct spec spec = { 0 };
	CLEANUP(exec_stop_done) struct exec_stop stop = { 0 };
	const struct breakpoint_scope scope = { request->spec->pids, request->spec->n_pids,
						request->symfs };
	struct live_request resolved = *request;
	bool in_command = live->command && !request->spec->n_pids;
	int r;

	if (spec_copy(&spec, request->spec) < 0)
		return error_oom(err);
	resolved.spec = &spec;
	r = in_command ? live_resolve_in_command(live, &stop, &spec, request->symfs, err)
		       : breakpoints_resolve(&spec, &scope, err);
	if (r < 0)
		return r > -EUSAGE && err->reason == REASON_INVALID ? -EUSAGE : r;
	if (!in_command)
		return live_start(live, &resolved, err);

	r = live_begin(live, &resolved, err) ?: live_listen(live, err);
	if (r >= 0)
		exec_stop_release(&stop);
	return r;
}

int live_new(struct live **ret, const struct live_request *request, struct error *err)
{
	CLEANUP(live_freep) struct live *live = calloc(1, sizeof(*live));
	int r;

	if (!live)
		return error_oom(err);
	live->socket = request->socket;
	live->epoll = -1;

	r = request_check(request, err);
	if (r >= 0 && request->command)
		r = command_new(&live->command, request->command, request->command_io, err);
	if (r >= 0)
		r = !request->session && breakpoints_named(request->spec)
			    ? live_start_named(live, request, err)
			    : live_start(live, request, err);
	if (r < 0)
		return r;
	*ret = STEAL(live);
	return 0;
}

struct live *live_free(struct live *live)
{
	if (!live)
		return NULL;
	dsd_client_free(live->client);
	command_free(live->command);
	closep(&live->epoll);
	free(live);
	return NULL;
}

int live_fd(const struct live *live)
{
	return live->epoll;
}

void live_stop(struct live *live)
{
	struct epoll_event at_once = { .events = EPOLLOUT };
	int r;

	if (live->stopping)
		return;
	live->stopping = true;
	r = dsd_client_stop(live->client);
	/* A daemon that no longer listens is on its way out, and ends the stream by itself. */
	if (r >= 0 || r == -ECONNREFUSED || r == -ECONNRESET) {
		epoll_ctl(live->epoll, EPOLL_CTL_DEL, live->interrupt, NULL);
		return;
	}
	live->stop_result =
		error_set(&live->stop_error, r, REASON_FAILED,
			  "the stream has no `end`, since it could not be asked for: %s",
			  dsd_client_error(live->client));
	epoll_ctl(live->epoll, EPOLL_CTL_MOD, live->interrupt, &at_once);
}

int live_read(struct live *live, const char **ret_lines, size_t *ret_size, struct error *err)
{
	int r;

	if (interrupt_requested())
		live_stop(live);
	if (live->stop_result < 0)
		return error_set(err, live->stop_result, REASON_FAILED, "%s",
				 live->stop_error.message);

	r = dsd_client_next_lines(live->client, 0, ret_lines, ret_size);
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
		{ command_fd(live->command), POLLIN },
		{ milliseconds < 0 ? live->interrupt : -1, POLLIN },
	};

	TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), milliseconds));
	return fds[0].revents;
}

int live_finish(struct live *live, const char *reason)
{
	bool asked = live->stopping || streq(reason, "stopped") || streq(reason, "duration");

	if (!live->command)
		return 0;
	/* Losing sight of a command is no reason to end it. */
	if (!asked && (streq(reason, "exited") || streq(reason, "detached")))
		live_await_command(live, -1);
	if (live_await_command(live, interrupt_from_terminal() ? CTRL_C_GRACE_MS : 0) || asked ||
	    interrupt_requested())
		return command_end(live->command);

	diag("ending the command, since sampling is over");
	command_end(live->command);
	return EXIT_FAILURE;
}
