/* SPDX-License-Identifier: MIT */
/* Named system-wide sessions, saved so that they come back after a restart or a crash. */
#pragma once

#include "session/sessions.h"

/* With a NULL @folder nothing is saved. Fails only if another daemon uses the folder. */
int saved_new(struct saved **ret, struct sessions *sessions, const char *folder, struct error *err);
void saved_free(struct saved *saved);

/* The file's entries, or NULL. A file that cannot be read whole is set aside, not overwritten. */
struct json_object *saved_read(struct saved *saved);
/* Keeps an entry in the file, although it has no session. */
void saved_keep(struct saved *saved, struct json_object *entry);
/* From now on the file is written, or no longer is. Stopping first retries a failed write. */
void saved_follow_sessions(struct saved *saved, bool on);

/* @session has changed. Begins to write the file if it is of the kind that is saved. */
void saved_note(struct session *session);
/* Whether a write is under way. */
bool saved_is_busy(const struct saved *saved);
/* Why @session, which ought to be saved, would not come back; else NULL. */
const char *saved_trouble(const struct session *session);
/* The same for any session. */
const char *saved_state_trouble(const struct saved *saved);
