/* SPDX-License-Identifier: MIT */
/* The balance of one stream: produced = delivered + filtered + lost, in samples and branches. */
#pragma once

#include "record/record.h"

struct balance {
	uint64_t produced, delivered, filtered;
	uint64_t lost[STAGE_COUNT];
	bool inexact; /* something may have been lost that nobody could count */
};

static inline uint64_t balance_lost(const struct balance *balance)
{
	return balance->lost[STAGE_HARDWARE] + balance->lost[STAGE_KERNEL] +
	       balance->lost[STAGE_CLIENT];
}

static inline bool balance_holds(const struct balance *balance)
{
	return balance->produced == balance->delivered + balance->filtered + balance_lost(balance);
}

/* Counts samples that were lost before they reached the stream, as both produced and lost. */
void balance_add_lost(struct balance *balance, const struct lost_record *lost);
/* Sets produced, delivered, filtered, lost and exact in @json. */
void balance_to_json(const struct balance *balance, struct json_object *json);
struct balance balance_from_json(struct json_object *json);
/* A new `end` record. @message, which may be NULL, says more than @reason. */
struct json_object *balance_end(const struct balance *balance, const char *reason,
				const char *message);
