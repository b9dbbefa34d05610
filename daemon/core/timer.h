/* SPDX-License-Identifier: MIT */
/* Short forms of libevent. */
#pragma once

#include <event2/event.h>

#include "base/util.h"

/* With 0, fires in the next turn of the loop, after everything that is ready now. */
static inline void timer_arm(struct event *timer, uint64_t ns)
{
	struct timeval after = { (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S / NS_PER_US) };

	evtimer_add(timer, &after);
}

/*
 * Fires in this turn if it is due, else in the next. To arm a timer that is due puts it off, so
 * requests that armed it in every turn would keep it from ever firing.
 */
void timer_kick(struct event *timer);

/* A timer that can always be armed, or NULL. A process has one event loop. */
struct event *timer_new(struct event_base *base, event_callback_fn callback, void *context);
/* Frees a timer or any other event. */
struct event *event_drop(struct event *event);

/* A new event that is already added, or NULL. */
static inline struct event *event_watch(struct event_base *base, int fd, short what,
					event_callback_fn callback, void *context)
{
	struct event *event = event_new(base, fd, what, callback, context);

	return event && event_add(event, NULL) == 0 ? event : event_drop(event);
}
