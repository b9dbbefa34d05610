/* SPDX-License-Identifier: MIT */
/*
 * It goes up at once and comes down slowly, and aims below the budget, so that a steady load needs
 * no further barrier. It never goes below the period that the session began with: an idle machine
 * would take it to the shortest, and the next burst would cost far more than the budget.
 * Nor does it come down before the budget has paid for the last burst, or bursts a few seconds
 * apart would each meet the shortest period.
 */
#include "session/rate_control.h"

#include "session/barrier.h"

#define WINDOW NS_PER_S
#define AIM 0.8
#define LOW 0.5
#define DOWN_MOST 16.0

uint64_t rate_control_period(uint64_t period, uint64_t floor, uint64_t budget, uint64_t samples,
			     uint64_t elapsed)
{
	const double seconds = (double)MAX(elapsed, 1) / NS_PER_S;
	const double load = (double)samples / seconds / (double)budget;
	double next;

	/* Within a window, act only on what is beyond doubt. */
	if (elapsed < WINDOW && (load < 1.5 || samples < MIN(budget, 20) + 1))
		return 0;
	if (load <= 1 && load >= LOW)
		return period;

	next = (double)period * MAX(load / AIM, 1 / DOWN_MOST);
	if (load < 1 && next <= (double)floor)
		return floor;
	next = MIN(next + 1, (double)BIT(60));
	/* An odd period falls into step with fewer loops. */
	return next > 16 ? (uint64_t)next | 1 : (uint64_t)next;
}

uint64_t rate_control_charge(uint64_t repaid, uint64_t budget, uint64_t samples, uint64_t now)
{
	const double cost = (double)samples * NS_PER_S / (double)budget;

	return MIN(MAX(repaid, now) + (uint64_t)MIN(cost, (double)BIT(62)), BIT(63));
}

uint64_t rate_control_least(uint64_t period, uint64_t floor, uint64_t repaid, uint64_t now)
{
	return repaid > now + WINDOW ? period : floor;
}

static const struct plan_event *steered_event(const struct plan *plan)
{
	for (size_t i = 0; i < plan->n_events; i++)
		if (plan->events[i].output == OUTPUT_SAMPLES && !plan->events[i].own_period &&
		    !plan->events[i].attr.freq)
			return &plan->events[i];
	return NULL;
}

void steer(struct session *session)
{
	const struct plan_event *event = steered_event(session->sampler->plan);
	const struct rate_control before = session->rate_control;
	struct rate_control *rate_control = &session->rate_control;
	const uint64_t now = now_ns();
	uint64_t period, least;
	struct error err;

	if (!event || now <= rate_control->since)
		return;
	if (!rate_control->period)
		rate_control->floor = event->attr.sample_period;

	rate_control->repaid =
		rate_control_charge(rate_control->repaid, session->spec.max_rate,
				    session->balance.produced - rate_control->charged, now);
	rate_control->charged = session->balance.produced;

	least = rate_control_least(event->attr.sample_period, rate_control->floor,
				   rate_control->repaid, now);
	period = rate_control_period(event->attr.sample_period, least, session->spec.max_rate,
				     session->balance.produced - rate_control->produced,
				     now - rate_control->since);
	if (!period)
		return;
	period = MIN(period, event->max_period ?: UINT64_MAX);
	if (period != event->attr.sample_period && period != rate_control->period) {
		rate_control->period = period == rate_control->floor ? 0 : period;
		if (barrier_move(session, &session->spec, CAUSE_MAX_RATE, &before, &err) >= 0)
			return;

		/* To run on would break the budget. */
		*rate_control = before;
		if (session->sampler && period > before.period) {
			error_format(&err, REASON_FAILED, "cannot hold --max-rate: %s",
				     err.message);
			session_suspend(session, STATE_ERROR, err.message);
		}
	}
	rate_control->since = now;
	rate_control->produced = session->balance.produced;
}
