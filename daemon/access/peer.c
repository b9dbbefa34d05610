/* SPDX-License-Identifier: MIT */
#include "access/peer.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>

#include "access/namespace.h"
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

/* For when we may not look at its namespace. One that maps every id to itself counts as ours. */
static bool maps_all_ids(int task)
{
	CLEANUP(buf_done) struct buf map = { 0 };

	return file_read(task, "uid_map", 4096, &map) == 0 &&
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

/* Returns the highest level that its namespaces leave it. */
static enum level peer_find_namespaces(struct peer *peer, int socket)
{
	CLEANUP(buf_done) struct buf status = { 0 };
	CLEANUP(closep) int task = -1;
	struct peer found = *peer;
	uid_t file_owner = 0;
	bool native;

	/* It is outside our pid namespace, so it is no process that a user here has sandboxed. */
	if (!peer->pid)
		return LEVEL_ROOT;

	task = task_open((uint32_t)peer->pid, (uint32_t)peer->pid, &status, &file_owner);
	if (task < 0)
		return LEVEL_USER;
	while (status_id(buf_string(&status), "\nNSpid:", found.pid_depth + 1))
		found.pid_depth++;
	found.shares_pids = !found.pid_depth;
	found.pid_ns = found.pid_depth ? namespace_of(task, "ns/pid") : 0;
	found.user_ns = namespace_of(task, "ns/user");
	native = found.user_ns ? found.user_ns == namespace_of(AT_FDCWD, "/proc/self/ns/user")
			       : maps_all_ids(task);
	/* Those from a privileged program that it has run since it connected do not count. */
	if (!native && file_owner == peer->uid)
		found.capabilities =
			strtoull(status_value(buf_string(&status), "\nCapEff:\t") ?: "", NULL, 16);
	if (peer_has_exited(socket))
		return LEVEL_USER;

	*peer = found;
	return native ? LEVEL_ROOT : found.pid_depth ? LEVEL_USER : LEVEL_GROUP;
}

int peer_identify(struct peer *ret, int socket, gid_t group, bool trust_own_uid, struct error *err)
{
	struct ucred cred;
	socklen_t size = sizeof(cred);
	int member = 0;
	enum level most;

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
	most = peer_find_namespaces(ret, socket);
	ret->level = MIN(ret->level, most);
	if (most == LEVEL_ROOT && (cred.uid == 0 || (trust_own_uid && cred.uid == geteuid())))
		ret->level = LEVEL_ROOT;
	return 0;
}
