/* SPDX-License-Identifier: MIT */
/*
 * The socket is edge-triggered: a client that has half-closed stays readable for ever, and only a
 * new edge tells that it has hung up as well. A connection serves one request a turn, and none
 * while a reply is still queued, so one that never reads holds one reply at most.
 */
#include "rpc/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include "access/policy.h"
#include "base/units.h"
#include "rpc/dispatch.h"
#include "rpc/message.h"
#include "session/watch.h"
#include "core/timer.h"

#define READ_SIZE (16 * KIB)
#define SEND_BUFFER (1 << 20) /* as far as net.core.wmem_max allows */
#define TURN_TIME (2 * NS_PER_MS) /* for all the requests of one user */

static void connection_free(struct connection *connection)
{
	if (connection->watcher.outbox)
		daemon_tidy(connection->daemon);
	watch_leave(&connection->watcher);
	outbox_done(&connection->outbox);
	event_drop(connection->readable);
	event_drop(connection->later);
	closep(&connection->fd);
	buf_done(&connection->in);
	list_remove(&connection->in_daemon);
	connection->daemon->n_connections--;
	connection->account->connections--;
	account_unref(connection->account);
	free(connection);
}

void connection_log_refusal(struct daemon *daemon, const struct peer *peer, const char *method,
			    const struct error *err)
{
	const struct audit audit = {
		.action = "refuse",
		.method = method,
		.reason = reason_name(err->reason),
		.has_client = peer,
		.uid = peer ? peer->uid : 0,
		.pid = peer ? peer->pid : 0,
	};

	daemon->stats.refusals[err->reason]++;
	if (err->reason == REASON_INVALID || err->reason == REASON_NOT_FOUND ||
	    !log_limit_allows(&daemon->refusal_limit, 200, 10 * NS_PER_S))
		return;
	if (peer)
		log_audit(LOG_NOTICE, &audit, "refused %s to uid %u: %s", method ?: "a connection",
			  peer->uid, err->message);
	else
		log_audit(LOG_WARNING, &audit, "refused a connection: %s", err->message);
}

static bool connection_has_hung_up(const struct connection *connection)
{
	struct pollfd state = { connection->fd };

	return poll(&state, 1, 0) == 1;
}

/* Returns whether there may be more to read. */
static bool connection_read(struct connection *connection)
{
	char data[READ_SIZE];
	ssize_t len = connection->at_end ? 0 : read(connection->fd, data, sizeof(data));

	if (len > 0 && !connection->watcher.outbox && !connection->outbox.closing)
		buf_add(&connection->in, data, (size_t)len);
	connection->at_end = !len || (len < 0 && errno != EAGAIN && errno != EINTR);
	return len > 0;
}

static void connection_refuse_line(struct connection *connection)
{
	CLEANUP(buf_done) struct buf reply = { 0 };
	struct error err;

	error_format(&err, REASON_INVALID,
		     "a request is one line of at most %s; this one is longer",
		     format_size(REQUEST_SIZE_MAX).s);
	connection_log_refusal(connection->daemon, &connection->peer, NULL, &err);
	message_add_error(&reply, NULL, RPC_INVALID_REQUEST, &err);
	outbox_put(&connection->outbox, &reply);
}

static void connection_dispatch(struct connection *connection, size_t len)
{
	struct account *account = connection->account;
	uint64_t start;

	poller_begin_work(&connection->daemon->poller);
	start = now_ns();
	dispatch_line(connection, connection->in.data, len);
	account->turn_ns += now_ns() - start;
}

/* Takes the first line of the input, if it is whole. Returns whether it did. */
static bool connection_take_line(struct connection *connection)
{
	struct buf *in = &connection->in;
	const char *newline = in->len > connection->scanned
				      ? memchr(in->data + connection->scanned, '\n',
					       in->len - connection->scanned)
				      : NULL;
	const size_t len = newline ? (size_t)(newline - in->data) : in->len;
	const bool too_long = len > REQUEST_SIZE_MAX || connection->skipping;

	connection->scanned = len;
	if (!newline && (!in->len || (!connection->at_end && !too_long)))
		return false;

	if (!too_long)
		connection_dispatch(connection, len);
	else if (!connection->skipping)
		connection_refuse_line(connection);
	connection->skipping = too_long && !newline;
	connection->scanned = 0;
	buf_consume(in, len + !!newline);
	if (!in->len || connection->watcher.outbox)
		buf_done(in);
	return true;
}

