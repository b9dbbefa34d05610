/* SPDX-License-Identifier: MIT */
/* What a stream did not see, in sentences. Every report ends with them. */
#pragma once

#include "analysis/identities.h"
#include "stream/balance.h"

enum outage_kind {
	OUTAGE_THROTTLED,
	OUTAGE_PAUSED,
	OUTAGE_ERROR,
	OUTAGE_MULTIPLEXED,
	OUTAGE_OFFLINE,
	OUTAGE_DETACHED,
	OUTAGE_UNSAMPLED,
	OUTAGE_KIND_COUNT,
};

struct outage {
	uint64_t begun, ended, ns;
};

/* Zeroed is empty. */
struct limits {
	struct balance balance;
	struct outage outages[OUTAGE_KIND_COUNT];
	uint64_t gaps, gap_ns;
	struct table sampled; /* the living threads that have a sample, by tid */
	const struct known_thread *recent;
	uint64_t exits, unsampled_exits;
	struct json_object *notices; /* the keys are the sentences */
	struct json_object *header, *end;
	bool cleared;
};

void limits_done(struct limits *limits);
/* Forgets what was counted, and keeps what was said. */
void limits_clear(struct limits *limits);
/* Takes every record that is no sample. */
int limits_take(struct limits *limits, const struct record *record);
int limits_count(struct limits *limits, const struct hit *hit);

/* Appends {"kind", "text"} to the array @list. */
PRINTF(3, 4) void limit_add(struct json_object *list, const char *kind, const char *format, ...);
/* Appends those of the stream. With @filtered, threads may lack samples for that reason. */
void limits_to_json(const struct limits *limits, const struct identities *identities, bool filtered,
		    struct json_object *list);
/* Appends those of the files that gave no names. */
void limits_of_symbols(struct symbols *symbols, struct json_object *list);

static inline const char *plural(uint64_t n)
{
	return n == 1 ? "" : "s";
}
