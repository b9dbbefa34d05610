/* SPDX-License-Identifier: MIT */
#include "source/sampler.h"

#include <stdarg.h>

void sampler_notice(struct sampler *sampler, const char *format, ...)
{
	struct plan *plan = sampler->plan;
	va_list args;

	plan->notices = reallocarray(plan->notices, plan->n_notices + 1, sizeof(*plan->notices));
	va_start(args, format);
	plan->n_notices += vasprintf(&plan->notices[plan->n_notices], format, args) >= 0;
	va_end(args);
}

bool sampler_is_scarce(const struct sampler *sampler)
{
	for (size_t i = 0; sampler->plan && i < sampler->plan->n_events; i++)
		if (sampler->plan->events[i].attr.type != PERF_TYPE_SOFTWARE)
			return true;
	return false;
}