static bool connection_has_turn(struct connection *connection)
{
	struct account *account = connection->account;

	if (account->turn != connection->daemon->turn)
		account->turn_ns = 0;
	account->turn = connection->daemon->turn;
	return account->turn_ns < TURN_TIME;
}

/* Returns whether to come back in the next turn. */
static bool connection_serve(struct connection *connection)
{
	if (connection->watcher.outbox || connection->outbox.closing)
		return connection_read(connection);
	if (connection->outbox.queued)
		return false;
	if (!connection_has_turn(connection) || connection_take_line(connection))
		return true;

	if (connection_read(connection) || (connection->at_end && connection->in.len)) {
		connection->outbox.broken |= connection->in.failed;
		if (!connection->outbox.broken)
			connection_take_line(connection);
		return true;
	}
	if (connection->at_end)
		outbox_close(&connection->outbox);
	return false;
}

static void connection_wake(int fd, short what, void *context)
{
	struct connection *connection = context;
	struct outbox *outbox = &connection->outbox;
	bool more = !outbox->broken && connection_serve(connection);

	/* What a client sent before it hung up is still done, unless its replies are stuck. */
	if (outbox->broken || (outbox->closing && !outbox->queued) ||
	    (!more && (connection->at_end || outbox->queued) && connection_has_hung_up(connection)))
		connection_free(connection);
	else if (more)
		timer_arm(connection->later, 0);
}

static void connection_progress(struct outbox *outbox)
{
	struct connection *connection = container_of(outbox, struct connection, outbox);

	if (connection->watcher.outbox && !outbox->broken)
		watch_progress(&connection->watcher);
	if (outbox->broken || (outbox->closing && !outbox->queued))
		connection_free(connection);
	else if (!connection->watcher.outbox)
		timer_arm(connection->later, 0);
}

static int connection_identify(struct daemon *daemon, int fd, struct peer *ret, struct error *err)
{
	/* Through a daemon without capabilities its own user gets nothing that they lack. */
	return peer_identify(ret, fd, daemon->config->gid, !daemon->capabilities, err)
		       ?: policy_check_connect(daemon->config, ret, err);
}

static int connection_admit(struct daemon *daemon, int fd, struct peer *peer, struct error *err)
{
	struct connection *connection;
	struct account *account;
	int r = connection_identify(daemon, fd, peer, err);

	if (r < 0)
		return r;
	account = account_get(daemon, peer);
	r = account ? account_check_connection(account, err) : error_oom(err);
	connection = r < 0 ? NULL : malloc(sizeof(*connection));
	if (!connection) {
		account_unref(account);
		return r < 0 ? r : error_oom(err);
	}

	*connection = (struct connection){ daemon, .fd = -1, .peer = *peer, .account = account };
	list_append(&daemon->connections, &connection->in_daemon);
	daemon->n_connections++;
	account->connections++;
	connection->later = timer_new(daemon->base, connection_wake, connection);
	connection->readable = event_watch(daemon->base, fd, EV_READ | EV_ET | EV_PERSIST,
					   connection_wake, connection);
	if (!connection->later || !connection->readable ||
	    outbox_init(&connection->outbox, fd, account, connection_progress) < 0) {
		connection_free(connection);
		return error_oom(err);
	}

	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER }, sizeof(int));
	connection->fd = fd;
	return 0;
}

int connection_new(struct daemon *daemon, int fd, struct error *err)
{
	struct peer peer = { .uid = (uid_t)-1 };
	int r = connection_admit(daemon, fd, &peer, err);

	if (r < 0)
		connection_log_refusal(daemon, peer.uid == (uid_t)-1 ? NULL : &peer, NULL, err);
	return r;
}

static void connection_end(struct connection *connection, const char *reason, const char *message)
{
	if (connection->watcher.outbox)
		watcher_end(&connection->watcher, reason, message);
	else
		outbox_close(&connection->outbox);
}

void connections_review(struct daemon *daemon)
{
	list_for_each(struct connection, connection, &daemon->connections, in_daemon) {
		const struct peer *was = &connection->peer;
		struct peer now;

		if (was->level != LEVEL_ROOT &&
		    (connection_identify(daemon, connection->fd, &now, NULL) < 0 ||
		     now.level < was->level))
			connection_end(connection, "stopped",
				       "dsd's new config no longer grants you this");
	}
}

void connections_shut_down(struct daemon *daemon)
{
	list_for_each(struct connection, connection, &daemon->connections, in_daemon)
		connection_end(connection, "shutdown", NULL);
}

void connections_close(struct daemon *daemon)
{
	list_for_each(struct connection, connection, &daemon->connections, in_daemon)
		connection_free(connection);
}
