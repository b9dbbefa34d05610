/* SPDX-License-Identifier: MIT */
/*
 * Where the files of a container lie outside it, from /proc/PID/mountinfo. An origin says that what
 * is under `at` in some container is under `folder`: a path within the file system on `device`, or
 * without that a whole path, such as a layer of an overlay. It is a hint, and proves nothing.
 */
#pragma once

#include "base/json.h"

/* Zeroed is empty. */
struct origins {
	struct json_object *all; /* by their text, the oldest first */
	size_t bytes;
	int64_t since; /* the clock time at which the history that gave them begins; or 0 */
	uint32_t pid; /* whose mounts were read last, */
	uint64_t read_at; /* and when */
	struct buf mounts;
};

void origins_done(struct origins *origins);
/* Learns where the file comes from that process @pid calls @path. False if that is gone. */
bool origins_learn(struct origins *origins, uint32_t pid, const char *path);

/* Sets the member `origins` of a header, unless there are none; and reads it. */
void origins_to_header(const struct origins *origins, struct json_object *header);
void origins_from_header(struct origins *origins, struct json_object *header);

/* Offers each place where this process may find a container's @path, until @try says true. */
bool origins_search(const struct origins *origins, const char *path,
		    bool (*try)(void *context, const char *place, bool in_layer), void *context);
