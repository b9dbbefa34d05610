/* SPDX-License-Identifier: MIT */
/* What the daemon does about a session without being asked. */
#pragma once

#include "session/private.h"

/* Acts on what the last drain has brought, and with @tick on the passing of time. */
void session_tick(struct listener *listener, bool tick);
/* Ends it; see struct change_request. A SESSION_RECORD is freed, and any other is kept. */
void tick_end(struct session *session, const char *reason, const char *message);
