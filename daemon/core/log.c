/* SPDX-License-Identifier: MIT */
#include "core/log.h"

#include <inttypes.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/text.h"

#define JOURNAL_BUFFER (8 << 20) /* as far as net.core.wmem_max allows */
#define JOURNAL_WAIT_NS (5 * NS_PER_S)

static int journal = -1;

static int send_to_journal(const char *data, size_t len)
{
	static const struct sockaddr_un to = { AF_UNIX, "/run/systemd/journal/socket" };

	if (sendto(journal, data, len, MSG_NOSIGNAL, (const struct sockaddr *)&to, sizeof(to)) < 0)
		return -errno;
	return 0;
}

/*
 * journald looks up an entry's unit in /proc, so `journalctl -u dsd` would miss the error of a
 * process that has exited. Once it has read an empty datagram, it is done with those before.
 */
static void wait_for_journal(void)
{
	const uint64_t deadline = now_ns() + JOURNAL_WAIT_NS;
	int unread;

	send_to_journal("", 0);
	while (ioctl(journal, SIOCOUTQ, &unread) == 0 && unread && now_ns() < deadline)
		usleep(1000);
}

void log_open(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	struct stat st;
	char ours[48];

	if (!stream || fstat(STDERR_FILENO, &st) < 0)
		return;
	snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
	if (streq(stream, ours))
		journal = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (journal < 0)
		return;
	setsockopt(journal, SOL_SOCKET, SO_SNDBUF, &(int){ JOURNAL_BUFFER }, sizeof(int));
	atexit(wait_for_journal);
}

/* A reader of stderr that has stalled loses lines; it must not stop the drains. */
static void write_stderr(const char *message)
{
	static uint64_t dropped;
	struct pollfd room = { STDERR_FILENO, POLLOUT };

	if (poll(&room, 1, 0) != 1) {
		dropped++;
		return;
	}
	if (dropped)
		fprintf(stderr, "dsd: %" PRIu64 " log lines were not read in time\n", dropped);
	dropped = 0;
	fprintf(stderr, "dsd: %s\n", message);
}

static void add_field(struct buf *fields, const char *name, const char *value)
{
	if (!value)
		return;
	buf_printf(fields, "%s=", name);
	buf_add_printable(fields, value);
	buf_puts(fields, "\n");
}

/*
 * sd_journal_sendv() waits for as long as journald does not read. Its protocol is a datagram with a
 * line for each field, given that no value holds a newline.
 */
static int write_journal(int priority, const struct audit *audit, const char *message)
{
	CLEANUP(buf_done) struct buf fields = { 0 };

	buf_printf(&fields, "MESSAGE=%s\nPRIORITY=%d\n", message, priority);
	add_field(&fields, "SYSLOG_IDENTIFIER", "dsd");
	add_field(&fields, "DSD_ACTION", audit->action);
	add_field(&fields, "DSD_SESSION", audit->session);
	add_field(&fields, "DSD_METHOD", audit->method);
	add_field(&fields, "DSD_REASON", audit->reason);
	if (audit->has_client)
		buf_printf(&fields, "DSD_CLIENT_UID=%u\n", audit->uid);
	if (audit->pid)
		buf_printf(&fields, "DSD_CLIENT_PID=%d\n", audit->pid);
	return send_to_journal(fields.data, fields.len);
}

void log_audit(int priority, const struct audit *audit, const char *format, ...)
{
	CLEANUP(buf_done) struct buf message = { 0 };
	char text[2048];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	buf_add_printable(&message, text);
	if (journal < 0 || write_journal(priority, audit, buf_string(&message)) < 0)
		write_stderr(buf_string(&message));
}

bool log_limit_allows(struct log_limit *limit, uint64_t burst, uint64_t interval)
{
	uint64_t now = now_ns();

	if (!limit->count || now - limit->since >= interval)
		*limit = (struct log_limit){ .since = now };
	return ++limit->count <= burst;
}
