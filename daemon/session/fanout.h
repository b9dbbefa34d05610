/* SPDX-License-Identifier: MIT */
/* The records of a session's tap and scope, on their way to its feeds and its history. */
#pragma once

#include "session/session.h"

extern const struct listener_ops intake_ops;

/* Puts a record of the session's own into its stream, and releases @json. */
void intake_json(struct session *session, enum record_type type, struct json_object *json);
/* Says for how long the events have been without a counter since the last time. */
void intake_book_missed(struct session *session);
/* Queues all that has been taken in for every watcher. */
void intake_settle(struct session *session);
/* Sets how often its rings are drained, by the spec and by whether anyone is watching. */
void intake_pace(struct session *session);
