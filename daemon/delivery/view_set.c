// SPDX-License-Identifier: MIT
#include "delivery/view_set.h"

/* The CPU clock is a system call, so it is read once for about so much work, or so many records. */
#define TIMED_WORK (50 * NS_PER_US)
#define TIMED_RECORDS 64
#define LATE (32 * NS_PER_MS) /* a drain that is so far behind */

struct stopwatch {
	struct view_timer *timer; /* NULL for a flush */
	struct account *payer; /* for the time since @last, or NULL */
	uint64_t last, overhead, total;
};

static struct stopwatch stopwatch_start(struct view_timer *timer)
{
	const uint64_t first = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	const uint64_t second = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	return (struct stopwatch){ timer, .last = second, .overhead = second - first };
}

/* What follows is the work of @view, or with NULL of nobody. */
static void stopwatch_switch(struct stopwatch *watch, const struct view_stream *view)
{
	struct account *payer = view && view->charged ? view->account : NULL;
	uint64_t now, took;

	if (payer == watch->payer)
		return;
	now = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	took = now - MIN(watch->last + watch->overhead, now);
	if (watch->payer && !watch->timer) {
		account_spend_sending(watch->payer, took);
	} else if (watch->payer) {
		/* A rare long step, such as describing a large process, stands for itself alone. */
		watch->payer->view_ns += took + watch->timer->weight * MIN(took, TIMED_WORK);
		watch->total += took;
	}
	watch->payer = payer;
	watch->last = now;
}

/* The distance to the next timed record varies, so that no workload falls into step with it. */
static void stopwatch_stop(struct stopwatch *watch)
{
	struct view_timer *timer = watch->timer;

	stopwatch_switch(watch, NULL);
	timer->weight = watch->last % (1 + MIN(2 * TIMED_WORK / (watch->total + 1), TIMED_RECORDS));
	timer->left = timer->weight;
}

void view_set_init(struct view_set *set)
{
	*set = (struct view_set){ 0 };
	list_init(&set->all);
	list_init(&set->fed);
}

struct view_stream *view_set_find(const struct view_set *set, const struct account *account,
				  const struct view_stream_request *request)
{
	list_for_each(struct view_stream, view, &set->all, in_session)
		if (view->account == account && view_stream_matches(view, request))
			return view;
	return NULL;
}

void view_set_add(struct view_set *set, struct view_stream *view, struct account *account)
{
	view->account = account;
	view->charged = !account->unlimited;
	list_append(&set->all, &view->in_session);
	list_append(&set->fed, &view->in_fed);
}

bool view_set_has_free(const struct view_set *set, const struct account *account)
{
	list_for_each(struct view_stream, view, &set->all, in_session)
		if (view->account == account && !view->charged)
			return true;
	return false;
}

void view_set_sample_timed(struct view_set *set, const struct tasks *tasks,
			   const struct process *process, const struct record *record)
{
	struct stopwatch watch = stopwatch_start(&set->samples);

	list_for_each(struct view_stream, view, &set->fed, in_fed) {
		stopwatch_switch(&watch, view);
		view_stream_sample(view, tasks, process, record);
	}
	stopwatch_stop(&watch);
}

void view_set_withhold(struct view_set *set)
{
	set->offered++;
	list_for_each(struct view_stream, view, &set->fed, in_fed)
		view->stream.filtered++;
}

void view_set_control(struct view_set *set, const struct tasks *tasks, struct record *record)
{
	const bool timed = set->charges && !set->controls.left--;
	struct stopwatch watch = timed ? stopwatch_start(&set->controls) : (struct stopwatch){ 0 };

	list_for_each(struct view_stream, view, &set->all, in_session) {
		if (timed)
			stopwatch_switch(&watch, view);
		view_stream_control(view, tasks, record);
	}
	if (timed)
		stopwatch_stop(&watch);
}

static void view_set_skip(struct view_set *set, struct view_stream *view)
{
	struct record notice = {
		RECORD_STATE,
		.state = { CONDITION_NOTICE, true, .time = now_ns(),
			   .reason = "your views take more than max-view-time, so this one loses "
				     "samples; use fewer different views, or a longer period" },
	};

	list_remove(&view->in_fed);
	view->offered = &set->offered;
	view->counted = set->offered;
	if (!view->told_quota)
		view_stream_control(view, NULL, &notice);
	view->told_quota = true;
}

static void view_set_flush_all(struct view_set *set)
{
	struct stopwatch watch = set->charges ? stopwatch_start(NULL) : (struct stopwatch){ 0 };

	list_for_each(struct view_stream, view, &set->all, in_session) {
		if (set->charges)
			stopwatch_switch(&watch, view);
		view_stream_flush(view);
	}
	stopwatch_switch(&watch, NULL);
}

void view_set_flush(struct view_set *set, uint64_t merged, uint64_t delay)
{
	const uint64_t time = MAX(merged, set->time);
	const bool late = set->charges && time + delay + LATE < now_ns();

	view_set_flush_all(set);
	set->charges = false;
	list_for_each(struct view_stream, view, &set->all, in_session) {
		const enum view_credit credit =
			view->charged ? account_view_credit(view->account, time, late) : VIEWS_RUN;

		set->charges |= view->charged;
		if (credit == VIEWS_END) {
			view_stream_end(view, "overrun",
					"your views take more than max-view-time for tasks and "
					"mappings alone; use fewer different views");
		} else if (credit == VIEWS_SKIP && !view->offered) {
			view_set_skip(set, view);
		} else if (credit == VIEWS_RUN && view->offered) {
			view->offered = NULL;
			list_append(&set->fed, &view->in_fed);
		}
	}
}
