/* SPDX-License-Identifier: MIT */
#include "rpc/params.h"

#include "base/text.h"
#include "base/units.h"
#include "record/fields.h"

#define DURATION_MAX (3650 * 86400 * NS_PER_S)

static int wrong_type(const char *key, const char *expected, struct error *err)
{
	return error_set(err, -EINVAL, REASON_INVALID, "`%s` must be %s", key, expected);
}

static int read_string(const char *key, struct json_object *value, void *ret, struct error *err)
{
	const char *s = json_object_get_string(value);

	if (!json_object_is_type(value, json_type_string) ||
	    strlen(s) != (size_t)json_object_get_string_len(value))
		return wrong_type(key, "a string, without NUL", err);
	*(const char **)ret = s;
	return 0;
}

static int read_bool(const char *key, struct json_object *value, void *ret, struct error *err)
{
	if (!json_object_is_type(value, json_type_boolean))
		return wrong_type(key, "true or false", err);
	*(bool *)ret = json_object_get_boolean(value);
	return 0;
}

static int read_id(const char *key, struct json_object *value, void *ret, struct error *err)
{
	if (!json_object_is_type(value, json_type_int) || json_object_get_int64(value) <= 0 ||
	    (streq(key, "command") && json_object_get_int64(value) > INT32_MAX))
		return wrong_type(key, streq(key, "command") ? "a pid" : "a number above 0", err);
	*(uint64_t *)ret = json_object_get_uint64(value);
	return 0;
}

static int read_duration(const char *key, struct json_object *value, void *ret, struct error *err)
{
	const double ns = json_object_get_double(value) * NS_PER_S;
	uint64_t *duration = ret;
	const char *text;

	if (json_object_is_type(value, json_type_int) ||
	    json_object_is_type(value, json_type_double))
		*duration = ns >= 1 && ns <= (double)DURATION_MAX ? (uint64_t)ns : 0;
	else if (read_string(key, value, &text, NULL) == 0 &&
		 parse_duration(text, key, duration, err) < 0)
		return -EINVAL;
	if (!*duration || *duration > DURATION_MAX)
		return wrong_type(key, "a time above 0, such as \"10s\" or a number of seconds",
				  err);
	return 0;
}

static int read_clock_time(const char *key, struct json_object *value, void *ret, struct error *err)
{
	if (parse_duration(json_object_get_string(value), key, ret, err) < 0 || !*(uint64_t *)ret)
		return wrong_type(key, "the seconds since 1970, such as \"1772331000.25\"", err);
	return 0;
}

static int read_fields(const char *key, struct json_object *value, void *ret, struct error *err)
{
	const bool is_list = json_object_is_type(value, json_type_array);
	uint64_t *fields = ret;

	*fields = 0;
	for (size_t i = 0; i < (is_list ? json_length(value) : 1); i++) {
		const char *list;
		uint64_t more;

		if (read_string(key, is_list ? json_object_array_get_idx(value, i) : value, &list,
				NULL) < 0)
			return wrong_type(key, "a list of field names, or a string of them", err);
		if (fields_parse(list, &more, err) < 0)
			return -EINVAL;
		*fields |= more;
	}
	return 0;
}

static const struct param {
	const char *name;
	enum takes takes;
	int (*read)(const char *key, struct json_object *value, void *ret, struct error *err);
	size_t offset;
} known[] = {
	{ "name", TAKES_NAME, read_string, offsetof(struct params, name) },
	{ "fields", TAKES_VIEW, read_fields, offsetof(struct params, view.fields) },
	{ "where", TAKES_VIEW, read_string, offsetof(struct params, view.where) },
	{ "symbols", TAKES_VIEW, read_bool, offsetof(struct params, view.symbols) },
	{ "duration", TAKES_VIEW, read_duration, offsetof(struct params, view.duration) },
	{ "command", TAKES_COMMAND, read_id, offsetof(struct params, command) },
	{ "raw", TAKES_COMMAND, read_bool, offsetof(struct params, view.raw) },
	{ "keep", TAKES_KEEP, read_duration, offsetof(struct params, keep) },
	{ "last", TAKES_LAST, read_duration, offsetof(struct params, view.last) },
	{ "since", TAKES_LAST, read_clock_time, offsetof(struct params, view.since) },
	{ "until", TAKES_LAST, read_clock_time, offsetof(struct params, view.until) },
	{ "stream", TAKES_STREAM, read_id, offsetof(struct params, stream) },
};

static int unknown_param(const char *key, unsigned int takes, struct error *err)
{
	struct suggestion suggestion = { key };

	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (takes & known[i].takes)
			suggestion_offer(&suggestion, known[i].name);
	for (size_t i = 0; (takes & TAKES_SPEC) && i < SPEC_KEY_COUNT; i++)
		suggestion_offer(&suggestion, spec_options[i].name);
	if (suggestion.best)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "this method has no parameter '%.80s'; did you mean '%s'?", key,
				 suggestion.best);
	return error_set(err, -EINVAL, REASON_INVALID,
			 "this method has no parameter '%.80s'; rpc.discover lists them", key);
}

static int params_set(struct params *params, const char *key, struct json_object *value,
		      unsigned int takes, struct error *err)
{
	const int option = takes & TAKES_SPEC ? spec_key_find(key) : -ENOENT;

	/* null is the same as leaving it out. */
	if (option >= 0)
		return value ? spec_set_json(&params->spec, option, value, err) : 0;
	for (const struct param *param = known; param < known + ARRAY_SIZE(known); param++)
		if ((takes & param->takes) && streq(key, param->name))
			return value ? param->read(key, value, (char *)params + param->offset, err)
				     : 0;
	return unknown_param(key, takes, err);
}

int params_parse(struct params *ret, struct json_object *json, unsigned int takes,
		 struct error *err)
{
	*ret = (struct params){ .view.fields = FIELDS_DEFAULT };
	if (!json)
		return 0;

	json_object_object_foreach(json, key, value) {
		int r = params_set(ret, key, value, takes, err);

		if (r < 0)
			return r;
	}
	if (ret->spec.source == SOURCE_REPLAY)
		return error_set(
			err, -EACCES, REASON_DENIED,
			"only the config file can ask for a replay, since dsd opens no file "
			"that a client names; `dsctl decode` reads one");
	return 0;
}
