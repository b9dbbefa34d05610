/* SPDX-License-Identifier: MIT */
#include "rpc/server.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include "rpc/message.h"

#define ACCEPTS_PER_TURN 16
#define LINGER_MAX 32
#define LINGER_TIME (250 * NS_PER_MS)
#define LOCK_TRIES 100

struct server {
	struct connections *connections;
	int fd;
	int spare; /* closed when no descriptor is left, so that a client can be told */
	char *path; /* if we made it */
	struct stat made;
	struct event *readable, *timer;
	/* Refused connections stay open a moment, so that a client's write does not fail. */
	int lingering[LINGER_MAX];
	size_t n_lingering;
};

static void server_close_refused(int fd, short what, void *context)
{
	struct server *server = context;

	while (server->n_lingering)
		close(server->lingering[--server->n_lingering]);
	if (server->spare < 0)
		server->spare = fcntl(server->fd, F_DUPFD_CLOEXEC, 0);
	if (server->readable)
		event_add(server->readable, NULL);
}

struct server *server_free(struct server *server)
{
	struct stat st;

	if (!server)
		return NULL;
	if (server->path && lstat(server->path, &st) == 0 && st.st_ino == server->made.st_ino)
		unlink(server->path);
	server->readable = event_drop(server->readable);
	server_close_refused(-1, 0, server);
	event_drop(server->timer);
	closep(&server->fd);
	closep(&server->spare);
	free(server->path);
	free(server);
	return NULL;
}

DEFINE_CLEANUP(struct server, server_free)

static void server_refuse(struct server *server, int fd, const struct error *err)
{
	CLEANUP(buf_done) struct buf line = { 0 };

	message_add_error(&line, NULL, RPC_ERROR, err);
	buf_puts(&line, "\n");
	send(fd, line.data, line.len, MSG_DONTWAIT | MSG_NOSIGNAL);
	shutdown(fd, SHUT_WR);
	if (server->n_lingering == LINGER_MAX)
		server_close_refused(-1, 0, server);
	server->lingering[server->n_lingering++] = fd;
	timer_arm(server->timer, LINGER_TIME);
}

/* The socket stays readable, so it is not watched for a while. */
static void server_out_of_descriptors(struct server *server, int code)
{
	struct error err;
	int fd;

	closep(&server->spare);
	fd = accept4(server->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	error_format(
		&err, REASON_QUOTA,
		"dsd cannot take another connection: %s; try later, or raise its limit of open "
		"files",
		strerror(code));
	if (fd >= 0) {
		connections_log_refusal(server->connections, NULL, NULL, &err);
		server_refuse(server, fd, &err);
	}
	event_del(server->readable);
	timer_arm(server->timer, LINGER_TIME / 5);
}

static void server_accept(int listener, short what, void *context)
{
	struct server *server = context;

	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
		struct error err;

		if (fd < 0 && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
			server_out_of_descriptors(server, errno);
		if (fd < 0)
			return;
		if (connection_new(server->connections, fd, &err) < 0)
			server_refuse(server, fd, &err);
	}
}

/* Two daemons that start at once take turns. Anyone could hold the lock, so the wait is short. */
static int lock_folder(const char *path)
{
	CLEANUP(freep) char *copy = strdup(path);
	const char *folder = dirname(copy);
	int fd;

	if (mkdir(folder, 0755) == 0)
		chmod(folder, 0755);
	fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	for (int i = 0; fd >= 0 && i < LOCK_TRIES && flock(fd, LOCK_EX | LOCK_NB) < 0; i++)
		usleep(10000);
	return fd;
}

/* Removes the socket of a daemon that has died, and nothing else. */
static int clear_path(const struct sockaddr_un *address, struct error *err)
{
	CLEANUP(closep) int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const char *path = address->sun_path;
	struct stat st;

	if (lstat(path, &st) < 0)
		return 0;
	if (!S_ISSOCK(st.st_mode))
		return error_set(err, -EEXIST, REASON_EXISTS,
				 "%s exists and is no socket; move it, or choose another --socket",
				 path);
	if (connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 ||
	    errno != ECONNREFUSED)
		return error_set(err, -EADDRINUSE, REASON_EXISTS,
				 "another dsd is already running on %s; stop it, or choose another "
				 "--socket",
				 path);
	unlink(path);
	return 0;
}

static int server_bind(struct server *server, const char *path, struct error *err)
{
	struct sockaddr_un address = { AF_UNIX };
	CLEANUP(closep) int lock = -1;
	mode_t mask;
	int r;

	if (!*path || strlen(path) >= sizeof(address.sun_path))
		return error_set(err, -ENAMETOOLONG, REASON_INVALID,
				 "a socket's path has 1 to %zu bytes; choose another --socket",
				 sizeof(address.sun_path) - 1);
	memcpy(address.sun_path, path, strlen(path));
	lock = lock_folder(path);
	r = clear_path(&address, err);
	if (r < 0)
		return r;

	/* Everyone may connect; what each may do is decided by who they are. */
	server->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	mask = umask(0111);
	r = server->fd < 0 ? -1 : bind(server->fd, (struct sockaddr *)&address, sizeof(address));
	umask(mask);
	if (r < 0 || lstat(path, &server->made) < 0 || !(server->path = strdup(path)) ||
	    listen(server->fd, SOMAXCONN) < 0)
		return error_set(
			err, -errno, REASON_FAILED,
			"cannot listen on %s: %s; choose a --socket in a folder that you may "
			"write to",
			path, strerror(errno));
	return 0;
}

int server_new(struct server **ret, struct connections *connections, const char *path,
	       struct error *err)
{
	CLEANUP(server_freep) struct server *server = malloc(sizeof(*server));
	int passed = sd_listen_fds(true), r;

	*server = (struct server){ connections, -1, -1 };

	if (passed > 1 ||
	    (passed == 1 && sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, 1, NULL, 0) <= 0))
		return error_set(err, -EINVAL, REASON_INVALID,
				 "dsd.socket must pass one Unix stream socket; check its "
				 "ListenStream=");
	if (passed == 1)
		server->fd = SD_LISTEN_FDS_START;
	else if ((r = server_bind(server, path, err)) < 0)
		return r;

	fcntl(server->fd, F_SETFL, O_NONBLOCK);
	server->spare = fcntl(server->fd, F_DUPFD_CLOEXEC, 0);
	server->timer = timer_new(server_close_refused, server);
	server->readable =
		event_new(loop_base(), server->fd, EV_READ | EV_PERSIST, server_accept, server);
	*ret = STEAL(server);
	return 0;
}

void server_start(struct server *server)
{
	event_add(server->readable, NULL);
}
