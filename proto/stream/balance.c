/* SPDX-License-Identifier: MIT */
#include "stream/balance.h"

#include "base/json.h"

void balance_add_lost(struct balance *balance, const struct lost_record *lost)
{
	balance->produced += lost->count;
	balance->lost[lost->stage] += lost->count;
	balance->inexact |= !lost->count;
}

void balance_to_json(const struct balance *balance, struct json_object *json)
{
	struct json_object *lost;

	json_set_uint(json, "produced", balance->produced);
	json_set_uint(json, "delivered", balance->delivered);
	json_set_uint(json, "filtered", balance->filtered);
	lost = json_set(json, "lost", json_object_new_object());
	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		json_set_uint(lost, stage_names[stage], balance->lost[stage]);
	json_set_bool(json, "exact", !balance->inexact);
}

struct balance balance_from_json(struct json_object *json)
{
	struct json_object *lost = json_get(json, "lost", json_type_object);
	struct balance balance = {
		.produced = json_get_uint(json, "produced"),
		.delivered = json_get_uint(json, "delivered"),
		.filtered = json_get_uint(json, "filtered"),
		.inexact = !json_get_bool(json, "exact"),
	};

	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		balance.lost[stage] = json_get_uint(lost, stage_names[stage]);
	return balance;
}

struct json_object *balance_end(const struct balance *balance, const char *reason,
				const char *message)
{
	struct json_object *json = record_json_new(RECORD_END);

	json_set_string(json, "reason", reason);
	json_set_string(json, "message", message);
	balance_to_json(balance, json);
	return json;
}
