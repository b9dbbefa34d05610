/* SPDX-License-Identifier: MIT */
/*
 * The file is replaced by a rename, so it is always whole. Its content is synced before the rename
 * and its folder after, so it survives a power cut. That can take seconds, so a thread does it
 * while the loop goes on.
 */
#include "session/saved.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/file.h"
#include "core/blocking.h"
#include "session/private.h"
#include "session/saved_format.h"

#define FILE_NAME "sessions.json"
#define NEW_NAME "sessions.json.new"
#define RETRY (5 * NS_PER_S)
#define SAVED_KEY BIT(41) /* no user's */

struct saved {
	struct blocking call; /* writes @text, and sets @result */
	struct sessions *sessions;
	char *folder;
	int fd;
	bool writable; /* the file has been read or set aside, so it may be replaced */
	bool on;
	struct json_object *dormant; /* entries that were not restored, and are kept all the same */
	struct event *timer;
	struct buf text, next;
	int result;
	struct error trouble; /* empty if all is well */
};

static void saved_release(struct blocking *call)
{
	struct saved *saved = container_of(call, struct saved, call);

	closep(&saved->fd);
	buf_done(&saved->text);
	buf_done(&saved->next);
	json_object_put(saved->dormant);
	event_drop(saved->timer);
	free(saved->folder);
	free(saved);
}

void saved_free(struct saved *saved)
{
	blocking_free(saved ? &saved->call : NULL);
}

DEFINE_CLEANUP(struct saved, saved_free)

static bool is_saved_kind(const struct session *session)
{
	return session->kind == SESSION_NAMED && spec_is_wide(&session->spec);
}

const char *saved_state_trouble(const struct saved *saved)
{
	return saved->trouble.message[0] ? saved->trouble.message : NULL;
}

const char *saved_trouble(const struct session *session)
{
	return is_saved_kind(session) && session->state != STATE_ENDED
		       ? saved_state_trouble(session->sessions->saved)
		       : NULL;
}

static void saved_fail(struct saved *saved, const char *what, int code)
{
	const bool news = !saved->trouble.message[0];

	error_format(
		&saved->trouble, REASON_FAILED,
		"named system-wide sessions will not come back after a restart: cannot %s %s: %s",
		what, saved->folder, strerror(-code));
	if (news)
		log_line(LOG_WARNING, "%s", saved->trouble.message);
}

static struct json_object *saved_to_json(const struct saved *saved)
{
	struct json_object *json = json_object_new_object(), *list;

	json_set_uint(json, "format", SAVED_FORMAT);
	list = json_set(json, "sessions", json_object_new_array());
	sessions_for_each(session, saved->sessions) {
		const bool idle = session->state == STATE_PAUSED || session->state == STATE_ERROR;
		const struct saved_session entry = {
			session->name,
			session->access.owner,
			session->spec,
			session->history ? session->history->keep : 0,
			/* One that never began is tried again at the next start. */
			idle && (session->config.gen || session->state == STATE_PAUSED ||
				 session->latched)
				? session_state_names[session->state]
				: "running",
			idle ? session->reason : NULL,
		};

		if (is_saved_kind(session) && session->state != STATE_ENDED && session->state_since)
			json_append(list, saved_session_to_json(&entry));
	}
	json_for_each(entry, saved->dormant)
		json_append(list, json_object_get(entry));
	return json;
}

static int replace_file(int folder, const struct buf *text)
{
	CLEANUP(closep)
	int fd = openat(folder, NEW_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC,
			0600);

	if (fd < 0 || file_write_all(fd, text->data, text->len) < 0 || fsync(fd) < 0 ||
	    close(STEAL_FD(fd)) < 0 || renameat(folder, NEW_NAME, folder, FILE_NAME) < 0)
		return -errno;
	/* Some file systems cannot sync a folder. */
	return fsync(folder) < 0 && errno != EINVAL ? -errno : 0;
}

static void saved_write(struct blocking *call)
{
	struct saved *saved = container_of(call, struct saved, call);

	saved->result = saved->text.failed ? -ENOMEM : replace_file(saved->fd, &saved->text);
	if (saved->result < 0)
		unlinkat(saved->fd, NEW_NAME, 0);
	buf_done(&saved->text);
}

