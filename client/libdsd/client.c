// SPDX-License-Identifier: MIT
/* The connection, and requests on it. */
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/units.h"
#include "libdsd/private.h"

#define SOCKET_DEFAULT "/run/dsd/dsd.sock"
#define TIMEOUT_DEFAULT_MS 60000
#define REPLY_MAX (256 * MIB)
#define REPLY_PIECE (64 * KIB)

static const int reason_errnos[REASON_COUNT] = {
	[REASON_FAILED] = EIO,	     [REASON_DENIED] = EACCES, [REASON_UNSUPPORTED] = EOPNOTSUPP,
	[REASON_BUSY] = EBUSY,	     [REASON_QUOTA] = EDQUOT,  [REASON_INVALID] = EINVAL,
	[REASON_NOT_FOUND] = ENOENT, [REASON_EXISTS] = EEXIST,
};

const char *dsd_version(void)
{
	return DSD_VERSION;
}

const char *dsd_default_socket(void)
{
	const char *path = secure_getenv("DSD_SOCKET");

	return path && *path ? path : SOCKET_DEFAULT;
}

int dsd_client_new(struct dsd_client **ret)
{
	struct dsd_client *client = calloc(1, sizeof(*client));

	if (!client)
		return -ENOMEM;
	client->fd = -1;
	client->timeout = TIMEOUT_DEFAULT_MS;
	*ret = client;
	return 0;
}

static void client_disconnect(struct dsd_client *client)
{
	closep(&client->fd);
	free(STEAL(client->session));
	buf_done(&client->in);
	client->taken = client->whole = 0;
	client->ended = false;
}

struct dsd_client *dsd_client_free(struct dsd_client *client)
{
	if (!client)
		return NULL;
	client_disconnect(client);
	json_object_put(client->reply);
	buf_done(&client->result);
	json_object_put(client->tree);
	parser_free(client->parser);
	free(client->path);
	free(client);
	return NULL;
}

const char *dsd_client_error(const struct dsd_client *client)
{
	return client->error.message;
}

const char *dsd_client_error_reason(const struct dsd_client *client)
{
	return reason_name(client->error.reason);
}

void dsd_client_set_timeout(struct dsd_client *client, int milliseconds)
{
	client->timeout = milliseconds;
}

int dsd_client_fd(const struct dsd_client *client)
{
	return client->fd >= 0 ? client->fd : -ENOTCONN;
}

uint64_t deadline_after(int milliseconds)
{
	return milliseconds < 0 ? UINT64_MAX : now_ns() + (uint64_t)milliseconds * NS_PER_MS;
}

int client_wait(const struct dsd_client *client, short events, uint64_t deadline)
{
	struct pollfd fd = { .fd = client->fd, .events = events };
	uint64_t now = now_ns(), left = deadline > now ? deadline - now : 0;
	struct timespec time = { (time_t)(left / NS_PER_S), (long)(left % NS_PER_S) };
	int n = ppoll(&fd, 1, deadline == UINT64_MAX ? NULL : &time, NULL);

	if (n < 0)
		return -errno;
	return n ? 0 : -EAGAIN;
}

static int explain_silence(struct dsd_client *client)
{
	return error_set(&client->error, -ETIMEDOUT, REASON_FAILED,
			 "the daemon at %s did not answer within %s; it may be stopped or "
			 "overloaded: see `systemctl status dsd`",
			 client->path, format_duration((uint64_t)client->timeout * NS_PER_MS).s);
}

static int explain_connect(struct dsd_client *client, int code)
{
	if (code == -EAGAIN)
		return explain_silence(client);
	if (code == -ENOENT || code == -ECONNREFUSED)
		return error_set(&client->error, -ECONNREFUSED, REASON_FAILED,
				 "cannot reach the daemon at %s: %s; start it with `systemctl "
				 "start dsd`, or set DSD_SOCKET to its socket",
				 client->path,
				 code == -ENOENT ? "no such socket" : "nothing listens there");
	if (code == -EACCES)
		return error_set(&client->error, code, REASON_DENIED,
				 "cannot reach the daemon at %s: permission denied; you need write "
				 "access to the socket, and search access to its folders",
				 client->path);
	return error_set(&client->error, code, REASON_FAILED, "cannot reach the daemon at %s: %s",
			 client->path, strerror(-code));
}

