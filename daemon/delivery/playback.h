/* SPDX-License-Identifier: MIT */
/* Plays a history, as it was when asked for, to one watcher at that watcher's pace. */
#pragma once

#include "delivery/view_stream.h"
#include "delivery/history.h"

struct playback;

/* Of the records from the time @since on whose clock time is in @window. It outlives the history's
 * session. */
int playback_new(struct playback **ret, struct history *history,
		 struct view_stream_request *request, uint64_t since, struct window window,
		 struct account *payer, struct error *err);
struct playback *playback_free(struct playback *playback);

/* The `realtime_offset_ns` of its header. */
int64_t playback_realtime_offset(const struct playback *playback);
/* Begins with the lines of @opening. */
void playback_start(struct playback *playback, struct watcher *watcher, const struct buf *opening);
/* Goes on, if the watcher has room. */
void playback_kick(struct playback *playback);
