/* SPDX-License-Identifier: MIT */
/* What one user holds of the daemon, against the quotas. */
#pragma once

#include "access/peer.h"
#include "base/table.h"
#include "core/log.h"
#include "core/loop.h"

#define ACCOUNT_NAME_MAX 64

/* What a sampler holds, or may hold. */
struct cost {
	uint64_t descriptors, memory;
	const char *descriptor_limit, *memory_limit; /* of an allowance: the ones that bind */
};

struct accounts {
	const struct limits *limits;
	struct table by_uid;
	uint64_t max_descriptors; /* of the process */
	uint64_t connections, watchers;
	uint64_t queued; /* bytes in the queues and histories of all users who have quotas */
};

/* Connections and sessions hold a reference. Root's and the config's account has no limits. */
struct account {
	struct accounts *all;
	uid_t uid;
	unsigned int refs;
	bool unlimited;
	uint64_t connections, watchers;
	uint64_t queued; /* bytes in its queues and histories */
	uint64_t samples, samples_since; /* what it owes against its sample rate, and as of when */
	uint64_t bts_ns, bts_since; /* the same for BTS time */
	uint64_t view_ns, view_since; /* ... and for the time of its views, which they add to */
	bool skips_views;
	struct job_queue jobs;
	struct log_limit log_limit;
	char name[ACCOUNT_NAME_MAX]; /* the user's, or else the uid; see account_name_step() */
	struct blocking *lookup;
	uint64_t lookup_began;
};

/* A new reference. */
struct account *account_get(struct accounts *all, const struct peer *peer);
struct account *account_unref(struct account *account);

/* What a new sampler may cost, if the user holds @own and all users with quotas hold @all. */
struct cost account_allowance(const struct account *account, struct cost own, struct cost all);
/* How many descriptors the events of all users may take together. */
uint64_t accounts_event_pool(const struct accounts *all);
int account_check_cost(struct cost cost, struct cost allowance, struct error *err);
int account_check_connection(const struct account *account, struct error *err);

void account_charge(struct account *account, int64_t bytes);
/* Whether its queues, or those of all users together, hold more than they may. */
bool account_is_full(const struct account *account);

/* Counts @samples. Returns for how long the user must now stop sampling, or 0. */
uint64_t account_spend_samples(struct account *account, uint64_t samples);

enum view_credit {
	VIEWS_RUN,
	VIEWS_SKIP, /* the samples */
	VIEWS_END, /* the records that cannot be skipped take too long by themselves */
};

/* Counts time for sending what views have encoded. That has them skipped, but never ended. */
void account_spend_sending(struct account *account, uint64_t ns);
/* What becomes of the user's views, once a drain has come to the records of @time. */
enum view_credit account_view_credit(struct account *account, uint64_t time, bool late);
/* Counts @ns of BTS, and fails once the hour's time is used up. */
int account_spend_bts(struct account *account, uint64_t ns, struct error *err);