/* Blocks while the daemon's backlog is full, which poll() cannot wait for. */
static int client_dial(struct dsd_client *client, const struct sockaddr_un *address)
{
	CLEANUP(closep) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int ms = MAX(client->timeout, 1);
	struct timeval limit = { ms / 1000, ms % 1000 * 1000 };

	if (fd < 0 || (client->timeout >= 0 &&
		       setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) < 0))
		return -errno;
	while (connect(fd, (const struct sockaddr *)address, sizeof(*address)) < 0)
		if (errno != EINTR)
			return -errno;
	client->fd = STEAL_FD(fd);
	return 0;
}

int dsd_client_connect(struct dsd_client *client, const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t len;
	int r;

	client_disconnect(client);
	free(client->path);
	client->path = strdup(path ?: dsd_default_socket());
	if (!client->path)
		return error_oom(&client->error);

	len = strlen(client->path);
	if (!len || len >= sizeof(address.sun_path))
		return error_set(
			&client->error, -EINVAL, REASON_INVALID,
			"cannot reach the daemon at '%s': a socket's path has 1 to %zu bytes",
			client->path, sizeof(address.sun_path) - 1);
	memcpy(address.sun_path, client->path, len);
	r = client_dial(client, &address);
	return r < 0 ? explain_connect(client, r) : 0;
}

/* After a failed send() or recv(): 0 if it is worth another try. */
static int client_retry(const struct dsd_client *client, short events, uint64_t deadline)
{
	int r = errno == EAGAIN ? client_wait(client, events, deadline) : -errno;

	return r == -EINTR ? 0 : r;
}

static int client_send(struct dsd_client *client, const struct buf *message, uint64_t deadline)
{
	int r = 0;

	for (size_t sent = 0; r >= 0 && sent < message->len;) {
		ssize_t n = send(client->fd, message->data + sent, message->len - sent,
				 MSG_DONTWAIT | MSG_NOSIGNAL);

		if (n >= 0)
			sent += (size_t)n;
		else
			r = client_retry(client, POLLOUT, deadline);
	}
	/* A daemon that refuses a connection says why and hangs up, perhaps before the request. */
	return r == -EPIPE || r == -ECONNRESET ? 0 : r;
}

/* Reads no further than the newline: records stay in the socket, where poll() sees them. */
static int client_receive(struct dsd_client *client, struct buf *line, uint64_t deadline)
{
	const char *newline = NULL;

	while (!newline) {
		char *to = buf_reserve(line, REPLY_PIECE);
		ssize_t n;
		int r;

		if (!to)
			return -ENOMEM;
		if (line->len > REPLY_MAX)
			return -EMSGSIZE;
		n = recv(client->fd, to, REPLY_PIECE, MSG_DONTWAIT | MSG_PEEK);
		if (n > 0) {
			newline = memchr(to, '\n', (size_t)n);
			n = recv(client->fd, to, (size_t)(newline ? newline + 1 - to : n),
				 MSG_DONTWAIT);
		}
		if (n > 0) {
			line->len += (size_t)n;
			continue;
		}
		r = n ? client_retry(client, POLLIN, deadline) : -ECONNRESET;
		if (r < 0)
			return r;
		newline = NULL;
	}
	return 0;
}

static bool reply_is_valid(const struct dsd_client *client)
{
	return json_get_string(json_get(client->reply, "error", json_type_object), "message") ||
	       (json_has(client->reply, "result") &&
		json_get_uint(client->reply, "id") == client->request_id);
}

