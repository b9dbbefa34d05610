/* SPDX-License-Identifier: MIT */
#include "rpc/dispatch.h"

#include "base/units.h"
#include "rpc/message.h"
#include "rpc/methods.h"

#define BATCH_REPLY_MAX MIB

struct exchange {
	struct connection *connection;
	struct json_object *json;
	bool batched;
	size_t next; /* in a batch */
	struct buf replies;
	struct call call;
};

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

static enum rpc_code code_of(const struct error *err)
{
	return err->reason == REASON_INVALID ? RPC_INVALID_PARAMS : RPC_ERROR;
}

static enum rpc_code exchange_begin_call(struct exchange *exchange)
{
	struct connection *connection = exchange->connection;
	struct call *call = &exchange->call;
	struct error *err = &call->err;
	struct rpc_request *request = &call->request;
	const struct method *method;
	enum rpc_code code;

	*call = (struct call){ connection, connection->all->sessions, &connection->peer,
			       .r = STEP_MORE };
	code = request_parse(request,
			     exchange->batched
				     ? json_object_array_get_idx(exchange->json, exchange->next)
				     : exchange->json,
			     err);
	if (code)
		return code;
	if (exchange->replies.len > BATCH_REPLY_MAX)
		return error_set(err, RPC_ERROR, REASON_QUOTA,
				 "the replies to this batch are too long; send this request alone");
	if (call->sessions->stopping)
		return error_set(err, RPC_ERROR, REASON_FAILED, "dsd is shutting down");
	method = method_find(request->method, err);
	if (!method)
		return RPC_NO_METHOD;
	if ((method->takes & TAKES_VIEW) && (exchange->batched || !request->wants_reply))
		return error_set(err, RPC_INVALID_REQUEST, REASON_INVALID,
				 "%s turns the connection into a stream, so it needs an id and a "
				 "line of its own",
				 method->name);
	if (params_parse(&call->params, request->params, method->takes, err) < 0)
		return code_of(err);
	call->params.view.peer = call->peer;
	call->params.view.owner = !call->params.name;
	call->method = method;
	return 0;
}

/* Adds the reply, if one is due. That of a stream has gone out ahead of its records. */
static void exchange_end_call(struct exchange *exchange, enum rpc_code code)
{
	struct connection *connection = exchange->connection;
	struct call *call = &exchange->call;
	const struct rpc_request *request = &call->request;
	struct buf *replies = &exchange->replies;

	if (code)
		connections_log_refusal(connection->all, call->peer, request->method, &call->err);
	if (!connection->watch &&
	    (request->wants_reply || (code == RPC_INVALID_REQUEST && !exchange->batched))) {
		buf_puts(replies, !exchange->batched ? "" : replies->len ? "," : "[");
		if (code)
			message_add_error(replies, request->id, code, &call->err);
		else if (call->result)
			message_add_result(replies, request->id, STEAL(call->result));
		else
			message_add_text_result(replies, request->id, &call->text);
	}
	call_done(call);
	call->method = NULL;
}

int exchange_step(struct exchange *exchange)
{
	struct call *call = &exchange->call;

	for (;;) {
		enum rpc_code code = call->method ? 0 : exchange_begin_call(exchange);

		if (!code && call->waiter.change)
			return EXCHANGE_WAITS;
		if (!code && call->r > 0)
			call->r = call->method->run(call, &call->err);
		if (!code && call->r > 0)
			return call->waiter.change ? EXCHANGE_WAITS : call->r;

		exchange_end_call(exchange, code ?: call->r < 0 ? code_of(&call->err) : 0);
		if (++exchange->next >= json_length(exchange->json))
			break;
		if (!job_has_time())
			return STEP_MORE;
	}

	if (exchange->replies.len)
		buf_puts(&exchange->replies, exchange->batched ? "]\n" : "\n");
	outbox_put(&exchange->connection->outbox, &exchange->replies);
	return 0;
}

struct exchange *exchange_free(struct exchange *exchange)
{
	if (!exchange)
		return NULL;
	if (exchange->call.method)
		call_done(&exchange->call);
	json_object_put(exchange->json);
	buf_done(&exchange->replies);
	free(exchange);
	return NULL;
}

/* Logs and queues the refusal of a whole line, and returns NULL. */
static struct exchange *exchange_refuse(struct connection *connection, enum rpc_code code,
					const struct error *err)
{
	CLEANUP(buf_done) struct buf line = { 0 };

	connections_log_refusal(connection->all, &connection->peer, NULL, err);
	message_add_error(&line, NULL, code, err);
	buf_puts(&line, "\n");
	outbox_put(&connection->outbox, &line);
	return NULL;
}

struct exchange *exchange_new(struct connection *connection, const char *line, size_t len)
{
	CLEANUP(json_object_putp) struct json_object *json = NULL;
	struct exchange *exchange;
	struct error err;
	bool batched;

	if (len > REQUEST_SIZE_MAX) {
		error_format(&err, REASON_INVALID,
			     "a request is one line of at most %s; this one is longer",
			     format_size(REQUEST_SIZE_MAX).s);
		return exchange_refuse(connection, RPC_INVALID_REQUEST, &err);
	}
	while (len && strchr(" \t\r", line[len - 1]) && line[len - 1])
		len--;
	if (!len)
		return NULL;
	if (json_parse(line, len, &json, &err) < 0)
		return exchange_refuse(connection,
				       err.reason == REASON_INVALID ? RPC_PARSE_ERROR : RPC_ERROR,
				       &err);
	batched = json_object_is_type(json, json_type_array);
	if (batched && (!json_length(json) || json_length(json) > BATCH_MAX)) {
		error_format(&err, REASON_INVALID, "a batch has 1 to %d requests", BATCH_MAX);
		return exchange_refuse(connection, RPC_INVALID_REQUEST, &err);
	}

	exchange = malloc(sizeof(*exchange));
	*exchange = (struct exchange){ connection, STEAL(json), batched };
	return exchange;
}
