/* SPDX-License-Identifier: MIT */
/* JSON-RPC 2.0: requests and replies, whatever the method. */
#pragma once

#include "base/json.h"

#define REQUEST_SIZE_MAX (128 * KIB)
#define BATCH_MAX 64

enum rpc_code {
	RPC_PARSE_ERROR = -32700,
	RPC_INVALID_REQUEST = -32600,
	RPC_NO_METHOD = -32601,
	RPC_INVALID_PARAMS = -32602,
	RPC_ERROR = -32000,
};

/* Borrows from the JSON. */
struct rpc_request {
	const char *method;
	struct json_object *params; /* an object, or NULL */
	struct json_object *id; /* NULL is JSON's null */
	bool wants_reply; /* it is no notification */
};

/* Returns 0 or a code. Even then it sets `id` and `wants_reply`, if it has found them. */
enum rpc_code request_parse(struct rpc_request *ret, struct json_object *json, struct error *err);

/* Each appends a reply, without a newline. This one is for a result that is JSON text already. */
void message_add_text_result(struct buf *out, struct json_object *id, const struct buf *result);
/* Takes @result. */
void message_add_result(struct buf *out, struct json_object *id, struct json_object *result);
void message_add_error(struct buf *out, struct json_object *id, enum rpc_code code,
		       const struct error *err);
