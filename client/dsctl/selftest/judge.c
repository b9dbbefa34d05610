// SPDX-License-Identifier: MIT
/*
 * What hardware promises must hold for nearly every sample. What depends on caches, which others
 * share, need only hold for most.
 */
#include <inttypes.h>
#include <stdarg.h>

#include "base/json.h"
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

static bool is_load(const struct sample *sample)
{
	return (sample->has & HAS(MEM)) && streq(mem_describe(sample->mem).op ?: "", "load");
}

static bool latency_is_right(uint64_t expects, const struct sample *sample)
{
	if (!(sample->has & HAS(LATENCY)))
		return (expects & EXPECT_IBS) && (expects & EXPECT_NEAR);
	return expects & EXPECT_FAR ? sample->latency >= FAR_CYCLES
				    : sample->latency <= NEAR_CYCLES;
}

static void count_sample(struct trial_counts *counts, const struct sample *sample)
{
	const struct loop *loop = counts->trial->loop;
	const uint64_t expects = counts->trial->expects;
	const uintptr_t culprit = (uintptr_t)trial_culprit(counts->trial);
	const uintptr_t next = (uintptr_t)(expects & EXPECT_JUMP ? loop->head : loop->next);
	const bool skids = (sample->has & HAS(EXACT)) && !sample->exact;

	if (!(sample->has & HAS(IP)) || sample->ip < (uintptr_t)loop->head ||
	    sample->ip >= (uintptr_t)loop->end)
		return;
	/* The loop's other operations are rightly neither loads nor at the load. */
	if ((expects & EXPECT_IBS) && sample->ip != culprit && !is_load(sample))
		return;
	counts->in_loop++;
	/* Where perf is not asked for an exact address, it does not say so when it has one. */
	counts->at_culprit += sample->ip == culprit || (skids && sample->ip == next);
	counts->right_address += (sample->has & HAS(ADDR)) &&
				 sample->addr - counts->memory < counts->bytes &&
				 sample->addr % TRIAL_LINE == 0;
	counts->right_level += level_is_right(expects, sample);
	counts->right_latency += latency_is_right(expects, sample);
}

/* Interrupts are branches too, from any instruction of the loop into the kernel. */
static void count_branch(struct trial_counts *counts, const struct sample *branch)
{
	const struct loop *loop = counts->trial->loop;

	if ((~branch->has & (HAS(FROM) | HAS(TO))) || branch->from < (uintptr_t)loop->head ||
	    branch->from >= (uintptr_t)loop->end || branch->to >= KERNEL_START)
		return;
	counts->in_loop++;
	counts->at_culprit +=
		branch->from == (uintptr_t)loop->jump && branch->to == (uintptr_t)loop->head;
}

void trial_count(struct trial_counts *counts, const struct record *record)
{
	if (record->type == RECORD_END)
		counts->balance = balance_from_json(record->json);
	if (!record_is_sample(record))
		return;

	counts->all++;
	counts->strangers += (record->sample.has & HAS(PID)) && record->sample.pid != counts->pid;
	if (record->type == RECORD_BRANCH)
		count_branch(counts, &record->sample);
	else
		count_sample(counts, &record->sample);
}

struct trial_findings {
	const struct trial_counts *counts;
	struct json_object *checks;
	const char *suffix;
	bool failed;
};

PRINTF(4, 5)
static void find(struct trial_findings *findings, const char *check, bool passed,
		 const char *format, ...)
{
	struct json_object *json = json_append(findings->checks, json_object_new_object());
	char name[32], detail[160];
	va_list args;

	snprintf(name, sizeof(name), "%s%s", check, findings->suffix);
	va_start(args, format);
	vsnprintf(detail, sizeof(detail), format, args);
	va_end(args);
	json_set_string(json, "check", name);
	json_set_string(json, "verdict", passed ? "passed" : "failed");
	json_set_string(json, "detail", detail);
	findings->failed |= !passed;
}

static void find_share(struct trial_findings *findings, const char *check, uint64_t right,
		       unsigned int percent, const char *what)
{
	find(findings, check, right * 100 >= findings->counts->in_loop * percent,
	     "%" PRIu64 " of %" PRIu64 " %s; %u%% must", right, findings->counts->in_loop, what,
	     percent);
}

static void find_count(struct trial_findings *findings, const struct trial_counts *counts)
{
	const struct trial *trial = counts->trial;
	/* The last round's jump is not taken. */
	const uint64_t expected =
		(trial->rounds - !!(trial->expects & EXPECT_BRANCH)) / trial->period;
	const uint64_t slack = trial->period > 1 ? expected * COUNT_SLACK_PERCENT / 100 : 0;
	const uint64_t most = counts->in_loop + balance_lost(&counts->balance);

	find(findings, "count", counts->in_loop <= expected + slack && most + slack >= expected,
	     "%" PRIu64 "; expected %" PRIu64 ", give or take %" PRIu64, counts->in_loop, expected,
	     slack);
}

static void find_answers(struct trial_findings *findings, const struct trial_counts *counts)
{
	const uint64_t expects = counts->trial->expects;
	const unsigned int percent = expects & EXPECT_FAR ? FAR_PERCENT : NEAR_PERCENT;

	find_share(findings, "instruction", counts->at_culprit, PROMISED_PERCENT,
		   expects & EXPECT_JUMP ? "are the loop's jump" : "name the right one");
	if (expects & EXPECT_ADDRESS)
		find_share(findings, "address", counts->right_address, PROMISED_PERCENT,
			   "are addresses that it used");
	if (expects & (EXPECT_NEAR | EXPECT_FAR | EXPECT_STORE))
		find_share(findings, "level", counts->right_level, percent,
			   expects & EXPECT_FAR ? "miss every cache" : "hit L1");
	if (expects & (EXPECT_NEAR | EXPECT_FAR))
		find_share(findings, "latency", counts->right_latency, percent,
			   expects & EXPECT_FAR	  ? "take 60 cycles or more"
			   : expects & EXPECT_IBS ? "have none, being hits"
						  : "take 30 cycles or fewer");
	if (expects & EXPECT_COUNT)
		find_count(findings, counts);
}

bool trial_judge(const struct trial_counts *counts, struct json_object *checks, const char *suffix)
{
	const struct balance *balance = &counts->balance;
	struct trial_findings findings = { counts, checks, suffix };

	find(&findings, "samples", counts->in_loop && !counts->strangers,
	     "%" PRIu64 " in the loop, %" PRIu64 " elsewhere, %" PRIu64 " of other processes",
	     counts->in_loop, counts->all - counts->in_loop, counts->strangers);
	find(&findings, "books", balance_holds(balance) && balance->delivered == counts->all,
	     "%" PRIu64 " produced, %" PRIu64 " delivered, %" PRIu64 " lost%s", balance->produced,
	     balance->delivered, balance_lost(balance),
	     balance->inexact ? ", and possibly more" : "");
	if (counts->in_loop)
		find_answers(&findings, counts);
	return !findings.failed;
}
