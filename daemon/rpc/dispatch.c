/* SPDX-License-Identifier: MIT */
#include "rpc/dispatch.h"

#include "rpc/message.h"
#include "rpc/methods.h"

#define BATCH_REPLY_MAX MIB

static const struct method *method_find(const char *name, struct error *err)
{
	struct suggestion suggestion = { name };

	for (const struct method *method = methods; method->name; method++) {
		if (streq(method->name, name))
			return method;
		suggestion_offer(&suggestion, method->name);
	}
	if (suggestion.best)
		error_format(err, REASON_NOT_FOUND,
			     "there is no method '%.80s'; did you mean '%s'?", name,
			     suggestion.best);
	else
		error_format(err, REASON_NOT_FOUND,
			     "there is no method '%.80s'; rpc.discover lists them", name);
	return NULL;
}

static enum rpc_code dispatch_call(struct call *call, const struct request *request, bool batched,
				   struct error *err)
{
	const struct method *method = method_find(request->method, err);
	const uint64_t failures = json_failures(), shortages = memory_failures;
	int r;

	if (!method)
		return RPC_NO_METHOD;
	if ((method->takes & TAKES_VIEW) && (batched || !request->wants_reply))
		return error_set(err, RPC_INVALID_REQUEST, REASON_INVALID,
				 "%s turns the connection into a stream, so it needs an id and a "
				 "line of its own",
				 method->name);

	r = params_parse(&call->params, request->params, method->takes, err);
	if (r >= 0)
		r = method->run(call, err);
	/* Another cause may be a consequence, or have lost some of its words. */
	if (memory_failures != shortages &&
	    (r < 0 ? err->reason != REASON_FAILED : method->only_asks))
		r = error_oom(err);
	if (r >= 0 && (!call->result || json_failures() != failures))
		r = error_set(err, -ENOMEM, REASON_FAILED,
			      "dsd ran out of memory for its reply; `dsctl status` shows what has "
			      "been done");
	return r >= 0 ? 0 : err->reason == REASON_INVALID ? RPC_INVALID_PARAMS : RPC_ERROR;
}

/* Appends the reply, if one is due. A stream's goes out at once, ahead of its records. */
static void dispatch_request(struct connection *connection, struct json_object *json, bool batched,
			     struct buf *out)
{
	CLEANUP(call_done) struct call call = { connection->daemon, connection, &connection->peer };
	struct request request;
	struct error err;
	enum rpc_code code = request_parse(&request, json, &err);

	if (!code && out->len > BATCH_REPLY_MAX)
		code = error_set(&err, RPC_ERROR, REASON_QUOTA,
				 "the replies to this batch are too long; send this request alone");
	if (!code)
		code = dispatch_call(&call, &request, batched, &err);
	if (code)
		connection_log_refusal(connection->daemon, &connection->peer, request.method, &err);
	if (code && (request.wants_reply || (code == RPC_INVALID_REQUEST && !batched)))
		message_add_error(out, request.id, code, &err);
	if (code || !request.wants_reply)
		return;

	message_add_result(out, request.id, STEAL(call.result));
	if (call.watch.session) {
		outbox_put(&connection->outbox, out);
		buf_done(out);
		call_begin_stream(&call);
	}
}

static void dispatch_batch(struct connection *connection, struct json_object *batch,
			   struct buf *out)
{
	struct error err;

	if (!json_length(batch) || json_length(batch) > BATCH_MAX) {
		error_format(&err, REASON_INVALID, "a batch has 1 to %d requests", BATCH_MAX);
		connection_log_refusal(connection->daemon, &connection->peer, NULL, &err);
		message_add_error(out, NULL, RPC_INVALID_REQUEST, &err);
		return;
	}

	buf_puts(out, "[");
	for (size_t i = 0; i < json_length(batch) && !out->failed; i++) {
		dispatch_request(connection, json_object_array_get_idx(batch, i), true, out);
		if (!out->failed && out->data[out->len - 1] == '\n')
			out->data[out->len - 1] = ',';
		poller_yield(&connection->daemon->poller);
	}
	if (!out->failed && --out->len)
		buf_puts(out, "]\n");
}

void dispatch_line(struct connection *connection, const char *line, size_t len)
{
	CLEANUP(json_object_putp) struct json_object *json = NULL;
	CLEANUP(buf_done) struct buf out = { 0 };
	struct error err;

	while (len && strchr(" \t\r", line[len - 1]) && line[len - 1])
		len--;
	if (!len)
		return;

	if (json_parse(line, len, &json, &err) < 0) {
		connection_log_refusal(connection->daemon, &connection->peer, NULL, &err);
		message_add_error(&out, NULL,
				  err.reason == REASON_INVALID ? RPC_PARSE_ERROR : RPC_ERROR, &err);
	} else if (json_object_is_type(json, json_type_array)) {
		dispatch_batch(connection, json, &out);
	} else {
		dispatch_request(connection, json, false, &out);
	}
	outbox_put(&connection->outbox, &out);
}
