/* SPDX-License-Identifier: MIT */
/* Workloads with known answers, and the judgement of what was sampled from them. */
#pragma once

#include "stream/balance.h"

#define TRIAL_LINE 64
#define TRIAL_PAGE 4096

/* A loop in assembly, so that no compiler changes the answers. */
struct loop {
	void (*run)(void *memory, uint64_t rounds);
	const char *head, *end;
	const char *culprit; /* the one instruction that causes the event, once a round */
	const char *next; /* what runs after it */
	const char *jump; /* back to the head */
};

/* What is known of a trial's samples. */
#define EXPECT_COUNT BIT(0) /* one for every period of rounds */
#define EXPECT_ADDRESS BIT(1) /* the start of a line of its memory */
#define EXPECT_NEAR BIT(2) /* loads that hit L1, quickly */
#define EXPECT_FAR BIT(3) /* loads that miss every cache, slowly */
#define EXPECT_STORE BIT(4)
#define EXPECT_BRANCH BIT(5) /* branch records from the culprit to the head */
#define EXPECT_JUMP BIT(6) /* the culprit is the loop's jump */
#define EXPECT_IBS BIT(7) /* any operation may be sampled, and only a miss has a latency */

struct trial {
	const char *name, *event;
	uint64_t period, rounds;
	uint64_t expects;
	bool hardware;
	const struct loop *loop;
	size_t bytes; /* of its memory; a power of two. 0: several times the last cache */
	const struct trial *beside; /* a second session on the same workload, or NULL */
};

extern const struct trial trials[]; /* ends with a NULL name */

const char *trial_culprit(const struct trial *trial);
size_t trial_bytes(const struct trial *trial);
/* Prepares @memory, which nothing has touched, and runs the loop. */
void trial_run(const struct trial *trial, char *memory, size_t bytes, uint64_t rounds);

/* The samples of one run. The caller sets the first group, and zeroes the rest. */
struct trial_counts {
	const struct trial *trial;
	uint64_t pid, memory, bytes;

	uint64_t all, strangers;
	uint64_t in_loop; /* the following are among these */
	uint64_t at_culprit, right_address, right_level, right_latency;
	struct balance balance;
};

void trial_count(struct trial_counts *counts, const struct record *record);

/* Appends the checks, named with @suffix, to the array @checks. Returns whether all passed. */
bool trial_judge(const struct trial_counts *counts, struct json_object *checks, const char *suffix);
