/* SPDX-License-Identifier: MIT */
/* The config file. */
#pragma once

#include "spec/spec.h"

#define CONFIG_SIZE_MAX MIB
#define SESSION_NAME_MAX 64
#define KEEP_MAX (86400 * NS_PER_S)
#define NO_GROUP ((gid_t)-1)

/* The max_ ones are per user, and do not bind root. */
struct limits {
	uint64_t max_connections, max_sessions, max_descriptors;
	uint64_t max_ring_memory, max_queue_memory;
	uint64_t max_sample_rate;
	uint64_t max_view_time; /* ns in a second */
	uint64_t max_bts_time; /* ns in any hour */
	uint64_t total_memory; /* rings and queues of all those users together */
	uint64_t queue_size; /* of each watcher */
	uint64_t history_size; /* of each session */
};

struct session_config {
	char *name;
	struct spec spec;
	uint64_t keep;
	char *file; /* to replay */
	bool wait; /* for the first watcher */
};

struct config {
	char *group;
	gid_t gid; /* NO_GROUP if there is no such group */
	bool group_only; /* users = group */
	bool kernel_breakpoints;
	char *metrics; /* HOST:PORT, or NULL for off */
	struct limits limits;
	struct session_config *sessions;
	size_t n_sessions;
};

/* Changes @text, which has a NUL after @len bytes. A `file` is relative to @path. */
int config_parse(struct config **ret, const char *path, char *text, size_t len, struct error *err);
/* With @optional, a file that does not exist is an empty one. */
int config_load(struct config **ret, const char *path, bool optional, struct error *err);
struct config *config_free(struct config *config);
DEFINE_CLEANUP(struct config, config_free)

/* Takes HOST:PORT or "off", as the key `metrics` does. */
int config_set_metrics(struct config *config, const char *value, struct error *err);
const struct session_config *config_session(const struct config *config, const char *name);
struct json_object *limits_to_json(const struct limits *limits);

int session_name_check(const char *name, struct error *err);
void session_config_copy(struct session_config *ret, const struct session_config *from);
void session_config_done(struct session_config *session);
