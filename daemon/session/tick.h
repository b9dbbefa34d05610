/* SPDX-License-Identifier: MIT */
#pragma once

#include "session/session.h"

/* Acts on what the last drain has brought, and with @tick on the passing of time. May free it. */
void session_tick(struct session *session, bool tick);
