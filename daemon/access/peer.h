/* SPDX-License-Identifier: MIT */
/* Who a client is. It comes from the socket, never from a request. */
#pragma once

#include "core/config.h"

enum level {
	LEVEL_USER,
	LEVEL_GROUP,
	LEVEL_ROOT,
	LEVEL_COUNT,
};

extern const char *const level_names[LEVEL_COUNT];

struct peer {
	uid_t uid;
	gid_t gid;
	pid_t pid; /* for the log; 0 if unknown */
	enum level level;
	gid_t member_of; /* the group that gives it LEVEL_GROUP, or NO_GROUP */
	ino_t user_ns; /* 0 if unknown */
	bool shares_pids; /* it is known to be in the daemon's pid namespace */
	unsigned int pid_depth; /* how far its pid namespace is below the daemon's */
	ino_t pid_ns; /* that namespace, if it is below; else 0 */
	uint64_t capabilities; /* that it has in a user namespace of its own */
};

/* An ordinary user in a container learns of nothing outside it. */
static inline bool peer_is_confined(const struct peer *peer)
{
	return peer->pid_depth && peer->level == LEVEL_USER;
}

/* Members of @group get LEVEL_GROUP. With @trust_own_uid, the daemon's user gets LEVEL_ROOT. */
int peer_identify(struct peer *ret, int socket, gid_t group, bool trust_own_uid, struct error *err);
