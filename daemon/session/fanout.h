/* SPDX-License-Identifier: MIT */
/* Passes the records of a session's sampler and target to its views, its history and its meter. */
#pragma once

#include "session/private.h"

extern const struct listener_ops fanout_ops;
/* The same for a session that has a pid namespace. */
extern const struct listener_ops fanout_inner_ops;

/* Puts a record that the session itself has made into its stream. */
void fanout_put(struct session *session, struct record *record);
void fanout_state(struct session *session, const struct state_record *state);
void fanout_count_unsampled(struct session *session, enum unsampled cause, uint64_t ns);
/* Reports for how long the events have been without a counter since the last time. */
void fanout_count_missed(struct session *session);
/* Queues all that has been encoded for every watcher. */
void fanout_flush(struct session *session);
/* Sets how often its rings are drained, and which views are charged, by who is watching. */
void fanout_pace(struct session *session);
/* Tells the sampler which processes read it, when it or a watcher is new. */
void fanout_name_watchers(struct session *session);
