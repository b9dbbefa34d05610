/* SPDX-License-Identifier: MIT */
#include "source/sampler.h"

int sampler_check_step(struct sampler *sampler, uint64_t since)
{
	if (sampler->checked >= since)
		return 0;
	sampler->checking = sampler->checking ?: now_ns();
	if (sampler->ops->check && sampler->ops->check(sampler))
		return STEP_MORE;
	sampler->checked = sampler->checking;
	sampler->checking = 0;
	return sampler->checked >= since ? 0 : STEP_MORE;
}

bool sampler_is_scarce(const struct sampler *sampler)
{
	for (size_t i = 0; sampler->plan && i < sampler->plan->n_events; i++)
		if (sampler->plan->events[i].attr.type != PERF_TYPE_SOFTWARE)
			return true;
	return false;
}
