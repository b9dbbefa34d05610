/* SPDX-License-Identifier: MIT */
/* What sessions say of themselves: the status, the dump and a stream's header. */
#pragma once

#include "session/watch.h"

/* As @peer sees it, who may watch it. With @dump, lists its live counters. */
struct json_object *status_new(const struct session *session, const struct peer *peer, bool dump);
/* {"sessions": [...]} of all that @peer may watch. */
struct json_object *status_list(struct daemon *daemon, const struct peer *peer, bool dump);
/* Logs @cause and, unless that was done a moment ago, the full dump. */
void status_log_dump(struct daemon *daemon, const char *cause);

struct json_object *status_header(const struct session *session, const struct peer *peer,
				  const struct watch_request *request);
void status_add_notice(struct json_object *json, const char *notice);
/* Sets `cpu` and `kernel`. */
void status_add_machine(struct json_object *json, const struct machine *machine);
