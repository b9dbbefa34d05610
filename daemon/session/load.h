/* SPDX-License-Identifier: MIT */
/* The sessions that the daemon starts by itself: those of the config, and those that were saved. */
#pragma once

#include "session/sessions.h"

/*
 * Begins to make the config's sessions what the config says, touching only those that differ. One
 * that cannot start is in `error`; one that cannot be changed runs on as it was. Both are logged.
 * Only the second sets sessions->load_error, since no state shows it.
 */
void sessions_load_config(struct sessions *sessions);
/* Begins to start the saved sessions. */
void sessions_load_saved(struct sessions *sessions);
/* Whether either is still under way. The config must not be replaced meanwhile. */
bool sessions_are_loading(const struct sessions *sessions);
