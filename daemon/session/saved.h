/* SPDX-License-Identifier: MIT */
/* Named system-wide sessions, saved so that they come back after a restart or a crash. */
#pragma once

#include "session/session.h"

/* With a NULL @folder nothing is saved. Fails only if another daemon uses the folder. */
int saved_new(struct saved **ret, struct daemon *daemon, const char *folder, struct error *err);
struct saved *saved_free(struct saved *saved);
/* Starts the saved sessions. A file that cannot be read whole is set aside, not overwritten. */
void saved_restore(struct saved *saved);

/* @session has changed; writes the file if it is of the kind that is saved. */
void saved_note(const struct session *session);
/* If the last write failed, tries once more now. */
void saved_retry(struct saved *saved);
/* Why @session, which ought to be saved, would not come back; else NULL. */
const char *saved_trouble(const struct session *session);
/* The same for any session. */
const char *saved_state_trouble(const struct saved *saved);
