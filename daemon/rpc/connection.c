/* SPDX-License-Identifier: MIT */
/*
 * The socket is edge-triggered: a client that has half-closed stays readable for ever, and only a
 * new edge tells that it has hung up as well. A connection serves one request in a turn, and none
 * while a reply is still queued. So a client that never reads makes us hold one reply at most.
 */
#include "rpc/connection.h"

#include <malloc.h>
#include <poll.h>
#include <sys/socket.h>

#include "access/policy.h"
#include "core/privilege.h"
#include "rpc/dispatch.h"
#include "session/watch.h"

#define READ_SIZE (16 * KIB)
#define SEND_BUFFER (1 << 20) /* as far as net.core.wmem_max allows */

static void connection_free(struct connection *connection)
{
	/* Soon after a stream, the memory of its queue goes back to the system. */
	if (connection->watch && !evtimer_pending(connection->all->trim, NULL))
		timer_arm(connection->all->trim, NS_PER_S);
	exchange_free(connection->exchange);
	watch_free(connection->watch);
	outbox_done(&connection->outbox);
	event_drop(connection->readable);
	job_done(&connection->job);
	closep(&connection->fd);
	buf_done(&connection->in);
	list_remove(&connection->in_connections);
	connection->account->all->connections--;
	connection->account->connections--;
	account_unref(connection->account);
	free(connection);
}

void connections_log_refusal(struct connections *all, const struct peer *peer, const char *method,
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

	stats.refusals[err->reason]++;
	if (err->reason == REASON_INVALID || err->reason == REASON_NOT_FOUND ||
	    !log_limit_allows(&all->refusal_limit, 200, 10 * NS_PER_S))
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

	if (len > 0 && !connection->watch && !connection->outbox.closing)
		buf_add(&connection->in, data, (size_t)len);
	connection->at_end = !len || (len < 0 && errno != EAGAIN && errno != EINTR);
	return len > 0;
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

	if (!connection->skipping)
		connection->exchange = exchange_new(connection, in->data, len);
	connection->skipping = too_long && !newline;
	connection->scanned = 0;
	buf_consume(in, len + !!newline);
	if (!in->len)
		buf_done(in);
	return true;
}

static void connection_end(struct connection *connection, const char *reason, const char *message)
{
	if (connection->watch)
		watcher_end(&connection->watch->watcher, reason, message);
	else
		outbox_close(&connection->outbox);
}

static void connection_dismiss(struct connection *connection)
{
	connection->dismissed = true;
	if (!connection->exchange)
		connection_end(connection, "stopped", "dsd's new config no longer grants you this");
}

/* Returns 0 if it waits for its socket or for a session, and otherwise when to come back. */
static int connection_serve(struct connection *connection)
{
	bool more = true;
	int r;

	if (!connection->exchange && !connection_take_line(connection)) {
		more = connection_read(connection) || (connection->at_end && connection->in.len);
		connection->outbox.broken |= connection->in.failed;
		if (more && !connection->outbox.broken)
			connection_take_line(connection);
		if (!more && connection->at_end)
			outbox_close(&connection->outbox);
	}
	if (!connection->exchange)
		return more ? STEP_MORE : 0;

	r = exchange_step(connection->exchange);
	if (r)
		return r == EXCHANGE_WAITS ? 0 : r;
	connection->exchange = exchange_free(connection->exchange);
	if (connection->dismissed)
		connection_dismiss(connection);
	return STEP_MORE;
}

static bool connection_is_over(const struct connection *connection)
{
	const struct outbox *outbox = &connection->outbox;

	return !connection->exchange && (outbox->broken || (outbox->closing && !outbox->queued));
}

static void connection_run(struct job *job)
{
	struct connection *connection = container_of(job, struct connection, job);
	struct outbox *outbox = &connection->outbox;
	int r = 0;

	if (connection->exchange) {
		r = connection_serve(connection);
	} else if (connection->watch || outbox->closing) {
		buf_done(&connection->in);
		r = connection_read(connection) ? STEP_MORE : 0;
	} else if (!outbox->queued && !outbox->broken && !connection->all->sessions->stopping) {
		r = connection_serve(connection);
	}

	/* What a client sent before it hung up is still done, unless its replies are stuck. */
	if (connection_is_over(connection) ||
	    (!r && !connection->exchange && (connection->at_end || outbox->queued) &&
	     connection_has_hung_up(connection)))
		connection_free(connection);
	else if (r)
		job_continue(job, r);
}

static void connection_progress(struct outbox *outbox)
{
	struct connection *connection = container_of(outbox, struct connection, outbox);

	if (connection->watch && !outbox->broken)
		watch_progress(connection->watch);
	if (connection_is_over(connection))
		connection_free(connection);
	else if (!connection->watch)
		job_continue(&connection->job, STEP_MORE);
}

static int connection_identify(const struct connections *all, int fd, struct peer *ret,
			       struct error *err)
{
	const struct config *config = all->sessions->config;

	/* A daemon without capabilities trusts its own user, who could do all that it can. */
	return peer_identify(ret, fd, config->gid, !*privilege_names, err)
		       ?: policy_check_connect(config, ret, err);
}

static int connection_admit(struct connections *all, int fd, struct peer *peer, struct error *err)
{
	struct connection *connection;
	struct account *account;
	int r = connection_identify(all, fd, peer, err);

	if (r < 0)
		return r;
	account = account_get(&all->sessions->accounts, peer);
	r = account_check_connection(account, err);
	if (r < 0) {
		account_unref(account);
		return r;
	}

	connection = malloc(sizeof(*connection));
	*connection = (struct connection){ all, .fd = -1, .peer = *peer, .account = account };
	list_append(&all->all, &connection->in_connections);
	account->all->connections++;
	account->connections++;
	job_init(&connection->job, connection_run);
	connection->job.queue = &account->jobs;
	outbox_init(&connection->outbox, fd, account, connection_progress);
	connection->readable =
		event_watch(fd, EV_READ | EV_ET | EV_PERSIST, job_wake, &connection->job);
	if (!connection->readable) {
		connection_free(connection);
		return error_oom(err);
	}

	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER }, sizeof(int));
	connection->fd = fd;
	return 0;
}

int connection_new(struct connections *all, int fd, struct error *err)
{
	struct peer peer = { .uid = (uid_t)-1 };
	int r = connection_admit(all, fd, &peer, err);

	if (r < 0)
		connections_log_refusal(all, peer.uid == (uid_t)-1 ? NULL : &peer, NULL, err);
	return r;
}

void connections_recheck(struct connections *all)
{
	list_for_each(struct connection, connection, &all->all, in_connections) {
		const struct peer *was = &connection->peer;
		struct peer now;

		if (was->level != LEVEL_ROOT &&
		    (connection_identify(all, connection->fd, &now, NULL) < 0 ||
		     now.level < was->level))
			connection_dismiss(connection);
	}
}

void connections_shut_down(struct connections *all)
{
	list_for_each(struct connection, connection, &all->all, in_connections)
		if (!connection->exchange && !connection->outbox.closing)
			connection_end(connection, "shutdown", NULL);
}

static void connections_trim(int fd, short what, void *context)
{
	malloc_trim(0);
}

void connections_init(struct connections *all, struct sessions *sessions)
{
	*all = (struct connections){ sessions, .trim = timer_new(connections_trim, NULL) };
	list_init(&all->all);
}

void connections_done(struct connections *all)
{
	list_for_each(struct connection, connection, &all->all, in_connections)
		connection_free(connection);
	event_drop(all->trim);
}
