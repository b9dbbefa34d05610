/* SPDX-License-Identifier: MIT */
/* What the daemon tells systemd. Without $NOTIFY_SOCKET, these functions do nothing. */
#pragma once

#include "session/sessions.h"

struct notify {
	const struct sessions *sessions;
	bool supervised;
	int spare; /* sd_notify() opens a socket each time, and there may be no other descriptor */
	struct event *watchdog, *update;
	uint64_t interval; /* between two pings of the watchdog */
	uint64_t told[STATE_COUNT]; /* sessions, as of the last status */
	struct buf trouble;
};

/* Starts feeding the watchdog, if there is one: the only timer of an idle daemon. */
void notify_init(struct notify *notify, const struct sessions *sessions);
void notify_done(struct notify *notify);

/* After the start or a reload. @trouble, or NULL, stays in the status until the next call. */
void notify_ready(struct notify *notify, const char *trouble);
void notify_reloading(void);
void notify_stopping(struct notify *notify);
/* After each turn of the loop: updates the status line soon, if the sessions have changed. */
void notify_turn(struct notify *notify);
