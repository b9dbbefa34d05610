// SPDX-License-Identifier: MIT
/*
 * Two threads contend if both use a line and one writes it. At one offset that is true sharing,
 * which only another algorithm ends; at different offsets it is false sharing, which padding ends.
 *
 * Where no write to a line was sampled, HitM still proves one, and any thread may be the writer.
 * A thread that only sets a field up, or reads the result, is no party to the fight.
 */
#include "analysis/contention.h"

#define MINOR_RATIO 100 /* a part this much smaller than the busiest thread's does not count */
#define SETUP_MAX 2 /* nor do this few accesses, */
#define SETUP_RATIO 10 /* beside this many times as many */

const char *const verdict_names[VERDICT_COUNT] = {
	"none", "unknown", "false sharing", "true sharing", "both",
};

/* One thread at one offset. */
struct party {
	const struct known_thread *thread;
	uint32_t offset;
	struct traffic traffic;
};

/* Enough of a set of threads to tell whether it has one that another set lacks. */
struct crowd {
	const struct known_thread *one;
	bool several;
};

struct spot {
	struct traffic busiest;
	uint64_t hitm;
	struct crowd users, writers;
};

void traffic_add(struct traffic *sum, const struct traffic *part)
{
	sum->samples += part->samples;
	sum->loads += part->loads;
	sum->writes += part->writes;
	sum->hitm += part->hitm;
	sum->remote_hitm += part->remote_hitm;
}

static void crowd_add(struct crowd *crowd, const struct known_thread *thread)
{
	crowd->several |= crowd->one && crowd->one != thread;
	crowd->one = thread;
}

static bool crowds_differ(struct crowd a, struct crowd b)
{
	return a.one && b.one && (a.several || b.several || a.one != b.one);
}

static bool spots_contend(const struct spot *a, const struct spot *b)
{
	return crowds_differ(a->writers, b->users) || crowds_differ(a->users, b->writers);
}

static int party_compare(const void *left, const void *right)
{
	const struct party *a = left, *b = right;

	if (a->offset != b->offset)
		return a->offset < b->offset ? -1 : 1;
	return (a->thread > b->thread) - (a->thread < b->thread);
}

/* Fills @parties, which has room for every touch, and returns their number. */
static size_t parties_gather(const struct cache_line *line, struct party *parties)
{
	size_t n = 0, kept = 0;

	for (const struct touch *touch = line->touches; touch; touch = touch->next)
		parties[n++] = (struct party){ touch->thread, touch->offset, touch->traffic };
	qsort(parties, n, sizeof(*parties), party_compare);
	for (size_t i = 0; i < n; i++)
		if (kept && !party_compare(&parties[kept - 1], &parties[i]))
			traffic_add(&parties[kept - 1].traffic, &parties[i].traffic);
		else
			parties[kept++] = parties[i];
	return kept;
}

static bool is_setup(uint64_t count, uint64_t busiest)
{
	return count <= SETUP_MAX && count * SETUP_RATIO <= busiest;
}

static bool is_minor(uint64_t count, uint64_t busiest)
{
	return count < busiest / MINOR_RATIO || is_setup(count, busiest);
}

static void spots_fill(struct spot *spots, const struct party *parties, size_t n, bool sampled)
{
	uint64_t most_writes = 0;

	for (const struct party *party = parties; party < parties + n; party++) {
		struct spot *spot = &spots[party->offset];

		spot->busiest.loads = MAX(spot->busiest.loads, party->traffic.loads);
		spot->busiest.writes = MAX(spot->busiest.writes, party->traffic.writes);
		spot->hitm += party->traffic.hitm;
		most_writes = MAX(most_writes, party->traffic.writes);
	}
	for (const struct party *party = parties; party < parties + n; party++) {
		struct spot *spot = &spots[party->offset];
		bool loads = !is_minor(party->traffic.loads, spot->busiest.loads);
		bool writes = !is_minor(party->traffic.writes, spot->busiest.writes);

		/* One sample stands for many writes, but a breakpoint sees each. */
		if (!sampled && is_setup(party->traffic.writes, most_writes))
			continue;
		if (loads || writes)
			crowd_add(&spot->users, party->thread);
		if (writes || (loads && !most_writes))
			crowd_add(&spot->writers, party->thread);
	}
}

static enum verdict spot_judge(const struct spot *spots, const struct spot *spot)
{
	if (!spot->users.one)
		return VERDICT_NONE;
	if (spots_contend(spot, spot))
		return VERDICT_TRUE;
	for (const struct spot *other = spots; other < spots + LINE_BYTES; other++)
		if (other != spot && spots_contend(spot, other))
			return VERDICT_FALSE;
	return spot->hitm ? VERDICT_UNKNOWN : VERDICT_NONE;
}

int contention_judge(const struct cache_line *line, enum verdict ret[LINE_BYTES])
{
	CLEANUP(freep) struct party *parties = calloc(line->touches->serial + 1, sizeof(*parties));
	struct spot spots[LINE_BYTES] = { 0 };
	uint64_t seen = 0;

	if (!parties)
		return -ENOMEM;
	spots_fill(spots, parties, parties_gather(line, parties), line->sampled);
	for (size_t offset = 0; offset < LINE_BYTES; offset++) {
		ret[offset] = spot_judge(spots, &spots[offset]);
		seen |= BIT(ret[offset]);
	}
	if (seen & BIT(VERDICT_TRUE))
		return seen & BIT(VERDICT_FALSE) ? VERDICT_BOTH : VERDICT_TRUE;
	if (seen & BIT(VERDICT_FALSE))
		return VERDICT_FALSE;
	return line->hitm ? VERDICT_UNKNOWN : VERDICT_NONE;
}
