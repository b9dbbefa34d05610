/* SPDX-License-Identifier: MIT */
/* What the daemon says about sessions: the status, the dump and a stream's header. */
#pragma once

#include "session/sessions.h"

/* As @peer sees it, who may watch it. */
struct json_object *status_new(const struct session *session, const struct peer *peer);

/* Zeroed is the start of a list. */
struct status_cursor {
	uint64_t id; /* of the last session that is listed */
	size_t counters;
	struct status_dump {
		uint64_t id, gen; /* of the session whose counters are being listed, or 0 */
		size_t start; /* of that session in the text */
		size_t part;
		bool tracker;
	} dump;
};

/*
 * Writes {"sessions": [...]}, with those that @peer may watch, to @text. With @dump, they have
 * their live counters.
 */
int status_list_step(struct sessions *sessions, const struct peer *peer, bool dump,
		     struct status_cursor *cursor, struct buf *text);
/* Logs @cause and, unless that was done a moment ago, the full dump. */
void status_log_dump(struct sessions *sessions, const char *cause);

struct json_object *status_header(const struct session *session, const struct peer *peer,
				  const struct view_stream_request *request);
/* Sets `cpu` and `kernel`. */
void status_add_machine(struct json_object *json, const struct machine *machine);
