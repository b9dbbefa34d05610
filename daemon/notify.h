/* SPDX-License-Identifier: MIT */
/* What the daemon tells systemd. Without $NOTIFY_SOCKET it all does nothing. */
#pragma once

#include "base/error.h"

struct daemon;
struct notify;

/* Starts feeding the watchdog, if there is one: the only timer of an idle daemon. */
int notify_new(struct notify **ret, struct daemon *daemon, struct error *err);
struct notify *notify_free(struct notify *notify);

/* After the start or a reload. @trouble, or NULL, stays in the status until the next call. */
void notify_ready(struct notify *notify, const char *trouble);
void notify_reloading(struct notify *notify);
void notify_stopping(struct notify *notify);
/* After each turn of the loop: has the status line follow the sessions. */
void notify_turn(struct notify *notify);
