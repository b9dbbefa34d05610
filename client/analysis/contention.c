// SPDX-License-Identifier: MIT
/*
 * Two threads contend if both use a line at the same time and one of them writes it. At one offset
 * that is true sharing, which only another algorithm ends. At different offsets it is false
 * sharing, which padding ends. All offsets of one lock count as one offset.
 *
 * A verdict needs evidence that the line went back and forth: HitM on sampled loads, or watched
 * writes that alternate between threads.
 *
 * HitM proves that some thread wrote the line, but not where. So if stores were not sampled, an
 * offset that several threads load gets no verdict. Two threads that each have HitM at an offset of
 * their own do share falsely: wherever the write was, one of them missed for data it does not use.
 */
#include "analysis/contention.h"

#include "analysis/locks.h"

#define HITM_MIN 4 /* fewer HitM samples in a line are stray, */
#define HITM_CERTAIN 20 /* and so are fewer than these, if they are a minor part of all loads */
#define HANDOFFS_MIN 3 /* a thread that takes a watched line over less often does not contend */
#define MINOR_RATIO 100 /* a part this much smaller than the largest does not count, */
#define SETUP_MAX 2 /* nor do this few samples */
#define SETUP_RATIO 10 /* beside a part this much larger */
#define SAMPLED_SLACK NS_PER_MS /* how long a thread may go on after its last sample */

const char *const verdict_names[VERDICT_COUNT] = {
	"none", "unknown", "false sharing", "true sharing", "both",
};

/* One thread at one offset. */
struct user {
	const struct known_thread *thread;
	uint32_t offset;
	struct traffic traffic;
	uint64_t first_time, last_time;
	bool writes;
};

/* Of the users of an offset so far, the two that go on longest. They are different threads. */
struct latest {
	const struct user *at[2];
};

struct spot {
	struct amount hitm, writes;
	double most_loads, most_writes; /* by one thread */
	struct latest users, writers;
	uint64_t beside; /* BIT(offset) of those that another thread used at the same time, */
	uint64_t rivals; /* and of those where one of the two threads wrote */
};

struct judge {
	bool by_hitm; /* else by handoffs */
	struct user *users;
	size_t n_users;
	struct spot spots[LINE_BYTES];
	double most_hitm, most_writes; /* at one offset */
	uint64_t used; /* BIT(offset) */
};

void traffic_add(struct traffic *sum, const struct traffic *part)
{
	amount_add(&sum->all, part->all);
	amount_add(&sum->loads, part->loads);
	amount_add(&sum->writes, part->writes);
	amount_add(&sum->hitm, part->hitm);
	sum->remote_hitm += part->remote_hitm;
	sum->handoffs += part->handoffs;
}

static bool is_setup(struct amount part, double largest)
{
	return part.samples <= SETUP_MAX && part.weight * SETUP_RATIO <= largest;
}

static bool is_minor(struct amount part, double largest)
{
	return part.weight * MINOR_RATIO < largest || is_setup(part, largest);
}

bool hitm_is_stray(const struct cache_line *line, const struct sampled *sampled)
{
	return line->hitm.samples < HITM_MIN ||
	       (line->hitm.samples < HITM_CERTAIN && is_minor(line->hitm, sampled->loads.weight));
}

static int user_by_thread(const void *left, const void *right)
{
	const struct user *a = left, *b = right;

	if (a->thread != b->thread)
		return a->thread > b->thread ? 1 : -1;
	return (a->offset > b->offset) - (a->offset < b->offset);
}

static int user_by_time(const void *left, const void *right)
{
	const struct user *a = left, *b = right;

	return (a->first_time > b->first_time) - (a->first_time < b->first_time);
}

static uint64_t touch_end(const struct judge *judge, const struct touch *touch)
{
	const uint64_t slack = judge->by_hitm ? SAMPLED_SLACK : 0;
	const uint64_t end = touch->last_time + MIN(slack, UINT64_MAX - touch->last_time);

	return MAX(touch->last_time, MIN(end, touch->thread->exit_time ?: end));
}

