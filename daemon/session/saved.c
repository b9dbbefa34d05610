/* SPDX-License-Identifier: MIT */
/*
 * The file is replaced by a rename, so it is always whole. It is not synced: that could hold up the
 * drains for seconds, and only a power cut would tell the difference.
 */
#include "session/saved.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/file.h"
#include "session/names.h"
#include "session/saved_format.h"
#include "core/timer.h"

#define FILE_NAME "sessions.json"
#define NEW_NAME "sessions.json.new"
#define RETRY (5 * NS_PER_S)

struct saved {
	struct daemon *daemon;
	char *folder;
	int fd;
	bool active; /* the file has been read, so it may be written */
	struct json_object *dormant; /* entries that were not restored, and are kept all the same */
	struct event *retry;
	struct error trouble; /* empty if all is well */
};

struct saved *saved_free(struct saved *saved)
{
	if (!saved)
		return NULL;
	closep(&saved->fd);
	json_object_put(saved->dormant);
	event_drop(saved->retry);
	free(saved->folder);
	free(saved);
	return NULL;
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
		       ? saved_state_trouble(session->daemon->saved)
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
	list_for_each(struct session, session, &saved->daemon->sessions, in_daemon) {
		const bool idle = session->state == STATE_PAUSED || session->state == STATE_ERROR;
		const struct saved_session entry = {
			session->name,
			session->owner,
			session->spec,
			session->history ? session->history->keep : 0,
			/* One that never began is tried again at the next start. */
			idle && (session->gen || session->state == STATE_PAUSED || session->latched)
				? session_state_names[session->state]
				: "running",
			idle ? session->reason : NULL,
		};

		if (is_saved_kind(session) && session->state != STATE_ENDED && session->state_since)
			json_append(list, saved_session_to_json(&entry));
	}
	for (size_t i = 0; i < json_length(saved->dormant); i++)
		json_append(list, json_object_get(json_object_array_get_idx(saved->dormant, i)));
	return json;
}

static int saved_write(struct saved *saved)
{
	const uint64_t failures = json_failures();
	CLEANUP(json_object_putp) struct json_object *json = saved_to_json(saved);
	CLEANUP(buf_done) struct buf text = { 0 };
	CLEANUP(closep) int fd = -1;
	int r;

	buf_add_json(&text, json);
	if (text.failed || json_failures() != failures)
		return -ENOMEM;
	fd = openat(saved->fd, NEW_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC,
		    0600);
	r = fd < 0 ? -errno : file_write_all(fd, text.data, text.len);
	if (r >= 0 &&
	    (close(STEAL_FD(fd)) < 0 || renameat(saved->fd, NEW_NAME, saved->fd, FILE_NAME) < 0))
		r = -errno;
	if (r < 0)
		unlinkat(saved->fd, NEW_NAME, 0);
	return r;
}

static void saved_update(int fd, short what, void *context)
{
	struct saved *saved = context;
	int r;

	if (!saved->active || saved->daemon->stopping)
		return;
	r = saved_write(saved);
	if (r < 0) {
		saved_fail(saved, "write to", r);
		timer_arm(saved->retry, RETRY);
	} else {
		saved->trouble.message[0] = '\0';
	}
}

/* A session that has begun takes the place of a dormant one of its name. */
static void saved_supersede(struct saved *saved, const struct session *session)
{
	for (size_t i = json_length(saved->dormant); session->target && i--;) {
		struct json_object *entry = json_object_array_get_idx(saved->dormant, i);

		if (json_get_uint(entry, "uid") == session->owner.uid &&
		    streq(json_get_string(entry, "name"), session->name))
			json_object_array_del_idx(saved->dormant, i, 1);
	}
}

void saved_note(const struct session *session)
{
	struct saved *saved = session->daemon->saved;

	if (!saved || !is_saved_kind(session) || !session->in_daemon.next)
		return;
	saved_supersede(saved, session);
	saved_update(-1, 0, saved);
}

void saved_retry(struct saved *saved)
{
	if (saved_state_trouble(saved))
		saved_update(-1, 0, saved);
}

static int saved_start(struct saved *saved, struct saved_session *entry, struct error *err)
{
	struct daemon *daemon = saved->daemon;
	const struct session_request request = {
		.kind = SESSION_NAMED,
		.name = entry->name,
		.owner = &entry->owner,
		.spec = &entry->spec,
		.keep = entry->keep,
	};
	struct session *session, *ended;
	int r;

	if (entry->owner.level == LEVEL_GROUP && entry->owner.member_of != daemon->config->gid)
		return error_set(err, -EACCES, REASON_DENIED,
				 "its owner's group is no longer the daemon's");
	r = session_check_name(daemon, &entry->owner, entry->name, &ended, err);
	if (r >= 0)
		r = session_new(&session, daemon, &request, err);
	if (r < 0)
		return r;

	session->latched = streq(entry->state, "error");
	if (session->latched || streq(entry->state, "paused"))
		session_suspend(session, session->latched ? STATE_ERROR : STATE_PAUSED,
				entry->reason);
	else if (session_begin(session, err) < 0)
		session_suspend(session, STATE_ERROR, err->message);
	session_log(session, session->state == STATE_ERROR ? LOG_WARNING : LOG_INFO, "restore",
		    "is back, %s%s%s", session_state_names[session->state],
		    session->reason ? ": " : "", session->reason ?: "");
	return 0;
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
	saved->active = true;
}

void saved_restore(struct saved *saved)
{
	CLEANUP(json_object_putp) struct json_object *sessions = NULL;
	CLEANUP(buf_done) struct buf text = { 0 };
	struct error err;
	int r;

	if (saved->fd < 0)
		return;
	r = file_read(saved->fd, FILE_NAME, SAVED_SIZE_MAX, &text);
	if (r == -EFBIG) {
		saved_set_aside(saved, "it is larger than 64M");
		return;
	}
	if (r != -ENOENT && (r < 0 || saved_parse(text.data, text.len, &sessions, &err) < 0)) {
		saved_set_aside(saved, r < 0 ? strerror(-r) : err.message);
		return;
	}

	for (size_t i = 0; i < json_length(sessions); i++) {
		struct json_object *json = json_object_array_get_idx(sessions, i);
		struct saved_session entry;

		r = saved_session_parse(json, &entry, &err);
		if (r >= 0)
			r = saved_start(saved, &entry, &err);
		if (r < 0) {
			log_line(LOG_WARNING, "session %u/%s is not restored, but stays saved: %s",
				 entry.owner.uid, entry.name, err.message);
			json_append(saved->dormant, json_object_get(json));
		}
		spec_done(&entry.spec);
	}
	saved->active = true;
}

int saved_new(struct saved **ret, struct daemon *daemon, const char *folder, struct error *err)
{
	CLEANUP(saved_freep) struct saved *saved = calloc(1, sizeof(*saved));

	if (!saved)
		return error_oom(err);
	*saved = (struct saved){ daemon, strdup(folder ?: ""), -1 };
	saved->dormant = json_object_new_array();
	saved->retry = timer_new(daemon->base, saved_update, saved);
	if (!saved->folder || !saved->dormant || !saved->retry)
		return error_oom(err);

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
