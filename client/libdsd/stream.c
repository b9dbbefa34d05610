// SPDX-License-Identifier: MIT
/* A connection after it has turned into a stream of records. */
#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>

#include "libdsd/private.h"

#define READ_SIZE (256 * KIB)
#define END_PREFIX "{\"type\":\"end\""

DEFINE_CLEANUP(struct dsd_client, dsd_client_free)

static int stream_begin(struct dsd_client *client, const char *method, const char *params)
{
	struct json_object *result;
	int r = client_request(client, method, params, &result);

	if (r < 0)
		return r;
	client->stream_id = json_get_uint(result, "stream");
	client->session = strdup(json_get_string(result, "session") ?: "");
	if (client->session)
		return 0;
	closep(&client->fd);
	return error_oom(&client->error);
}

int dsd_client_record(struct dsd_client *client, const char *params)
{
	return stream_begin(client, "session.record", params);
}

int dsd_client_watch(struct dsd_client *client, const char *params)
{
	return stream_begin(client, "session.watch", params);
}

const char *dsd_client_session(const struct dsd_client *client)
{
	return client->session;
}

static int stream_explain(struct dsd_client *client, int code)
{
	if (code == -ECONNRESET)
		return error_set(&client->error, code, REASON_FAILED,
				 "the daemon went away before the end of the stream, which is "
				 "incomplete; see `journalctl -u dsd`");
	if (code == -EMSGSIZE)
		return error_set(&client->error, code, REASON_FAILED,
				 "the daemon sent a line of more than %" PRIu64 " bytes",
				 RECORD_LINE_MAX);
	return error_set(&client->error, code, REASON_FAILED, "cannot read the stream: %s",
			 code == -EAGAIN ? "nothing came in time" : strerror(-code));
}

/* Accounts for @n bytes that were just read. Only the last whole line can be the `end`. */
static void stream_grew(struct dsd_client *client, size_t n)
{
	struct buf *in = &client->in;
	const char *newline = memrchr(in->data + in->len, '\n', n), *line;

	in->len += n;
	if (!newline)
		return;
	client->whole = (size_t)(newline + 1 - in->data);
	line = memrchr(in->data, '\n', client->whole - 1);
	client->ended = startswith(line ? line + 1 : in->data, END_PREFIX);
}

/* Returns 1 once a whole line waits in client->in, or 0 after the `end`. */
static int stream_fill(struct dsd_client *client, int milliseconds)
{
	uint64_t deadline;

	if (likely(client->taken < client->whole))
		return 1;
	if (!client->session)
		return error_set(&client->error, -EINVAL, REASON_INVALID,
				 "there is no stream to read; call dsd_client_record() or "
				 "dsd_client_watch()");
	if (client->ended)
		return 0;

	buf_consume(&client->in, client->whole);
	client->taken = client->whole = 0;
	deadline = deadline_after(milliseconds);
	while (!client->whole) {
		char *to = buf_reserve(&client->in, READ_SIZE);
		ssize_t n;
		int r = 0;

		if (!to)
			return error_oom(&client->error);
		if (client->in.len > RECORD_LINE_MAX)
			return stream_explain(client, -EMSGSIZE);
		n = recv(client->fd, to, READ_SIZE, MSG_DONTWAIT);
		if (n > 0)
			stream_grew(client, (size_t)n);
		else if (n < 0 && errno == EAGAIN && milliseconds)
			r = client_wait(client, POLLIN, deadline);
		else
			r = n ? -errno : -ECONNRESET;
		if (r < 0)
			return stream_explain(client, r);
	}
	return 1;
}

int dsd_client_next_lines(struct dsd_client *client, int milliseconds, const char **ret_lines,
			  size_t *ret_size)
{
	int r = stream_fill(client, milliseconds);

	if (r <= 0)
		return r;
	*ret_lines = client->in.data + client->taken;
	*ret_size = client->whole - client->taken;
	client->taken = client->whole;
	return 1;
}

int dsd_client_next(struct dsd_client *client, int milliseconds, const struct dsd_record **ret)
{
	struct dsd_record *record = &client->record;
	char *line, *end;
	int r;

	if (!client->parser && parser_new(&client->parser) < 0)
		return error_oom(&client->error);
	r = stream_fill(client, milliseconds);
	if (r <= 0)
		return r;

	line = client->in.data + client->taken;
	end = memchr(line, '\n', client->whole - client->taken);
	*end = '\0';
	json_object_put(STEAL(client->tree));
	record->tree = &client->tree;
	record->line = line;
	record->len = (size_t)(end - line);
	client->taken += record->len + 1;

	r = parser_parse(client->parser, line, record->len, &record->parsed, &client->error);
	if (r < 0)
		return error_set(&client->error, r == -ENOMEM ? r : -EBADMSG, REASON_FAILED,
				 "cannot read a record: %s", client->error.message);
	record->known = r > 0;
	*ret = record;
	return 1;
}

int dsd_client_stop(struct dsd_client *client)
{
	CLEANUP(dsd_client_freep) struct dsd_client *control = NULL;
	struct pollfd hangup = { .fd = client->fd };
	char params[64];
	int r;

	if (!client->session)
		return error_set(&client->error, -EINVAL, REASON_INVALID,
				 "there is no stream to stop");
	/* After a hang-up, the stream's number may be that of another daemon's stream. */
	if (client->ended || poll(&hangup, 1, 0) > 0)
		return 0;
	if (dsd_client_new(&control) < 0)
		return error_oom(&client->error);

	snprintf(params, sizeof(params), "{\"stream\":%" PRIu64 "}", client->stream_id);
	control->timeout = client->timeout;
	r = dsd_client_connect(control, client->path);
	if (r >= 0)
		r = dsd_client_call(control, "session.stop", params, NULL);
	if (r >= 0 || r == -ENOENT) /* it has just ended by itself */
		return 0;
	client->error = control->error;
	return r;
}