/* Leaves the users sorted by thread. */
static void judge_gather(struct judge *judge, const struct cache_line *line,
			 const struct judgement *judgement)
{
	struct user *users = judge->users, *last = users;
	size_t n = 0;

	for (const struct touch *touch = line->touches; touch; touch = touch->next)
		users[n++] =
			(struct user){ touch->thread, judgement->offsets[touch->offset].start,
				       touch->traffic, touch->first_time, touch_end(judge, touch) };
	qsort(users, n, sizeof(*users), user_by_thread);
	for (const struct user *user = users + 1; user < users + n; user++) {
		if (user_by_thread(last, user)) {
			*++last = *user;
			continue;
		}
		traffic_add(&last->traffic, &user->traffic);
		last->first_time = MIN(last->first_time, user->first_time);
		last->last_time = MAX(last->last_time, user->last_time);
	}
	judge->n_users = (size_t)(last - users) + 1;
}

/* Threads that write in turn, one phase after another, take the line over once or twice. */
static void judge_drop_without_handoffs(struct judge *judge)
{
	struct user *users = judge->users;
	size_t kept = 0;

	for (size_t first = 0, end = 0; first < judge->n_users; first = end) {
		uint64_t handoffs = 0;

		for (; end < judge->n_users && users[end].thread == users[first].thread; end++)
			handoffs += users[end].traffic.handoffs;
		for (size_t i = first; handoffs >= HANDOFFS_MIN && i < end; i++)
			users[kept++] = users[i];
	}
	judge->n_users = kept;
}

static void judge_add_up(struct judge *judge)
{
	for (const struct user *user = judge->users; user < judge->users + judge->n_users; user++) {
		struct spot *spot = &judge->spots[user->offset];

		amount_add(&spot->hitm, user->traffic.hitm);
		amount_add(&spot->writes, user->traffic.writes);
		spot->most_loads = MAX(spot->most_loads, user->traffic.loads.weight);
		spot->most_writes = MAX(spot->most_writes, user->traffic.writes.weight);
		judge->most_hitm = MAX(judge->most_hitm, spot->hitm.weight);
		judge->most_writes = MAX(judge->most_writes, spot->writes.weight);
	}
}

/* Drops threads that only set a field up or read a result, and offsets that cost next to nothing.
 */
static void judge_drop_minor(struct judge *judge)
{
	size_t kept = 0;

	for (struct user *user = judge->users; user < judge->users + judge->n_users; user++) {
		const struct spot *spot = &judge->spots[user->offset];

		if (judge->by_hitm ? is_minor(spot->hitm, judge->most_hitm) &&
					     is_minor(spot->writes, judge->most_writes)
				   : is_setup(user->traffic.writes, judge->most_writes))
			continue;
		user->writes = !is_minor(user->traffic.writes, spot->most_writes);
		if (user->writes || !is_minor(user->traffic.loads, spot->most_loads))
			judge->users[kept++] = *user;
	}
	judge->n_users = kept;
}

static void latest_add(struct latest *latest, const struct user *user)
{
	if (!latest->at[0] || user->last_time > latest->at[0]->last_time)
		*latest = (struct latest){ { user, latest->at[0] } };
	else if (!latest->at[1] || user->last_time > latest->at[1]->last_time)
		latest->at[1] = user;
}

/* Whether another thread was still there when @user began. */
static bool latest_overlaps(const struct latest *latest, const struct user *user)
{
	for (size_t i = 0; i < ARRAY_SIZE(latest->at) && latest->at[i]; i++)
		if (latest->at[i]->last_time >= user->first_time &&
		    threads_differ(latest->at[i]->thread, user->thread))
			return true;
	return false;
}

