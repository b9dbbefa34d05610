/* SPDX-License-Identifier: MIT */
/* The log: structured entries in the journal under systemd, else lines on stderr. */
#pragma once

#include <sys/types.h>
#include <syslog.h>

#include "base/util.h"

/* Who did what. A member that is NULL or 0 is left out. */
struct audit {
	const char *action; /* start, set, refuse, ... */
	const char *session, *method, *reason;
	bool has_client;
	uid_t uid;
	pid_t pid;
};

/* Lets @burst messages through in each @interval. Zeroed is ready. */
struct log_limit {
	uint64_t since, count;
};

void log_open(void);
PRINTF(3, 4) void log_audit(int priority, const struct audit *audit, const char *format, ...);
#define log_line(priority, ...) log_audit(priority, &(struct audit){ 0 }, __VA_ARGS__)
bool log_limit_allows(struct log_limit *limit, uint64_t burst, uint64_t interval);