/* Leaves a valid reply in client->reply, or hangs up. */
static int client_exchange(struct dsd_client *client, const struct buf *message)
{
	CLEANUP(buf_done) struct buf line = {};
	uint64_t deadline = deadline_after(client->timeout);
	int r = client_send(client, message, deadline);

	json_object_put(STEAL(client->reply));
	if (r >= 0)
		r = client_receive(client, &line, deadline);
	if (r >= 0)
		r = json_parse(line.data, line.len - 1, &client->reply, NULL);
	if (r >= 0 && reply_is_valid(client))
		return 0;

	client_disconnect(client);
	if (r == -EAGAIN)
		return explain_silence(client);
	if (r == -ECONNRESET)
		return error_set(&client->error, r, REASON_FAILED,
				 "the daemon at %s went away before it answered; see "
				 "`journalctl -u dsd`",
				 client->path);
	if (r >= 0 || r == -EINVAL || r == -EMSGSIZE)
		return error_set(&client->error, -EPROTO, REASON_FAILED,
				 "the answer from %s is no JSON-RPC reply; is that dsd's socket?",
				 client->path);
	return error_set(&client->error, r, REASON_FAILED, "cannot talk to the daemon at %s: %s",
			 client->path, strerror(-r));
}

static int client_compose(struct dsd_client *client, const char *method, const char *params,
			  struct buf *out)
{
	CLEANUP(json_object_putp) struct json_object *request = NULL, *values = NULL;
	uint64_t failures = json_failures();
	int r = params ? json_parse(params, strlen(params), &values, &client->error) : 0;

	if (r < 0)
		return error_set(&client->error, r, client->error.reason,
				 "cannot read the parameters of %s: %s", method,
				 client->error.message);
	if (params && !json_object_is_type(values, json_type_object))
		return error_set(&client->error, -EINVAL, REASON_INVALID,
				 "the parameters of %s must be a JSON object", method);

	request = json_object_new_object();
	json_set_string(request, "jsonrpc", "2.0");
	json_set_uint(request, "id", ++client->request_id);
	json_set_string(request, "method", method);
	if (values)
		json_set(request, "params", STEAL(values));
	buf_add_json(out, request);
	return out->failed || json_failures() != failures ? error_oom(&client->error) : 0;
}

int client_request(struct dsd_client *client, const char *method, const char *params,
		   struct json_object **ret)
{
	CLEANUP(buf_done) struct buf message = {};
	struct json_object *error;
	enum reason reason;
	int r;

	if (client->fd < 0)
		return error_set(&client->error, -ENOTCONN, REASON_INVALID,
				 "cannot call %s: not connected; call dsd_client_connect()",
				 method);
	if (client->session)
		return error_set(&client->error, -EINVAL, REASON_INVALID,
				 "cannot call %s: this client carries a stream; use another one",
				 method);
	r = client_compose(client, method, params, &message);
	if (r >= 0)
		r = client_exchange(client, &message);
	if (r < 0)
		return r;

	error = json_get(client->reply, "error", json_type_object);
	if (!error) {
		*ret = json_object_object_get(client->reply, "result");
		return 0;
	}
	reason = reason_from_name(
		json_get_string(json_get(error, "data", json_type_object), "reason") ?: "");
	return error_set(&client->error, -reason_errnos[reason], reason, "%s",
			 json_get_string(error, "message") ?: "the daemon refused");
}

int dsd_client_call(struct dsd_client *client, const char *method, const char *params,
		    const char **ret_result)
{
	struct json_object *result = NULL;
	int r;

	if (streq(method, "session.record") || streq(method, "session.watch"))
		return error_set(&client->error, -EINVAL, REASON_INVALID,
				 "%s begins a stream; use dsd_client_%s()", method,
				 startswith(method, "session."));
	r = client_request(client, method, params, &result);
	if (r < 0 || !ret_result)
		return r;
	buf_done(&client->result);
	buf_add_json_value(&client->result, result);
	if (client->result.failed)
		return error_oom(&client->error);
	*ret_result = buf_string(&client->result);
	return 0;
}