/* Sets `beside` and `rivals` in one pass over the users, in the order in which they began. */
static void judge_pair_up(struct judge *judge)
{
	qsort(judge->users, judge->n_users, sizeof(*judge->users), user_by_time);
	for (const struct user *user = judge->users; user < judge->users + judge->n_users; user++) {
		struct spot *own = &judge->spots[user->offset];

		for (uint64_t bits = judge->used; bits; bits &= bits - 1) {
			const int offset = __builtin_ctzll(bits);
			struct spot *other = &judge->spots[offset];

			if (!latest_overlaps(&other->users, user))
				continue;
			own->beside |= BIT(offset);
			other->beside |= BIT(user->offset);
			if (!user->writes && !latest_overlaps(&other->writers, user))
				continue;
			own->rivals |= BIT(offset);
			other->rivals |= BIT(user->offset);
		}
		judge->used |= BIT(user->offset);
		latest_add(&own->users, user);
		if (user->writes)
			latest_add(&own->writers, user);
	}
}

/* Several threads used the line, and no two at the same time. */
static bool judge_finds_turns(const struct judge *judge)
{
	bool several = false;

	for (const struct user *user = judge->users; user < judge->users + judge->n_users; user++) {
		if (judge->spots[user->offset].beside)
			return false;
		several |= threads_differ(user->thread, judge->users->thread);
	}
	return several;
}

/* See the top of the file. */
static void judge_without_stores(struct judge *judge)
{
	uint64_t undecided = 0, missed = 0;

	for (size_t offset = 0; offset < LINE_BYTES; offset++) {
		const struct spot *spot = &judge->spots[offset];

		undecided |= spot->beside & ~spot->rivals & BIT(offset);
		missed |= is_minor(spot->hitm, judge->most_hitm) ? 0 : BIT(offset);
	}
	for (size_t offset = 0; offset < LINE_BYTES; offset++) {
		struct spot *spot = &judge->spots[offset];

		spot->rivals |= missed & BIT(offset) ? spot->beside & missed : 0;
		spot->rivals &= undecided & BIT(offset) ? 0 : ~undecided;
	}
}

static enum verdict judge_offset(const struct judge *judge, size_t offset)
{
	const struct spot *spot = &judge->spots[offset];

	if (spot->rivals)
		return spot->rivals & BIT(offset) ? VERDICT_TRUE : VERDICT_FALSE;
	return judge->by_hitm && !is_minor(spot->hitm, judge->most_hitm) ? VERDICT_UNKNOWN
									 : VERDICT_NONE;
}

void contention_judge(const struct cache_line *line, const struct sampled *sampled,
		      struct judgement *ret)
{
	CLEANUP(freep) struct user *users = calloc(line->touches->serial + 1, sizeof(*users));
	struct judge judge = { !hitm_is_stray(line, sampled), users };
	uint64_t seen = 0;

	*ret = (struct judgement){ VERDICT_NONE };
	locks_find(line, ret);
	judge_gather(&judge, line, ret);
	if (!judge.by_hitm)
		judge_drop_without_handoffs(&judge);
	judge_add_up(&judge);
	judge_drop_minor(&judge);
	judge_pair_up(&judge);
	ret->in_turn = judge_finds_turns(&judge);
	if (ret->in_turn)
		return;
	if (judge.by_hitm && (!sampled->stores.samples || !judge.most_writes))
		judge_without_stores(&judge);

	for (size_t offset = 0; offset < LINE_BYTES; offset++) {
		ret->offsets[offset].verdict = judge_offset(&judge, ret->offsets[offset].start);
		ret->offsets[offset].rivals = judge.spots[ret->offsets[offset].start].rivals;
		seen |= BIT(ret->offsets[offset].verdict);
	}
	if (seen & BIT(VERDICT_TRUE))
		ret->verdict = seen & BIT(VERDICT_FALSE) ? VERDICT_BOTH : VERDICT_TRUE;
	else if (seen & BIT(VERDICT_FALSE))
		ret->verdict = VERDICT_FALSE;
	else if (judge.by_hitm)
		ret->verdict = VERDICT_UNKNOWN;
}
