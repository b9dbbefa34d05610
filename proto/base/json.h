/* SPDX-License-Identifier: MIT */
/*
 * Short forms of json-c for everything off the hot path. The setters take ownership of the value
 * and accept a NULL object, so that a message is built without a check at every step;
 * json_failures() tells afterwards whether memory ran out on the way.
 */
#pragma once

#include <json.h>

#include "base/buf.h"
#include "base/error.h"

#define JSON_DEPTH_MAX 16

DEFINE_CLEANUP(struct json_object, json_object_put)

/* Any bytes: invalid UTF-8 becomes U+FFFD. */
struct json_object *json_string(const char *s);
/* Both return @value, now borrowed from its parent, or NULL. */
struct json_object *json_set(struct json_object *object, const char *key,
			     struct json_object *value);
struct json_object *json_append(struct json_object *array, struct json_object *value);
/* A NULL @s sets nothing. */
void json_set_string(struct json_object *object, const char *key, const char *s);
void json_set_uint(struct json_object *object, const char *key, uint64_t value);
void json_set_int(struct json_object *object, const char *key, int64_t value);
void json_set_hex(struct json_object *object, const char *key, uint64_t value);
/* As a decimal string, for numbers beyond the 2^53 that jq and JavaScript keep. */
void json_set_long(struct json_object *object, const char *key, int64_t value);
void json_set_bool(struct json_object *object, const char *key, bool value);
/* Shares the member @key of @from, if that has one of @type. */
void json_copy(struct json_object *to, struct json_object *from, const char *key,
	       enum json_type type);
/* How many values the setters have dropped for lack of memory. */
uint64_t json_failures(void);

/* The getters give NULL, 0 or false for a member that is absent or of another type. */
struct json_object *json_get(struct json_object *object, const char *key, enum json_type type);
const char *json_get_string(struct json_object *object, const char *key);
uint64_t json_get_uint(struct json_object *object, const char *key);
bool json_get_bool(struct json_object *object, const char *key);
/* Reads what json_set_long() sets, and returns whether it is there. */
bool json_get_long(struct json_object *object, const char *key, int64_t *ret);
bool json_has(struct json_object *object, const char *key);
/* 0 for anything but an array. */
size_t json_length(struct json_object *array);

/* Declares @item, for each element of @array, which may be NULL. */
#define json_for_each(item, array)                                                            \
	for (struct json_object * item, *item##_all = (array); item##_all; item##_all = NULL) \
		for (size_t item##_index = 0;                                                 \
		     item##_index < json_length(item##_all) &&                                \
		     (item = json_object_array_get_idx(item##_all, item##_index), true);      \
		     item##_index++)

/*
 * Parses exactly one value, strictly. JSON's null gives a NULL *@ret. Invalid UTF-8 is kept, half a
 * surrogate pair becomes U+FFFD, and an integer beyond 64 bits becomes the nearest within them.
 */
int json_parse(const char *s, size_t len, struct json_object **ret, struct error *err);
/* Appends @value, which may be NULL for JSON's null. It is valid UTF-8, whatever it holds. */
void buf_add_json_value(struct buf *buf, struct json_object *value);
/* Appends @object and a newline. A NULL one is taken for a lack of memory. */
void buf_add_json(struct buf *buf, struct json_object *object);
