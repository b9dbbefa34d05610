/* SPDX-License-Identifier: MIT */
#include "session/configured.h"

#include "metrics/meter.h"
#include "session/names.h"

static void configured_start(struct daemon *daemon, const struct session_config *section)
{
	const struct session_request request = {
		.kind = SESSION_CONFIG,
		.name = section->name,
		.owner = &(struct peer){ .level = LEVEL_ROOT, .member_of = NO_GROUP },
		.spec = &section->spec,
		.keep = section->keep,
	};
	struct session *session = NULL;
	struct error err;
	int r = session_new(&session, daemon, &request, &err);

	if (r >= 0 && session_config_copy(&session->configured, section) < 0)
		r = error_oom(&err);
	if (r >= 0 && !(session->meter = meter_get(&daemon->meters, daemon->config, section->name)))
		r = error_oom(&err);
	if (r < 0) {
		session_free(session);
		log_line(LOG_ERR, "session %s cannot start: %s", section->name, err.message);
	} else if (session_begin(session, &err) < 0) {
		session_suspend(session, STATE_ERROR, err.message);
		session_log(session, LOG_ERR, "error", "cannot start: %s", err.message);
	} else {
		session_log(session, LOG_INFO, "start", "is started from the config");
	}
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

static int configured_change(struct session *session, const struct session_config *section,
			     struct error *err)
{
	CLEANUP(session_config_done) struct session_config copy = { 0 };
	CLEANUP(spec_done) struct spec spec = { 0 };
	struct session_config old = session->configured;

	if (session_config_copy(&copy, section) < 0 || spec_copy(&spec, &section->spec) < 0)
		return error_oom(err);

	if (!spec_equal(&old.spec, &spec)) {
		int r = spec.n_pids || spec_is_wide(&spec)
				? 0
				: spec_set(&spec, SPEC_ALL_CPUS, "yes", err);

		if (r >= 0)
			r = session_set(session, &spec, CAUSE_RELOAD, err);
		if (r < 0)
			return r;
		session_log(session, LOG_INFO, "set", "is reprogrammed from the config");
	}
	if (old.keep != section->keep && session_keep(session, section->keep) < 0)
		return error_oom(err);

	session->configured = copy;
	copy = old;
	return 0;
}

int configured_apply(struct daemon *daemon, struct error *err)
{
	const struct config *config = daemon->config;
	int r = 0;

	/* First those that go, so that their counters are free. */
	list_for_each(struct session, session, &daemon->sessions, in_daemon) {
		const struct session_config *section;

		if (session->kind != SESSION_CONFIG)
			continue;
		section = config_session(config, session->name);
		if (!section)
			session_log(session, LOG_INFO, "stop", "is gone from the config");
		if (!section || needs_restart(session, section))
			session_free(session);
	}

	for (size_t i = 0; i < config->n_sessions; i++) {
		struct session *session = session_find_configured(daemon, config->sessions[i].name);
		struct error why;

		if (!session) {
			configured_start(daemon, &config->sessions[i]);
		} else if (configured_change(session, &config->sessions[i], &why) < 0) {
			session_log(session, LOG_ERR, "error", "runs on as it was: %s",
				    why.message);
			r = error_set(err, -EIO, why.reason, "session %s runs on as it was: %s",
				      session->name, why.message);
		}
	}
	return r;
}
