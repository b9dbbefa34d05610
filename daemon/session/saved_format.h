/* SPDX-License-Identifier: MIT */
/*
 * The state file:
 *
 *	{"format": 1, "sessions": [{"name": "mem", "uid": 1002, "gid": 1002, "access": "group",
 *		"group": 900, "spec": {"all_cpus": true}, "keep_ns": 30000000000,
 *		"state": "running"}]}
 *
 * `access` is "root", or "group" with the gid that gave it. If that is no longer the daemon's
 * group, the entry stays in the file and is not started. `spec` is as in the protocol.
 */
#pragma once

#include "access/peer.h"
#include "spec/spec.h"

#define SAVED_FORMAT 1
#define SAVED_SIZE_MAX (64 * MIB)

/* All but the spec is borrowed from the JSON. */
struct saved_session {
	const char *name;
	struct peer owner;
	struct spec spec;
	uint64_t keep;
	const char *state; /* running, paused or error */
	const char *reason; /* or NULL */
};

/* Gives the file's `sessions` array, after checking every entry. */
int saved_parse(const char *text, size_t len, struct json_object **ret, struct error *err);
/* The caller releases ret->spec, also after a failure. */
int saved_session_parse(struct json_object *entry, struct saved_session *ret, struct error *err);
struct json_object *saved_session_to_json(const struct saved_session *session);
