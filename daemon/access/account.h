/* SPDX-License-Identifier: MIT */
/* What one user holds of the daemon, against the quotas. */
#pragma once

#include "daemon.h"
#include "source/sampler.h"

struct session;

/* Connections and sessions hold a reference. Root's and the config's account has no limits. */
struct account {
	struct daemon *daemon;
	uid_t uid;
	unsigned int refs;
	bool unlimited;
	uint64_t connections, watchers;
	uint64_t queued; /* bytes in its queues and histories */
	uint64_t samples, samples_since; /* what it owes against its sample rate, and as of when */
	uint64_t bts_ns, bts_since; /* the same for BTS time */
	uint64_t turn, turn_ns; /* time spent on its requests in that turn of the loop */
	struct log_limit log_limit;
	char name[64]; /* see account_name() */
};

struct usage {
	uint64_t sessions, tables; /* the bytes of its sessions' task tables */
	struct sampler_cost cost;
};

/* A new reference, or NULL without memory. */
struct account *account_get(struct daemon *daemon, const struct peer *peer);
struct account *account_unref(struct account *account);
/* The user's name, or else the uid. */
const char *account_name(struct account *account);

/* Of @account's sessions, or with NULL of all that have limits. Leaves out the sampler of @except.
 */
struct usage account_usage(const struct daemon *daemon, const struct account *account,
			   const struct session *except);
/* What a new sampler may cost, which is to replace that of @session (or NULL). */
struct sampler_cost account_allowance(const struct account *account, const struct session *session);
int account_check_cost(struct sampler_cost cost, struct sampler_cost allowance, struct error *err);
int account_check_connection(const struct account *account, struct error *err);

void account_charge(struct account *account, int64_t bytes);
/* Whether its queues, or those of all users together, hold more than they may. */
bool account_is_full(const struct account *account);

/* Books @samples. Returns for how long it must now stop sampling, or 0. */
uint64_t account_spend_samples(struct account *account, uint64_t samples);
/* Books @ns of BTS, and fails once the hour's time is used up. */
int account_spend_bts(struct account *account, uint64_t ns, struct error *err);
