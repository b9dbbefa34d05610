// SPDX-License-Identifier: MIT
/*
 * What hardware promises must hold for nearly every sample. What depends on caches, which others
 * share, need only hold for most.
 */
#include <inttypes.h>
#include <stdarg.h>

#include "record/mem.h"
#include "dsctl/selftest/trial.h"

#define PROMISED_PERCENT 99
#define NEAR_PERCENT 80
#define FAR_PERCENT 50
#define COUNT_SLACK_PERCENT 5
#define NEAR_CYCLES 30 /* at most */
#define FAR_CYCLES 60 /* at least */

static bool level_is(const struct mem_source *mem, const char *level)
{
	return mem->level && streq(mem->level, level) && mem->hit > 0 && !mem->remote;
}

static bool level_is_right(uint64_t expects, const struct sample *sample)
{
	struct mem_source mem;

	if (!(sample->has & HAS(MEM)))
		return false;
	mem = mem_describe(sample->mem);
	if (!mem.op || !streq(mem.op, expects & EXPECT_STORE ? "store" : "load"))
		return false;
	if (expects & EXPECT_FAR)
		return mem.level && !level_is(&mem, "L1") && !level_is(&mem, "LFB") &&
		       !level_is(&mem, "L2") && !level_is(&mem, "L3");
	return level_is(&mem, "L1");
}

static void tally_sample(struct tally *tally, const struct sample *sample)
{
	const struct loop *loop = tally->trial->loop;
	const uint64_t expects = tally->trial->expects;
	const bool skids = (sample->has & HAS(EXACT)) && !sample->exact;

	if (!(sample->has & HAS(IP)) || sample->ip < (uintptr_t)loop->head ||
	    sample->ip >= (uintptr_t)loop->end)
		return;
	tally->in_loop++;
	/* Where perf is not asked for an exact address, it does not say so when it has one. */
	tally->at_culprit += sample->ip == (uintptr_t)loop->culprit ||
			     (skids && sample->ip == (uintptr_t)loop->next);
	tally->right_address += (sample->has & HAS(ADDR)) &&
				sample->addr - tally->memory < tally->bytes &&
				sample->addr % TRIAL_LINE == 0;
	tally->right_level += level_is_right(expects, sample);
	tally->right_latency += (sample->has & HAS(LATENCY)) &&
				(expects & EXPECT_FAR ? sample->latency >= FAR_CYCLES
						      : sample->latency <= NEAR_CYCLES);
}

/* Interrupts are branches too, from any instruction of the loop into the kernel. */
static void tally_branch(struct tally *tally, const struct sample *branch)
{
	const struct loop *loop = tally->trial->loop;

	if ((~branch->has & (HAS(FROM) | HAS(TO))) || branch->from < (uintptr_t)loop->head ||
	    branch->from >= (uintptr_t)loop->end || branch->to >= KERNEL_START)
		return;
	tally->in_loop++;
	tally->at_culprit +=
		branch->from == (uintptr_t)loop->culprit && branch->to == (uintptr_t)loop->head;
}

void tally_add(struct tally *tally, const struct record *record)
{
	if (record->type == RECORD_END)
		tally->balance = balance_from_json(record->json);
	if (!record_is_sample(record))
		return;

	tally->all++;
	tally->strangers += (record->sample.has & HAS(PID)) && record->sample.pid != tally->pid;
	if (record->type == RECORD_BRANCH)
		tally_branch(tally, &record->sample);
	else
		tally_sample(tally, &record->sample);
}

PRINTF(4, 5)
static struct finding *find(struct finding *finding, const char *check, bool passed,
			    const char *format, ...)
{
	va_list args;

	finding->check = check;
	finding->verdict = passed ? VERDICT_PASSED : VERDICT_FAILED;
	va_start(args, format);
	vsnprintf(finding->detail, sizeof(finding->detail), format, args);
	va_end(args);
	return finding + 1;
}

static struct finding *find_share(struct finding *finding, const struct tally *tally,
				  const char *check, uint64_t right, unsigned int percent,
				  const char *what)
{
	return find(finding, check, right * 100 >= tally->in_loop * percent,
		    "%" PRIu64 " of %" PRIu64 " %s; %u%% must", right, tally->in_loop, what,
		    percent);
}

static struct finding *find_count(struct finding *finding, const struct tally *tally)
{
	const struct trial *trial = tally->trial;
	/* The last round's jump is not taken. */
	const uint64_t expected =
		(trial->rounds - !!(trial->expects & EXPECT_BRANCH)) / trial->period;
	const uint64_t slack = trial->period > 1 ? expected * COUNT_SLACK_PERCENT / 100 : 0;
	const uint64_t most = tally->in_loop + balance_lost(&tally->balance);

	return find(finding, "count",
		    tally->in_loop <= expected + slack && most + slack >= expected,
		    "%" PRIu64 "; expected %" PRIu64 ", give or take %" PRIu64, tally->in_loop,
		    expected, slack);
}

static struct finding *find_answers(struct finding *next, const struct tally *tally)
{
	const uint64_t expects = tally->trial->expects;
	const unsigned int percent = expects & EXPECT_FAR ? FAR_PERCENT : NEAR_PERCENT;

	next = find_share(next, tally, "instruction", tally->at_culprit, PROMISED_PERCENT,
			  expects & EXPECT_BRANCH ? "are the loop's jump" : "name the right one");
	if (expects & EXPECT_ADDRESS)
		next = find_share(next, tally, "address", tally->right_address, PROMISED_PERCENT,
				  "are addresses that it used");
	if (expects & (EXPECT_NEAR | EXPECT_FAR | EXPECT_STORE))
		next = find_share(next, tally, "level", tally->right_level, percent,
				  expects & EXPECT_FAR ? "miss every cache" : "hit L1");
	if (expects & (EXPECT_NEAR | EXPECT_FAR))
		next = find_share(next, tally, "latency", tally->right_latency, percent,
				  expects & EXPECT_FAR ? "take 60 cycles or more"
						       : "take 30 cycles or fewer");
	return expects & EXPECT_COUNT ? find_count(next, tally) : next;
}

size_t tally_judge(const struct tally *tally, struct finding ret[FINDINGS_MAX])
{
	const struct balance *balance = &tally->balance;
	struct finding *next = ret, *answers;

	next = find(next, "samples", tally->in_loop && !tally->strangers,
		    "%" PRIu64 " in the loop, %" PRIu64 " elsewhere, %" PRIu64
		    " of other processes",
		    tally->in_loop, tally->all - tally->in_loop, tally->strangers);
	next = find(next, "books", balance_holds(balance) && balance->delivered == tally->all,
		    "%" PRIu64 " produced, %" PRIu64 " delivered, %" PRIu64 " lost%s",
		    balance->produced, balance->delivered, balance_lost(balance),
		    balance->inexact ? ", and possibly more" : "");
	if (!tally->in_loop)
		return (size_t)(next - ret);

	answers = next;
	next = find_answers(next, tally);
	for (; tally->modelled && answers < next; answers++) {
		answers->verdict = VERDICT_SKIPPED;
		snprintf(answers->detail, sizeof(answers->detail), "the model makes it up");
	}
	return (size_t)(next - ret);
}
