/* SPDX-License-Identifier: MIT */
/* libdsd in the terms of dsctl: JSON objects and `struct error`. */
#pragma once

#include "base/json.h"
#include "libdsd/dsd.h"

DEFINE_CLEANUP(struct dsd_client, dsd_client_free)

/* @socket is NULL for the default. */
int rpc_connect(struct dsd_client **ret, const char *socket, struct error *err);
/* Takes over the error of a libdsd call that gave @code. An invalid request is bad usage. */
int rpc_error(const struct dsd_client *client, int code, struct error *err);
/* The text of @params, which may be NULL. It is valid as long as they are. */
const char *rpc_params(struct json_object *params);
/* One call on a connection of its own. @params and @ret may be NULL; the caller owns *@ret. */
int rpc_call(const char *socket, const char *method, struct json_object *params,
	     struct json_object **ret, struct error *err);

/* Prints @json to stdout as one line. */
void print_json(struct json_object *json);
