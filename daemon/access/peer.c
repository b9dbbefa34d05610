/* SPDX-License-Identifier: MIT */
#include "access/peer.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/file.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77 /* Linux 6.5 */
#endif

const char *const level_names[LEVEL_COUNT] = { "user", "group", "root" };

static int peer_in_group(int socket, gid_t group)
{
	CLEANUP(freep) gid_t *groups = NULL;
	socklen_t size = 0;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0)
		return 0;
	if (errno != ERANGE)
		return -errno;
	groups = malloc(size); /* up to 256K */
	if (!groups)
		return -ENOMEM;
	if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
		return -errno;

	for (size_t i = 0; i < size / sizeof(*groups); i++)
		if (groups[i] == group)
			return 1;
	return 0;
}

static ino_t namespace_of(const char *process, const char *kind)
{
	struct stat st;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%s/ns/%s", process, kind);
	return stat(path, &st) == 0 ? st.st_ino : 0;
}

/* For when we may not look at its namespace. One that maps every id to itself counts as ours. */
static bool maps_all_ids(const char *process)
{
	CLEANUP(buf_done) struct buf map = { 0 };
	char path[64];

	snprintf(path, sizeof(path), "/proc/%s/uid_map", process);
	return file_read(AT_FDCWD, path, 4096, &map) == 0 &&
	       streq(buf_string(&map), "         0          0 4294967295\n");
}

/* Once the process that connected is gone, its pid says nothing about it. */
static bool peer_has_exited(int socket)
{
	CLEANUP(closep) int pidfd = -1;
	socklen_t size = sizeof(pidfd);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &size) < 0)
		return errno == ESRCH || errno == EINVAL;
	return poll(&(struct pollfd){ pidfd, POLLIN }, 1, 0) == 1;
}

/* Returns whether it is in the daemon's user namespace, so that uid 0 means root. */
static bool peer_find_namespaces(struct peer *peer, int socket)
{
	ino_t pid_ns;
	char pid[16];
	bool native;

	/* It is outside our pid namespace, so it is no process that a user here has sandboxed. */
	if (!peer->pid)
		return true;

	snprintf(pid, sizeof(pid), "%d", peer->pid);
	peer->user_ns = namespace_of(pid, "user");
	pid_ns = namespace_of(pid, "pid");
	peer->shares_pids = !pid_ns || pid_ns == namespace_of("self", "pid");
	native = peer->user_ns ? peer->user_ns == namespace_of("self", "user") : maps_all_ids(pid);

	if (!peer_has_exited(socket))
		return native;
	peer->user_ns = 0;
	peer->shares_pids = false;
	return false;
}

int peer_identify(struct peer *ret, int socket, gid_t group, bool trust_own_uid, struct error *err)
{
	struct ucred cred;
	socklen_t size = sizeof(cred);
	int member = 0;
	bool native;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &cred, &size) < 0)
		member = -errno;
	else if (group != NO_GROUP)
		member = cred.gid == group ? 1 : peer_in_group(socket, group);
	if (member < 0)
		return error_set(err, member, REASON_FAILED, "cannot tell who you are: %s",
				 strerror(-member));

	*ret = (struct peer){
		.uid = cred.uid,
		.gid = cred.gid,
		.pid = cred.pid,
		.level = member ? LEVEL_GROUP : LEVEL_USER,
		.member_of = member ? group : NO_GROUP,
	};
	native = peer_find_namespaces(ret, socket);
	if (native && (cred.uid == 0 || (trust_own_uid && cred.uid == geteuid())))
		ret->level = LEVEL_ROOT;
	return 0;
}
