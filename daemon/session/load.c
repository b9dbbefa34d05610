/* SPDX-License-Identifier: MIT */
#include "session/load.h"

#include "delivery/meter.h"
#include "session/change.h"
#include "session/names.h"
#include "session/saved.h"
#include "session/saved_format.h"
#include "session/session.h"
#include "session/state.h"

static void load_start(struct session *session,
		       void (*done)(struct waiter *, struct session *, int, const struct error *))
{
	session->stays = true;
	session->loading.done = done;
	change_submit(session, &(struct change_request){ CHANGE_START }, &session->loading);
}

static void load_started(struct waiter *waiter, struct session *session, int r,
			 const struct error *err)
{
	if (r < 0)
		session_log(session, LOG_ERR, "error", "cannot start: %s", err->message);
	else if (session->state != STATE_WAITING || session_is_replay(session))
		session_log(session, LOG_INFO, "start", "is started from the config");
}

static void load_section(struct sessions *sessions, const struct session_config *section)
{
	const struct session_request request = {
		.kind = SESSION_CONFIG,
		.name = section->name,
		.owner = &(struct peer){ .level = LEVEL_ROOT, .member_of = NO_GROUP },
		.spec = &section->spec,
		.keep = section->keep,
	};
	struct session *session;
	struct error err;

	if (session_new(&session, sessions, &request, &err) < 0) {
		log_line(LOG_ERR, "session %s cannot start: %s", section->name, err.message);
		return;
	}
	session_config_copy(&session->configured, section);
	session->meter = meter_get(&sessions->meters, sessions->config, section->name);
	load_start(session, load_started);
}

/* Whether the session cannot become @section by a barrier. */
static bool needs_restart(const struct session *session, const struct session_config *section)
{
	const struct session_config *old = &session->configured;

	if (old->file || section->file)
		return !old->file || !section->file || !streq(old->file, section->file) ||
		       old->wait != section->wait ||
		       (!session->target && session->state != STATE_ENDED);
	return !session->target || !spec_same_pids(&old->spec, &section->spec);
}

static void load_changed(struct waiter *waiter, struct session *session, int r,
			 const struct error *err)
{
	const struct session_config *section =
		config_session(session->sessions->config, session->name);

	if (r < 0) {
		session_log(session, LOG_ERR, "error", "runs on as it was: %s", err->message);
		error_format(&session->sessions->load_error, err->reason,
			     "session %s runs on as it was: %s", session->name, err->message);
		return;
	}
	session_log(session, LOG_INFO, "set", "is reprogrammed from the config");
	session_keep(session, section->keep);
	session_config_done(&session->configured);
	session_config_copy(&session->configured, section);
}

static void load_change(struct session *session, const struct session_config *section)
{
	CLEANUP(spec_done) struct spec spec = { 0 };

	if (spec_equal(&session->configured.spec, &section->spec)) {
		session_keep(session, section->keep);
		return;
	}
	spec_copy(&spec, &section->spec);
	if (!spec.n_pids && !spec_is_wide(&spec))
		spec_set(&spec, SPEC_ALL_CPUS, "yes", NULL);
	session->loading.done = load_changed;
	change_submit(session, &(struct change_request){ CHANGE_SET, CAUSE_RELOAD, &spec },
		      &session->loading);
}

void sessions_load_config(struct sessions *sessions)
{
	const struct config *config = sessions->config;

	sessions->load_error.message[0] = '\0';
	/* First those that go, so that their counters are free. */
	sessions_for_each(session, sessions) {
		const struct session_config *section = config_session(config, session->name);

		if (session->kind != SESSION_CONFIG)
			continue;
		if (!section)
			session_log(session, LOG_INFO, "stop", "is gone from the config");
		if (!section || needs_restart(session, section))
			change_discard(session);
	}

	for (size_t i = 0; i < config->n_sessions; i++) {
		struct session *session =
			session_find_configured(sessions, config->sessions[i].name);

		if (session)
			load_change(session, &config->sessions[i]);
		else
			load_section(sessions, &config->sessions[i]);
	}
}

static void load_restored(struct waiter *waiter, struct session *session, int r,
			  const struct error *err)
{
	session_log(session, session->state == STATE_ERROR ? LOG_WARNING : LOG_INFO, "restore",
		    "is back, %s%s%s", session_state_names[session->state],
		    session->reason ? ": " : "", session->reason ?: "");
}

static int load_entry(struct sessions *sessions, const struct saved_session *entry,
		      struct error *err)
{
	const struct session_request request = { SESSION_NAMED, entry->name, &entry->owner,
						 &entry->spec, entry->keep };
	struct session *session;
	int r;

	if (entry->owner.level == LEVEL_GROUP && entry->owner.member_of != sessions->config->gid)
		return error_set(err, -EACCES, REASON_DENIED,
				 "its owner's group is no longer the daemon's");
	r = session_check_name(sessions, &entry->owner, entry->name, err)
		    ?: session_new(&session, sessions, &request, err);
	if (r)
		return r;

	session->latched = streq(entry->state, "error");
	if (streq(entry->state, "running")) {
		load_start(session, load_restored);
	} else {
		session_enter(session, session->latched ? STATE_ERROR : STATE_PAUSED, entry->reason,
			      now_ns());
		load_restored(NULL, session, 0, NULL);
	}
	return 0;
}

void sessions_load_saved(struct sessions *sessions)
{
	CLEANUP(json_object_putp) struct json_object *entries = saved_read(sessions->saved);

	json_for_each(json, entries) {
		struct saved_session entry;
		struct error err;

		if (saved_session_parse(json, &entry, &err) < 0 ||
		    load_entry(sessions, &entry, &err) < 0) {
			log_line(LOG_WARNING, "session %u/%s is not restored, but stays saved: %s",
				 entry.owner.uid, entry.name, err.message);
			saved_keep(sessions->saved, json);
		}
		spec_done(&entry.spec);
	}
}

bool sessions_are_loading(const struct sessions *sessions)
{
	sessions_for_each(session, sessions)
		if (session->loading.change ||
		    (session->kind == SESSION_CONFIG && session->discarded))
			return true;
	return false;
}
