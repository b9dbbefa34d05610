/* SPDX-License-Identifier: MIT */
#include "session/saved_format.h"

#include <inttypes.h>

#include "core/config.h"

struct json_object *saved_session_to_json(const struct saved_session *session)
{
	struct json_object *entry = json_object_new_object();

	json_set_string(entry, "name", session->name);
	json_set_uint(entry, "uid", session->owner.uid);
	json_set_uint(entry, "gid", session->owner.gid);
	json_set_string(entry, "access", level_names[session->owner.level]);
	if (session->owner.level == LEVEL_GROUP)
		json_set_uint(entry, "group", session->owner.member_of);
	spec_to_json(&session->spec, json_set(entry, "spec", json_object_new_object()));
	if (session->keep)
		json_set_uint(entry, "keep_ns", session->keep);
	json_set_string(entry, "state", session->state);
	json_set_string(entry, "reason", session->reason);
	return entry;
}

static bool get_id(struct json_object *entry, const char *key, uint32_t *ret)
{
	struct json_object *value = json_get(entry, key, json_type_int);
	int64_t id = json_object_get_int64(value);

	*ret = (uint32_t)id;
	return value && id >= 0 && id < UINT32_MAX;
}

static bool is_saved_state(const char *state)
{
	return streq(state, "running") || streq(state, "paused") || streq(state, "error");
}

static int parse_spec(struct json_object *json, struct spec *spec, struct error *err)
{
	json_object_object_foreach(json, key, value) {
		int option = spec_key_find(key), r;

		if (option < 0)
			return error_set(err, -EINVAL, REASON_INVALID, "'%.80s' is no option", key);
		r = spec_set_json(spec, option, value, err);
		if (r < 0)
			return r;
	}
	if (!spec_is_wide(spec) || spec->source == SOURCE_REPLAY)
		return error_set(err, -EINVAL, REASON_INVALID, "it is not system-wide");
	return spec_check(spec, err);
}

int saved_session_parse(struct json_object *entry, struct saved_session *ret, struct error *err)
{
	struct json_object *spec = json_get(entry, "spec", json_type_object);
	const char *access = json_get_string(entry, "access") ?: "";

	*ret = (struct saved_session){
		.name = json_get_string(entry, "name"),
		.owner = { .level = streq(access, "root") ? LEVEL_ROOT : LEVEL_GROUP,
			   .member_of = NO_GROUP },
		.keep = json_get_uint(entry, "keep_ns"),
		.state = json_get_string(entry, "state"),
		.reason = json_get_string(entry, "reason"),
	};
	if (!ret->name || !ret->state || !spec || ret->keep > KEEP_MAX ||
	    !get_id(entry, "uid", &ret->owner.uid) || !get_id(entry, "gid", &ret->owner.gid) ||
	    !is_saved_state(ret->state) || !streq(access, level_names[ret->owner.level]) ||
	    (ret->owner.level == LEVEL_GROUP && !get_id(entry, "group", &ret->owner.member_of)))
		return error_set(err, -EINVAL, REASON_INVALID, "a member is missing or wrong");
	return session_name_check(ret->name, err) ?: parse_spec(spec, &ret->spec, err);
}

int saved_parse(const char *text, size_t len, struct json_object **ret, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *json = NULL;
	struct json_object *sessions;
	int r = json_parse(text, len, &json, err);

	if (r < 0)
		return r;
	if (json_get_uint(json, "format") > SAVED_FORMAT)
		return error_set(err, -EINVAL, REASON_UNSUPPORTED,
				 "it has format %" PRIu64 ", from a newer dsd",
				 json_get_uint(json, "format"));
	sessions = json_get(json, "sessions", json_type_array);
	if (!sessions || !json_get_uint(json, "format"))
		return error_set(err, -EINVAL, REASON_INVALID, "it is no state file of dsd");

	for (size_t i = 0; i < json_length(sessions); i++) {
		struct saved_session session;

		r = saved_session_parse(json_object_array_get_idx(sessions, i), &session, err);
		spec_done(&session.spec);
		if (r < 0)
			return error_set(err, r, err->reason, "session %zu: %s", i + 1,
					 err->message);
	}
	*ret = json_object_get(sessions);
	return 0;
}
