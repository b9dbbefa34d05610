/* SPDX-License-Identifier: MIT */
/*
 * libevent keeps armed timers in a heap that it grows as they are armed, when there is no way left
 * to refuse a request. It never shrinks the heap, so that is grown when a timer is made.
 */
#include "core/timer.h"

#include <event2/event_struct.h>

#define LIBRARY_TIMERS 64 /* that evhttp may arm */

static size_t timers, room;

static bool timers_make_room(struct event_base *base, size_t wanted)
{
	CLEANUP(freep) struct event *fillers = calloc(wanted, sizeof(*fillers));
	size_t n = 0;

	while (fillers && n < wanted && evtimer_assign(&fillers[n], base, NULL, NULL) == 0 &&
	       evtimer_add(&fillers[n], &(struct timeval){ .tv_sec = 3600 }) == 0)
		n++;
	room = MAX(room, n);
	while (n)
		evtimer_del(&fillers[--n]);
	return room >= wanted;
}

struct event *timer_new(struct event_base *base, event_callback_fn callback, void *context)
{
	const size_t needed = timers + 1 + LIBRARY_TIMERS;
	struct event *timer;

	if (needed > room && !timers_make_room(base, 2 * needed))
		return NULL;
	timer = evtimer_new(base, callback, context);
	timers += !!timer;
	return timer;
}

void timer_kick(struct event *timer)
{
	if (!(timer->ev_evcallback.evcb_flags & EVLIST_ACTIVE))
		timer_arm(timer, 0);
}

struct event *event_drop(struct event *event)
{
	if (!event)
		return NULL;
	timers -= !event_get_events(event);
	event_free(event);
	return NULL;
}
