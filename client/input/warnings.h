/* SPDX-License-Identifier: MIT */
/* Tells on stderr what nobody should miss in a stream: notices, loss, states and a bad end. */
#pragma once

#include "base/json.h"
#include "stream/balance.h"

/* Zeroed is ready. */
struct warnings {
	bool live; /* loss can still be avoided, so tell how as it begins */
	struct table told; /* hashes of what has been said */
	struct balance balance; /* of the `end` */
	char reason[32]; /* of the `end`; empty before it */
};

void warnings_done(struct warnings *warnings);
/* Takes any record. The same thing is said only once. */
void warnings_take(struct warnings *warnings, const struct record *record);
/* Tells the `notices` of a header, a config or a status. */
void warnings_notices(struct warnings *warnings, struct json_object *json);

/* After the `end`: whether its reason is a failure, which has been told. */
bool warnings_failed(const struct warnings *warnings);
/* After the `end`: whether any sample was or may have been lost. */
bool warnings_saw_loss(const struct warnings *warnings);
