/* SPDX-License-Identifier: MIT */
#pragma once

#include "rpc/connection.h"
#include "rpc/params.h"
#include "session/watch.h"

/* One request, while it is carried out. */
struct call {
	struct daemon *daemon;
	struct connection *connection;
	const struct peer *peer;
	struct params params;
	struct json_object *result;
	struct watch watch; /* the stream that follows the reply */
	struct session *made; /* for that stream; it ends with the call unless the stream begins */
};

struct method {
	const char *name;
	int (*run)(struct call *call, struct error *err);
	unsigned int takes;
	bool only_asks; /* it changes nothing, so a doubtful result can be withheld */
};

/* Ends with a NULL name. */
extern const struct method methods[];

void call_begin_stream(struct call *call);
void call_done(struct call *call);
