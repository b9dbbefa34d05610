/* SPDX-License-Identifier: MIT */
/* Tells on stderr what nobody should miss in a stream: notices, loss, states and a bad end. */
#pragma once

#include "base/json.h"
#include "stream/balance.h"

/* Zeroed is ready. */
struct narrator {
	bool live; /* loss can still be avoided, so tell how as it begins */
	struct table told; /* hashes of what has been said */
	struct balance balance; /* of the `end` */
	char reason[32]; /* of the `end`; empty before it */
};

void narrator_done(struct narrator *narrator);
/* Takes any record. The same thing is said only once. */
void narrator_take(struct narrator *narrator, const struct record *record);
/* Tells the `notices` of a header, a config or a status. */
void narrator_notices(struct narrator *narrator, struct json_object *json);

/* After the `end`: whether its reason is a failure, which has been told. */
bool narrator_failed(const struct narrator *narrator);
/* After the `end`: whether any sample was or may have been lost. */
bool narrator_saw_loss(const struct narrator *narrator);
