/* SPDX-License-Identifier: MIT */
/* The daemon: one thread, one event loop, and everything that hangs off it. */
#pragma once

#include "core/config.h"
#include "core/log.h"
#include "target/poller.h"

struct options {
	const char *config; /* NULL for the default, which may be missing */
	const char *socket; /* NULL for the default */
	const char *metrics; /* overrides the config's */
	const char *state_dir;
};

struct daemon {
	struct options options;
	struct config *config;
	struct event_base *base;
	struct poller poller;
	struct stats stats;

	struct list sessions, watchers, connections;
	struct list meters; /* of the config's sessions, past and present */
	struct table accounts; /* by uid */
	uint64_t n_connections;
	uint64_t max_descriptors; /* of the process */
	uint64_t queued; /* bytes in the queues and histories of all users who have quotas */
	uint64_t last_record, last_stream; /* the numbers that were given out */
	uint64_t turn; /* of the event loop */

	struct server *server;
	struct saved *saved;
	struct metrics *metrics;
	struct notify *notify;
	struct kallsyms *kallsyms; /* while a feed needs it */
	struct event *signals[3], *deadline, *tidy;
	struct log_limit refusal_limit, audit_limit, dump_limit;
	uint64_t capabilities; /* those that it kept */
	bool stopping, done;
};

/* Reads the config as the daemon would. */
int daemon_load_config(const struct options *options, struct config **ret, struct error *err);
/* Gets ready to serve. daemon_done() follows also after a failure. */
int daemon_start(struct daemon *daemon, const struct options *options, struct error *err);
/* Serves until SIGTERM or SIGINT, and then until the streams are written or time is up. */
int daemon_run(struct daemon *daemon, struct error *err);
/* A stream is over: soon gives the memory of its queue back to the system. */
void daemon_tidy(struct daemon *daemon);
void daemon_done(struct daemon *daemon);
