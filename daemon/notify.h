/* SPDX-License-Identifier: MIT */
/* What the daemon tells systemd. Without $NOTIFY_SOCKET, these functions do nothing. */
#pragma once

#include "session/sessions.h"

struct notify;

/* Starts feeding the watchdog, if there is one: the only timer of an idle daemon. */
struct notify *notify_new(const struct sessions *sessions);
struct notify *notify_free(struct notify *notify);

/* After the start or a reload. @trouble, or NULL, stays in the status until the next call. */
void notify_ready(struct notify *notify, const char *trouble);
void notify_reloading(struct notify *notify);
void notify_stopping(struct notify *notify);
/* After each turn of the loop: updates the status line soon, if the sessions have changed. */
void notify_turn(struct notify *notify);
