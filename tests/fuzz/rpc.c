/* SPDX-License-Identifier: MIT */
/*
 * A byte for the client's rights and the machine, one for the size of its writes, and then all that
 * it sends to a real daemon. The linker's --wrap keeps that daemon to itself: it listens nowhere,
 * opens no file, event or process, and its samplers get empty rings.
 */
#include <dirent.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "fuzz.h"
#include "daemon.h"
#include "session/session.h"
#include "source/perf/perf.h"

#define TURNS_MAX 1000000

static struct daemon dsd;
static enum level level;
static bool confined; /* libFuzzer opens its own files between the inputs */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#define WRAP(type, name, ...)            \
	type __wrap_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__)

int __real_open64(const char *path, int flags, mode_t mode);
DIR *__real_opendir(const char *path);

WRAP(int, open64, const char *path, int flags, mode_t mode)
{
	errno = ENOENT;
	return confined ? -1 : __real_open64(path, flags, mode);
}

WRAP(DIR *, opendir, const char *path)
{
	errno = ENOENT;
	return confined ? NULL : __real_opendir(path);
}

WRAP(int, file_open_pidfd, pid_t pid)
{
	errno = ESRCH;
	return -1;
}

WRAP(int, perf_event_open, void)
{
	return -EACCES;
}

WRAP(int, perf_open, struct sampler *sampler)
{
	const size_t page = (size_t)getpagesize();
	struct perf_sampler *perf = perf_of(sampler);

	for (size_t i = 0; i < sampler->n_readers; i++) {
		void *map = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE,
				 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		CHECK(map != MAP_FAILED);
		ring_init(&perf->rings[i].ring, &perf->shared, map, page);
		perf->n_open_rings++;
	}
	return 0;
}

WRAP(int, peer_identify, struct peer *ret)
{
	const uid_t uid = level == LEVEL_ROOT ? 0 : 64901;

	*ret = (struct peer){ .uid = uid, .gid = uid, .level = level, .shares_pids = true };
	return 0;
}

WRAP(int, poller_survey, struct poller *poller)
{
	poller->host.machine = poller->host.machine ?: fuzz_machine(0);
	return 0;
}

WRAP(int, account_name_step, void)
{
	return 0;
}

WRAP(int, privilege_drop, void)
{
	return 0;
}

WRAP(int, server_new, void)
{
	return 0;
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	struct error err;

	fuzz_machine(0);
	stderr = fopen("/dev/null", "we"); /* the daemon's log */
	if (daemon_start(&dsd, &(struct options){ "/dev/null", "nowhere" }, &err) < 0)
		fuzz_fail("%s", err.message);
	dsd.sessions.poller.host.may_monitor = dsd.sessions.poller.host.may_lock = true;
	signal(SIGHUP, SIG_DFL);
	signal(SIGINT, SIG_DFL);
	signal(SIGTERM, SIG_DFL);
	return 0;
}

static void turn(int client, struct buf *replies)
{
	CHECK(loop_turn(false) == 0);
	for (ssize_t len; (len = read(client, buf_reserve(replies, 4 * KIB), 4 * KIB)) > 0;)
		replies->len += (size_t)len;
}

static bool is_streaming(void)
{
	return dsd.sessions.accounts.watchers;
}

static void end_sessions(void)
{
	sessions_shut_down(&dsd.sessions);
	sessions_settle(&dsd.sessions);
	dsd.sessions.stopping = false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bytes bytes = { data, size };
	const uint8_t choice = bytes_take_one(&bytes);
	const size_t piece = 7 * (size_t)bytes_take_one(&bytes) ?: 64 * KIB;
	CLEANUP(buf_done) struct buf replies = { 0 };
	struct error err;
	int ends[2];

	confined = true;
	level = choice % LEVEL_COUNT;
	dsd.sessions.poller.host.machine = fuzz_machine(choice / LEVEL_COUNT);
	CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
	CHECK(connection_new(&dsd.connections, ends[1], &err) == 0);

	for (size_t at = 0; at < bytes.size && dsd.sessions.accounts.connections;
	     turn(ends[0], &replies)) {
		ssize_t sent = write(ends[0], bytes.data + at, MIN(piece, bytes.size - at));

		at += (size_t)MAX(sent, 0);
	}
	shutdown(ends[0], SHUT_WR);
	for (int turns = 0; dsd.sessions.accounts.connections; turns++) {
		CHECK(turns < TURNS_MAX);
		if (is_streaming()) {
			end_sessions();
			connections_shut_down(&dsd.connections);
		}
		turn(ends[0], &replies);
	}
	close(ends[0]);
	end_sessions();
	confined = false;

	check_json_lines(replies.data, replies.len);
	CHECK(!dsd.sessions.accounts.queued && !is_streaming() && !dsd.sessions.poller.wide);
	return 0;
}