bool saved_is_busy(const struct saved *saved)
{
	return saved->call.running || saved->next.len || saved->next.failed;
}

static void saved_write_next(struct saved *saved)
{
	if (saved->call.running || !saved_is_busy(saved))
		return;
	SWAP(saved->text, saved->next);
	blocking_start(&saved->call);
}

static void saved_begin(struct saved *saved)
{
	CLEANUP(json_object_putp) struct json_object *json = NULL;

	if (!saved->writable || !saved->on)
		return;
	json = saved_to_json(saved);
	buf_done(&saved->next);
	buf_add_json(&saved->next, json);
	saved_write_next(saved);
}

static void saved_written(struct blocking *call)
{
	struct saved *saved = container_of(call, struct saved, call);

	if (saved->result < 0) {
		saved_fail(saved, "write to", saved->result);
		timer_arm(saved->timer, RETRY);
	} else {
		saved->trouble.message[0] = '\0';
	}
	saved_write_next(saved);
}

static void saved_retry(int fd, short what, void *saved)
{
	if (saved_state_trouble(saved))
		saved_begin(saved);
}

void saved_follow_sessions(struct saved *saved, bool on)
{
	saved_retry(-1, 0, saved);
	saved->on = on;
}

/* A session that has begun replaces a saved one of its name that was not restored. */
static void saved_supersede(struct saved *saved, const struct session *session)
{
	for (size_t i = json_length(saved->dormant); session->target && i--;) {
		struct json_object *entry = json_object_array_get_idx(saved->dormant, i);

		if (json_get_uint(entry, "uid") == session->access.owner.uid &&
		    streq(json_get_string(entry, "name"), session->name))
			json_object_array_del_idx(saved->dormant, i, 1);
	}
}

void saved_note(struct session *session)
{
	struct saved *saved = session->sessions->saved;

	if (!is_saved_kind(session))
		return;
	saved_supersede(saved, session);
	saved_begin(saved);
	session->unsaved = true;
}

void saved_keep(struct saved *saved, struct json_object *entry)
{
	json_append(saved->dormant, json_object_get(entry));
}

static void saved_set_aside(struct saved *saved, const char *why)
{
	char name[64];

	snprintf(name, sizeof(name), FILE_NAME ".%" PRIu64, clock_ns(CLOCK_REALTIME) / NS_PER_MS);
	if (renameat(saved->fd, FILE_NAME, saved->fd, name) < 0) {
		saved_fail(saved, "read or move the file in", -errno);
		return;
	}
	log_line(LOG_ERR, "cannot restore the sessions in %s/" FILE_NAME ": %s; it is kept as %s",
		 saved->folder, why, name);
	saved->writable = true;
}

struct json_object *saved_read(struct saved *saved)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	struct json_object *entries = NULL;
	struct error err;
	int r;

	if (saved->fd < 0)
		return NULL;
	r = file_read(saved->fd, FILE_NAME, SAVED_SIZE_MAX, &text);
	if (r == -EFBIG)
		saved_set_aside(saved, "it is larger than 64M");
	else if (r != -ENOENT && (r < 0 || saved_parse(text.data, text.len, &entries, &err) < 0))
		saved_set_aside(saved, r < 0 ? strerror(-r) : err.message);
	else
		saved->writable = true;
	return entries;
}

int saved_new(struct saved **ret, struct sessions *sessions, const char *folder, struct error *err)
{
	CLEANUP(saved_freep) struct saved *saved = calloc(1, sizeof(*saved));

	*saved = (struct saved){ { saved_write, saved_written, saved_release, SAVED_KEY },
				 sessions,
				 strdup(folder ?: ""),
				 -1 };
	saved->dormant = json_object_new_array();
	saved->timer = timer_new(saved_retry, saved);

	if (!folder)
		error_format(&saved->trouble, REASON_FAILED,
			     "named system-wide sessions will not come back after a restart: dsd "
			     "runs without a --state-dir");
	else if ((mkdir(folder, 0700) < 0 && errno != EEXIST) ||
		 (saved->fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
		saved_fail(saved, "open", -errno);
	else if (flock(saved->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return error_set(
			err, -EBUSY, REASON_BUSY,
			"another dsd is running with the state folder %s; stop it, or give "
			"this one another --state-dir",
			folder);

	*ret = STEAL(saved);
	return 0;
}
