// SPDX-License-Identifier: MIT
#include "input/rpc.h"
#include "ui/diag.h"

int rpc_error(const struct dsd_client *client, int code, struct error *err)
{
	enum reason reason = reason_from_name(dsd_client_error_reason(client));

	return error_set(err, reason == REASON_INVALID ? -EUSAGE : code, reason, "%s",
			 dsd_client_error(client));
}

int rpc_connect(struct dsd_client **ret, const char *socket, struct error *err)
{
	CLEANUP(dsd_client_freep) struct dsd_client *client = NULL;
	int r;

	dsd_client_new(&client);
	r = dsd_client_connect(client, socket);
	if (r < 0)
		return rpc_error(client, r, err);
	*ret = STEAL(client);
	return 0;
}

const char *rpc_params(struct json_object *params)
{
	return params ? json_object_to_json_string_ext(params, JSON_C_TO_STRING_PLAIN) : "{}";
}

int rpc_call(const char *socket, const char *method, struct json_object *params,
	     struct json_object **ret, struct error *err)
{
	CLEANUP(dsd_client_freep) struct dsd_client *client = NULL;
	const char *result;
	int r = rpc_connect(&client, socket, err);

	if (r < 0)
		return r;
	r = dsd_client_call(client, method, rpc_params(params), &result);
	if (r < 0)
		return rpc_error(client, r, err);
	return ret ? json_parse(result, strlen(result), ret, err) : 0;
}

void print_json(struct json_object *json)
{
	CLEANUP(buf_done) struct buf line = {};

	buf_add_json(&line, json);
	fputs(buf_string(&line), stdout);
}
