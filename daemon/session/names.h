/* SPDX-License-Identifier: MIT */
/* Names are per owner. The config's are reserved, and another user's session is USER/NAME. */
#pragma once

#include "session/session.h"

struct session_name {
	char s[SESSION_NAME_MAX + 80];
};

/* As @peer addresses it; with NULL, as anyone would. */
struct session_name session_name_for(const struct session *session, const struct peer *peer);
/* An unused name for a SESSION_RECORD, or NULL without memory. */
char *session_make_name(struct daemon *daemon);

struct session *session_find_configured(const struct daemon *daemon, const char *name);
/* Finds a session that @peer may watch or, with @change, change. */
int session_find(struct session **ret, const struct daemon *daemon, const struct peer *peer,
		 const char *name, bool change, struct error *err);
/* Checks that @peer can give a new session @name. Gives the ended one that it would replace. */
int session_check_name(const struct daemon *daemon, const struct peer *peer, const char *name,
		       struct session **ret_ended, struct error *err);
