/* SPDX-License-Identifier: MIT */
/* --max-rate: sets the period so as to hold a budget of samples a second. */
#pragma once

#include "base/util.h"

/*
 * The period for a session that has produced @samples in the last @elapsed ns at @period; or 0 to
 * go on measuring.
 */
uint64_t rate_control_period(uint64_t period, uint64_t floor, uint64_t budget, uint64_t samples,
			     uint64_t elapsed);
/* The time at which @samples, and the earlier ones up to @repaid, are within the budget. */
uint64_t rate_control_charge(uint64_t repaid, uint64_t budget, uint64_t samples, uint64_t now);
/* The shortest period that may follow @period at @now. */
uint64_t rate_control_least(uint64_t period, uint64_t floor, uint64_t repaid, uint64_t now);
