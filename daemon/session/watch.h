/* SPDX-License-Identifier: MIT */
/* Watchers coming to a session and going. */
#pragma once

#include "delivery/playback.h"
#include "session/session.h"

struct watch_request {
	uint64_t fields;
	const char *where; /* or NULL */
	bool symbols, raw;
	uint64_t duration, last; /* ns, or 0 */
};

/* A stream that is ready to begin, so that the reply can go out first. Zeroed is none. */
struct watch {
	struct session *session;
	struct view_stream *stream; /* the session's, or if it is on no list a new one */
	struct playback *playback;
	struct event *timer;
	uint64_t duration;
	struct buf opening;
};

/* All that can fail. @watcher is not yet in use. */
int watch_prepare(struct watch *watch, struct session *session, struct watcher *watcher,
		  const struct watch_request *request, struct error *err);
/* No drain may come between watch_prepare() and this. */
void watch_begin(struct watch *watch, struct watcher *watcher);
void watch_done(struct watch *watch);

/* Ends one stream, after all that was produced so far. Its session ends if it is the owner's. */
void watch_stop(struct watcher *watcher, const char *reason);
/* Its queue has shrunk. */
void watch_progress(struct watcher *watcher);
/* Its connection is gone. */
void watch_leave(struct watcher *watcher);
