/* SPDX-License-Identifier: MIT */
#include "notify.h"

#include <inttypes.h>
#include <sys/eventfd.h>
#include <systemd/sd-daemon.h>

#include "session/session.h"

/* So that clients who come and go cannot flood PID 1. */
#define STATUS_DELAY (250 * NS_PER_MS)

static void notify_hold_spare(struct notify *notify)
{
	notify->spare = notify->supervised ? eventfd(0, EFD_CLOEXEC) : -1;
}

static void notify_send(struct notify *notify, const char *assignments)
{
	CLEANUP(buf_done) struct buf status = { 0 };

	sessions_count(notify->sessions, notify->told);
	for (size_t state = 0; state < STATE_COUNT; state++)
		if (notify->told[state])
			buf_printf(&status, "%s%" PRIu64 " %s",
				   status.len ? ", " : "Sessions: ", notify->told[state],
				   session_state_names[state]);
	closep(&notify->spare);
	sd_notifyf(0, "%sSTATUS=%s%s", assignments,
		   status.len ? buf_string(&status) : "No sessions", buf_string(&notify->trouble));
	notify_hold_spare(notify);
}

static void notify_update(int fd, short what, void *context)
{
	notify_send(context, "");
}

static void notify_alive(int fd, short what, void *context)
{
	struct notify *notify = context;
	int r;

	closep(&notify->spare);
	r = sd_notify(0, "WATCHDOG=1");
	notify_hold_spare(notify);
	/* After a ping that was lost, a whole interval would be too late. */
	timer_arm(notify->watchdog, r < 0 ? notify->interval / 8 : notify->interval);
}

void notify_turn(struct notify *notify)
{
	uint64_t now[STATE_COUNT];

	if (!notify->supervised || notify->sessions->stopping ||
	    evtimer_pending(notify->update, NULL))
		return;
	sessions_count(notify->sessions, now);
	if (memcmp(now, notify->told, sizeof(now)) != 0)
		timer_arm(notify->update, STATUS_DELAY);
}

void notify_ready(struct notify *notify, const char *trouble)
{
	notify->trouble.len = 0;
	if (trouble) {
		buf_puts(&notify->trouble, ". The last reload failed: ");
		buf_add_printable(&notify->trouble, trouble);
	}
	notify_send(notify, "READY=1\n");
}

/* The time is for Type=notify-reload, which systemd has from version 253. */
void notify_reloading(void)
{
	sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, now_ns() / NS_PER_US);
}

void notify_stopping(struct notify *notify)
{
	evtimer_del(notify->update);
	sd_notify(0, "STOPPING=1\nSTATUS=Ending the streams");
}

void notify_done(struct notify *notify)
{
	event_drop(notify->watchdog);
	event_drop(notify->update);
	closep(&notify->spare);
	buf_done(&notify->trouble);
}

void notify_init(struct notify *notify, const struct sessions *sessions)
{
	uint64_t timeout_us;

	*notify = (struct notify){ sessions, .supervised = getenv("NOTIFY_SOCKET") };
	notify_hold_spare(notify);
	notify->watchdog = timer_new(notify_alive, notify);
	notify->update = timer_new(notify_update, notify);

	if (sd_watchdog_enabled(false, &timeout_us) > 0) {
		notify->interval = timeout_us / 2 * NS_PER_US;
		timer_arm(notify->watchdog, notify->interval);
	}
}
