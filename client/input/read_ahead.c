// SPDX-License-Identifier: MIT
#include "input/read_ahead.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>

#include "record/parse.h"

#define READ_BYTES (256 * KIB)
#define AHEAD_BYTES_MAX (8 * MIB)
/* Stack dumps would fill that while the first library is being read. */
#define AHEAD_DUMP_BYTES_MAX (128 * MIB)
#define MAP_LINE "{\"type\":\"map\""

struct read_ahead {
	pthread_t thread;
	bool started;
	int from, to;
	struct held_files *held;
	struct parser *parser;
	struct buf bytes;
	size_t limit;
	size_t sent, scanned; /* of those */
};

/* Quotes are escaped in strings, so only a line can begin like a record. */
static void scan_lines(struct read_ahead *ahead)
{
	const char *at = ahead->bytes.data + ahead->scanned;
	const char *end = memrchr(at, '\n', ahead->bytes.len - ahead->scanned);
	struct record record;
	struct error ignored;

	if (!end)
		return;
	while ((at = memmem(at, (size_t)(end - at), MAP_LINE, strlen(MAP_LINE)))) {
		const size_t len = (size_t)((const char *)rawmemchr(at, '\n') - at);

		if (parser_parse(ahead->parser, at, len, &record, &ignored) > 0 &&
		    record.type == RECORD_MAP)
			held_files_add(ahead->held, &record.map);
		at += len;
	}
	ahead->scanned = (size_t)(end + 1 - ahead->bytes.data);
}

/* Returns whether more may come. */
static bool receive(struct read_ahead *ahead)
{
	const size_t done = MIN(ahead->sent, ahead->scanned);
	ssize_t n;
	char *room;

	if (done >= ahead->bytes.len - done) {
		buf_consume(&ahead->bytes, done);
		ahead->sent -= done;
		ahead->scanned -= done;
	}
	room = buf_reserve(&ahead->bytes, READ_BYTES);
	n = recv(ahead->from, room, READ_BYTES, MSG_DONTWAIT);
	if (n <= 0)
		return n < 0 && errno == EAGAIN;
	buf_commit(&ahead->bytes, room + n);
	scan_lines(ahead);
	return true;
}

static void *relay(void *context)
{
	struct read_ahead *ahead = context;
	bool open = true;

	while (open || ahead->sent < ahead->bytes.len) {
		const size_t waiting = ahead->bytes.len - ahead->sent;
		struct pollfd fds[] = {
			{ open && waiting < ahead->limit ? ahead->from : -1, POLLIN },
			{ ahead->to, waiting ? POLLOUT : 0 },
		};
		ssize_t n;

		poll(fds, ARRAY_SIZE(fds), -1);
		if (fds[1].revents & (POLLHUP | POLLERR))
			break;
		if (fds[0].revents)
			open = receive(ahead);
		n = send(ahead->to, ahead->bytes.data + ahead->sent, ahead->bytes.len - ahead->sent,
			 MSG_DONTWAIT | MSG_NOSIGNAL);
		ahead->sent += n > 0 ? (size_t)n : 0;
	}
	shutdown(ahead->to, SHUT_RDWR);
	return NULL;
}

DEFINE_CLEANUP(struct read_ahead, read_ahead_free)

int read_ahead_new(struct read_ahead **ret, int fd, struct held_files *held, bool dumps,
		   struct error *err)
{
	CLEANUP(read_ahead_freep) struct read_ahead *ahead = malloc(sizeof(*ahead));
	int pair[2] = { -1, -1 }, r;
	sigset_t all, before;

	*ahead = (struct read_ahead){ .from = fcntl(fd, F_DUPFD_CLOEXEC, 0),
				      .to = -1,
				      .held = held,
				      .limit = dumps ? AHEAD_DUMP_BYTES_MAX : AHEAD_BYTES_MAX };
	if (ahead->from < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 ||
	    dup3(pair[0], fd, O_CLOEXEC) < 0)
		r = -errno;
	else
		r = parser_new(&ahead->parser);
	closep(&pair[0]);
	ahead->to = pair[1];

	/* Signals are for the main thread. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	r = r ?: -pthread_create(&ahead->thread, NULL, relay, ahead);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (r < 0)
		return error_set(err, r, REASON_FAILED, "cannot read the stream: %s", strerror(-r));
	ahead->started = true;
	*ret = STEAL(ahead);
	return 0;
}

struct read_ahead *read_ahead_free(struct read_ahead *ahead)
{
	if (!ahead)
		return NULL;
	if (ahead->started) {
		shutdown(ahead->to, SHUT_RDWR);
		pthread_join(ahead->thread, NULL);
	}
	closep(&ahead->from);
	closep(&ahead->to);
	parser_free(ahead->parser);
	buf_done(&ahead->bytes);
	free(ahead);
	return NULL;
}
