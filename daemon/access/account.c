/* SPDX-License-Identifier: MIT */
/* A rate quota is a leaky bucket: use adds to a debt, which shrinks at the allowed rate. */
#include "access/account.h"

#include <inttypes.h>

#include "base/units.h"
#include "core/blocking.h"

#define HOUR (3600 * NS_PER_S)
/* What views may owe: before they are skipped, before they run again, and before they end. */
#define VIEW_DEBT_SKIP (24 * NS_PER_MS)
#define VIEW_DEBT_RUN (22 * NS_PER_MS)
#define VIEW_DEBT_END (250 * NS_PER_MS)
#define VIEWS_RECENT (100 * NS_PER_MS)
/* Of the limit of open files, at most so many are set aside for connections, root and other users.
 */
#define CONNECTIONS_MOST 32768
#define ROOT_MOST 32768
#define OTHERS_MOST 131072
#define OPEN_FILES "dsd's limit of open files (LimitNOFILE=)"
#define UNLIMITED_KEY BIT(32) /* root in a user namespace has uid 0 too, and has limits */

static uint64_t account_key(uid_t uid, bool unlimited)
{
	return uid | (unlimited ? UNLIMITED_KEY : 0);
}

struct account *account_get(struct accounts *all, const struct peer *peer)
{
	const bool unlimited = peer->level == LEVEL_ROOT;
	const uint64_t key = account_key(peer->uid, unlimited);
	struct account *account = table_get(&all->by_uid, key);

	if (!account) {
		account = malloc(sizeof(*account));
		*account = (struct account){ all, peer->uid, .unlimited = unlimited };
		snprintf(account->name, sizeof(account->name), "%u", account->uid);
		job_queue_init(&account->jobs);
		table_put(&all->by_uid, key, account);
	}
	account->refs++;
	return account;
}

/* An account that owes BTS time is kept, or reconnecting would clear the debt. */
struct account *account_unref(struct account *account)
{
	if (!account || --account->refs)
		return NULL;
	job_queue_done(&account->jobs);
	account->lookup = blocking_free(account->lookup);
	if (!account->bts_ns)
		free(table_remove(&account->all->by_uid,
				  account_key(account->uid, account->unlimited)));
	return NULL;
}

static uint64_t left_of(uint64_t limit, uint64_t used)
{
	return limit > used ? limit - used : 0;
}

static uint64_t accounts_connection_pool(const struct accounts *all)
{
	return MIN(all->max_descriptors / 4, CONNECTIONS_MOST);
}

uint64_t accounts_event_pool(const struct accounts *all)
{
	return all->max_descriptors - accounts_connection_pool(all) -
	       MIN(all->max_descriptors / 8, ROOT_MOST);
}

struct cost account_allowance(const struct account *account, struct cost own, struct cost all)
{
	const struct limits *limits = account->all->limits;
	const uint64_t pool = accounts_event_pool(account->all);
	const uint64_t quota = left_of(limits->max_descriptors, own.descriptors);
	const uint64_t files = MIN(left_of(pool - MIN(pool / 2, OTHERS_MOST), own.descriptors),
				   left_of(pool, all.descriptors));
	const uint64_t rings = left_of(limits->max_ring_memory, own.memory);
	const uint64_t total = left_of(limits->total_memory / 2, all.memory);

	if (account->unlimited)
		return (struct cost){ account->all->max_descriptors, UINT64_MAX, OPEN_FILES };
	return (struct cost){ MIN(quota, files), MIN(rings, total),
			      quota <= files ? "max-descriptors" : OPEN_FILES,
			      rings <= total ? "max-ring-memory" : "total-memory" };
}

int account_check_cost(struct cost cost, struct cost allowance, struct error *err)
{
	if (cost.memory > allowance.memory)
		return error_set(err, -EDQUOT, REASON_QUOTA,
				 "the rings would take %s, and %s is left of your quota; use a "
				 "smaller --buffer, stop a session, or have %s raised",
				 format_size(cost.memory).s, format_size(allowance.memory).s,
				 allowance.memory_limit);
	if (cost.descriptors > allowance.descriptors)
		return error_set(
			err, -EDQUOT, REASON_QUOTA,
			"this takes %" PRIu64 " descriptors, for each thread, CPU and event, "
			"and %" PRIu64 " are left of your quota; name fewer CPUs with -C, "
			"stop a session, or have %s raised",
			cost.descriptors, allowance.descriptors, allowance.descriptor_limit);
	return 0;
}

