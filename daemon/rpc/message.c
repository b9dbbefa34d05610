/* SPDX-License-Identifier: MIT */
#include "rpc/message.h"

#include <math.h>

#include "base/text.h"

static enum rpc_code request_fault(enum rpc_code code, const char *what, struct error *err)
{
	return error_set(err, code, REASON_INVALID,
			 "%s; a request is {\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"...\","
			 "\"params\":{...}} on one line",
			 what);
}

/* No reply could repeat a string that is not UTF-8, or an integer that was cut to 64 bits. */
static bool id_is_valid(struct json_object *id)
{
	if (json_object_is_type(id, json_type_double))
		return isfinite(json_object_get_double(id));
	if (!json_object_is_type(id, json_type_string))
		return !id || (json_object_is_type(id, json_type_int) &&
			       json_object_get_int64(id) != INT64_MIN &&
			       json_object_get_uint64(id) != UINT64_MAX);
	return utf8_is_valid(json_object_get_string(id), (size_t)json_object_get_string_len(id));
}

enum rpc_code request_parse(struct rpc_request *ret, struct json_object *json, struct error *err)
{
	struct json_object *method = json_get(json, "method", json_type_string), *params;

	*ret = (struct rpc_request){ .wants_reply = true };
	if (!json_object_is_type(json, json_type_object))
		return request_fault(RPC_INVALID_REQUEST, "this is no JSON object", err);
	if (!id_is_valid(json_object_object_get(json, "id")))
		return request_fault(RPC_INVALID_REQUEST, "`id` is neither a string nor a number",
				     err);
	ret->id = json_object_object_get(json, "id");
	if (!streq(json_get_string(json, "jsonrpc") ?: "", "2.0"))
		return request_fault(RPC_INVALID_REQUEST, "`jsonrpc` is not \"2.0\"", err);
	ret->method = json_object_get_string(method);
	if (!method || strlen(ret->method) != (size_t)json_object_get_string_len(method))
		return request_fault(RPC_INVALID_REQUEST, "`method` is missing or no string", err);

	params = json_object_object_get(json, "params");
	ret->params = json_get(json, "params", json_type_object);
	if (params && !ret->params && !json_object_is_type(params, json_type_array))
		return request_fault(RPC_INVALID_REQUEST, "`params` is no object", err);
	ret->wants_reply = json_has(json, "id");
	if (json_length(params))
		return request_fault(RPC_INVALID_PARAMS, "parameters go by name", err);
	return 0;
}

static void message_add(struct buf *out, struct json_object *id, const char *key,
			struct json_object *value)
{
	CLEANUP(json_object_putp) struct json_object *message = json_object_new_object();

	json_set_string(message, "jsonrpc", "2.0");
	json_object_object_add(message, "id", json_object_get(id));
	json_set(message, key, value);
	buf_add_json_value(out, message);
}

void message_add_result(struct buf *out, struct json_object *id, struct json_object *result)
{
	message_add(out, id, "result", result);
}

void message_add_text_result(struct buf *out, struct json_object *id, const struct buf *result)
{
	buf_puts(out, "{\"jsonrpc\":\"2.0\",\"id\":");
	buf_add_json_value(out, id);
	buf_puts(out, ",\"result\":");
	buf_add(out, result->data, result->len);
	buf_puts(out, "}");
	out->failed |= result->failed;
}

void message_add_error(struct buf *out, struct json_object *id, enum rpc_code code,
		       const struct error *err)
{
	struct json_object *error = json_object_new_object();

	json_set_int(error, "code", code);
	json_set_string(error, "message", err->message);
	json_set_string(json_set(error, "data", json_object_new_object()), "reason",
			reason_name(err->reason));
	message_add(out, id, "error", error);
}
