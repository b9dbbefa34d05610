/* SPDX-License-Identifier: MIT */
#include "core/sweeper.h"

#include "base/span_tree.h"
#include "core/loop.h"

static struct job sweeper;

static void sweeper_run(struct job *job)
{
	while (span_trees_free_some())
		if (!job_has_time()) {
			job_continue(job, STEP_MORE);
			return;
		}
}

static void sweeper_wake(void)
{
	job_start(&sweeper);
}

void sweeper_open(void)
{
	job_init(&sweeper, sweeper_run);
	span_trees_free_later(sweeper_wake);
}

void sweeper_close(void)
{
	span_trees_free_later(NULL);
	while (span_trees_free_some())
		continue;
	job_done(&sweeper);
}
