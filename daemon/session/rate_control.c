/* SPDX-License-Identifier: MIT */
/*
 * The period rises at once and falls slowly. It aims below the budget, so that a steady load needs
 * no further barrier. It never falls below the period that the session began with: on an idle
 * machine it would reach the shortest, and the next burst would cost far more than the budget. Nor
 * does it fall before the budget has paid for the last burst, or bursts a few seconds apart would
 * each be sampled at the shortest period.
 */
#include "session/rate_control.h"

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
