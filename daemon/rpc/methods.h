/* SPDX-License-Identifier: MIT */
#pragma once

#include "rpc/connection.h"
#include "rpc/message.h"
#include "rpc/params.h"
#include "session/status.h"

/* One request, while it is carried out. */
struct call {
	struct connection *connection;
	struct sessions *sessions;
	const struct peer *peer;
	const struct method *method; /* NULL unless the call is under way */
	struct rpc_request request;
	struct params params;
	int r; /* what its method has last returned, or the outcome of the change that it asked for
		*/
	struct error err;
	struct json_object *result;

	struct waiter waiter;
	/* Completes the call, once that change has succeeded. NULL replies with the status. */
	int (*then)(struct call *call, struct session *session, struct error *err);
	bool routine; /* it is not logged, although its method has an action */
	struct kernel_names *kernel_names;
	struct pid_namespace *pid_ns; /* while its pids are looked for */
	struct buf text; /* in place of @result, if that is long and so written in steps */
	struct status_cursor cursor;
};

struct method {
	const char *name;
	/* A step. It is not called again once it has asked for a change to a session. */
	int (*run)(struct call *call, struct error *err);
	unsigned int takes;
	const char *action; /* for the audit log; NULL for none */
	struct change_request change; /* for method_change() */
};

/* Ends with a NULL name. */
extern const struct method methods[];

void call_done(struct call *call);
