/* SPDX-License-Identifier: MIT */
/* The daemon: one thread, one event loop, and everything that hangs off it. */
#pragma once

#include "metrics/metrics.h"
#include "notify.h"
#include "rpc/connection.h"

struct options {
	const char *config; /* NULL for the default, which may be missing */
	const char *socket; /* NULL for the default */
	const char *metrics; /* overrides the config's */
	const char *state_dir;
};

struct daemon {
	struct options options;
	struct config *config;
	struct sessions sessions;
	struct connections connections;
	struct server *server;
	struct metrics metrics;
	struct notify notify;
	struct event *signals[3], *deadline;
	enum {
		DAEMON_STARTING,
		DAEMON_RELOADING,
		DAEMON_SERVING,
		DAEMON_STOPPING,
		DAEMON_DONE,
	} phase;
	bool reload_asked;
	struct blocking *reading; /* the config, for a reload */
};

/* Reads the config as the daemon would. */
int daemon_load_config(const struct options *options, struct config **ret, struct error *err);
/* Opens the socket, and begins to start sessions. daemon_done() follows also after a failure. */
int daemon_start(struct daemon *daemon, const struct options *options, struct error *err);
/* Serves until SIGTERM or SIGINT, and then until the streams are written or time is up. */
int daemon_run(struct daemon *daemon, struct error *err);
void daemon_done(struct daemon *daemon);
