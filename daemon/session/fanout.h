/* SPDX-License-Identifier: MIT */
/* The records of a session's sampler and target, on their way to its feeds and its history. */
#pragma once

#include "session/session.h"

extern const struct listener_ops fanout_ops;

/* Puts a record of the session's own into its stream, and releases @json. */
void fanout_json(struct session *session, enum record_type type, struct json_object *json);
/* Says for how long the events have been without a counter since the last time. */
void fanout_book_missed(struct session *session);
/* Queues all that has been taken in for every watcher. */
void fanout_settle(struct session *session);
/* Sets how often its rings are drained, by the spec and by whether anyone is watching. */
void fanout_pace(struct session *session);
/* Tells the sampler which processes read it, when it or a watcher is new. */
void fanout_name_watchers(struct session *session);
