/* SPDX-License-Identifier: MIT */
/* Names are per owner. The config's are reserved, and another user's session is USER/NAME. */
#pragma once

#include "session/sessions.h"

struct session_name {
	char s[SESSION_NAME_MAX + 80];
};

/* As @peer addresses it; with NULL, as anyone would. */
struct session_name session_name_for(const struct session *session, const struct peer *peer);
/* An unused name for a SESSION_RECORD. */
char *session_make_name(struct sessions *sessions);

struct session *session_find_configured(const struct sessions *sessions, const char *name);
/* Finds a session that @peer may watch or, with @change, change. */
int session_find(struct session **ret, const struct sessions *sessions, const struct peer *peer,
		 const char *name, bool change, struct error *err);
/* Checks that @peer can give a new session @name. It may be that of one that has ended. */
int session_check_name(const struct sessions *sessions, const struct peer *peer, const char *name,
		       struct error *err);
/* Whether @session has ended, and @newer would take its name. */
bool session_is_replaced(const struct session *session, const struct session *newer);
