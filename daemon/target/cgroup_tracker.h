/* SPDX-License-Identifier: MIT */
/* Keeps the cgroups in a target's task table true. */
#pragma once

#include "target/target.h"

/* Comes before the target learns of any task. It cannot fail: cgroups are then unknown. */
int cgroup_tracker_open_step(struct target *target, struct cgroup_log *log,
			     const struct host *host);
void cgroup_tracker_done(struct target *target);

/* Call after a drain's horizon is fixed and before it reads a ring, and when an input is added. */
void cgroup_tracker_update(struct target *target);
/* Announces the moves from before @time. */
void cgroup_tracker_advance(struct target *target, uint64_t time);
/* As target_announce(), but a task record first gets the cgroup of its thread from then on. */
void cgroup_tracker_announce(struct target *target, struct record *record);

static inline void cgroup_tracker_announce_task(struct target *target, struct task_record task)
{
	cgroup_tracker_announce(target, &(struct record){ RECORD_TASK, .task = task });
}

/* Whether a sample, which tasks_name() has just named, needs cgroup_tracker_correct(). */
static inline bool cgroup_tracker_doubts(const struct input *input, const struct sample *sample)
{
	const struct target *target = input->target;

	if (input->time >= target->cgroups.due)
		return true;
	if (!(sample->has & HAS(CGROUP)))
		return target->cgroups.method != CGROUPS_UNKNOWN && (sample->has & HAS(TID));
	return target->cgroups.method == CGROUPS_BY_SAMPLES &&
	       target->tasks->recent->cgroup->id != sample->cgroup_id;
}

void cgroup_tracker_correct(const struct input *input, struct sample *sample);