int account_check_connection(const struct account *account, struct error *err)
{
	const uint64_t pool = accounts_connection_pool(account->all);
	const uint64_t most = MIN(account->all->limits->max_connections, pool / 2);

	if (account->unlimited)
		return 0;
	if (account->connections >= most)
		return error_set(err, -EDQUOT, REASON_QUOTA,
				 "you have %" PRIu64 " connections to dsd, which is your quota; "
				 "close some, or have %s raised",
				 account->connections,
				 most < account->all->limits->max_connections ? OPEN_FILES
									      : "max-connections");
	if (account->all->connections >= pool)
		return error_set(
			err, -EDQUOT, REASON_QUOTA,
			"dsd has as many connections as its limit of open files allows; try "
			"later, or have that limit raised");
	return 0;
}

void account_charge(struct account *account, int64_t bytes)
{
	account->queued += (uint64_t)bytes;
	if (!account->unlimited)
		account->all->queued += (uint64_t)bytes;
}

bool account_is_full(const struct account *account)
{
	const struct limits *limits = account->all->limits;

	return !account->unlimited && (account->queued > limits->max_queue_memory ||
				       account->all->queued > limits->total_memory / 2);
}

/* Takes @amount in every @period off *@debt, for the time from *@since to @now. */
static void pay_off(uint64_t *debt, uint64_t *since, uint64_t amount, uint64_t period, uint64_t now)
{
	unsigned __int128 paid = (unsigned __int128)(now - *since) * amount / period;

	if (!paid && *debt)
		return;
	*debt = paid < *debt ? *debt - (uint64_t)paid : 0;
	*since = now;
}

uint64_t account_spend_samples(struct account *account, uint64_t samples)
{
	const uint64_t rate = account->all->limits->max_sample_rate;

	if (account->unlimited)
		return 0;
	pay_off(&account->samples, &account->samples_since, rate, NS_PER_S, now_ns());
	account->samples += samples;
	/* A second's worth may be owed, so that a burst passes. */
	if (account->samples <= rate)
		return 0;
	return (uint64_t)MIN((unsigned __int128)account->samples * NS_PER_S / rate, HOUR);
}

void account_spend_sending(struct account *account, uint64_t ns)
{
	account->view_ns += MIN(ns, left_of(VIEW_DEBT_END / 4, account->view_ns));
}

/* The users whose views are at their quota share one quota, or a few of them could fill a core. */
static uint64_t account_view_rate(const struct account *account, uint64_t time)
{
	uint64_t users = 1;

	table_for_each(slot, &account->all->by_uid) {
		const struct account *other = slot->value;

		users += other != account && other->skips_views &&
			 other->view_since + VIEWS_RECENT > time;
	}
	return account->all->limits->max_view_time / users;
}

/*
 * The debt shrinks by the records' time, so a daemon that has been kept waiting can catch up. It
 * does not while the drain is @late: the daemon then has no time to spare.
 */
enum view_credit account_view_credit(struct account *account, uint64_t time, bool late)
{
	if (late)
		account->view_since = MAX(account->view_since, time);
	if (time > account->view_since)
		pay_off(&account->view_ns, &account->view_since,
			account->skips_views ? account_view_rate(account, time)
					     : account->all->limits->max_view_time,
			NS_PER_S, time);
	account->skips_views =
		account->view_ns > (account->skips_views ? VIEW_DEBT_RUN : VIEW_DEBT_SKIP);
	return account->view_ns > VIEW_DEBT_END ? VIEWS_END
	       : account->skips_views		? VIEWS_SKIP
						: VIEWS_RUN;
}

int account_spend_bts(struct account *account, uint64_t ns, struct error *err)
{
	const uint64_t most = account->all->limits->max_bts_time;

	if (account->unlimited)
		return 0;
	pay_off(&account->bts_ns, &account->bts_since, most, HOUR, now_ns());
	account->bts_ns += ns;
	if (account->bts_ns < most)
		return 0;
	return error_set(
		err, -EDQUOT, REASON_QUOTA,
		"your BTS time of %s an hour is used up; wait, or have max-bts-time raised",
		format_duration(most).s);
}
