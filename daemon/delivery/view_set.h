/* SPDX-License-Identifier: MIT */
/*
 * Passes a session's records to its views, and charges each user for the time that theirs take.
 *
 * Views run inside the drain, so one user's could hold up every reader of the target. Past the
 * user's quota they are skipped, which costs nothing for each sample, and lose those samples.
 */
#pragma once

#include "delivery/view_stream.h"

/* Times one record in every few, which then stands for them all. */
struct view_timer {
	uint64_t left, weight;
};

struct view_set {
	struct list all; /* struct view_stream */
	struct list fed; /* those that are not being skipped */
	uint64_t offered; /* samples so far */
	uint64_t time; /* of the last */
	bool charges; /* some view is charged to its user */
	struct view_timer samples, controls;
};

void view_set_init(struct view_set *set);
/* The view of @account that serves @request, or NULL. */
struct view_stream *view_set_find(const struct view_set *set, const struct account *account,
				  const struct view_stream_request *request);
/* It is a member until it is freed. */
void view_set_add(struct view_set *set, struct view_stream *view, struct account *account);
/* Whether @account has a view here that it is not charged for. */
bool view_set_has_free(const struct view_set *set, const struct account *account);

void view_set_sample_timed(struct view_set *set, const struct tasks *tasks,
			   const struct process *process, const struct record *record);

static inline void view_set_sample(struct view_set *set, const struct tasks *tasks,
				   const struct process *process, const struct record *record,
				   uint64_t time)
{
	set->offered++;
	set->time = time;
	if (unlikely(set->charges) && !set->samples.left--) {
		view_set_sample_timed(set, tasks, process, record);
		return;
	}
	for (struct list *at = set->fed.next; at != &set->fed; at = at->next)
		view_stream_sample(container_of(at, struct view_stream, in_fed), tasks, process,
				   record);
}

/* Counts a sample as filtered, such as one that was dropped in the gap of a barrier. */
void view_set_withhold(struct view_set *set);
void view_set_control(struct view_set *set, const struct tasks *tasks, struct record *record);
/*
 * Flushes each view, and decides which are skipped from now on. The drain has reached @merged, and
 * records may wait in the rings for @delay.
 */
void view_set_flush(struct view_set *set, uint64_t merged, uint64_t delay);
