/* SPDX-License-Identifier: MIT */
#include <stdarg.h>

#include "source/kmod/kmod.h"

const struct sampler_ops *const sources[] = { &kmod_source, &perf_source, NULL };

void sampler_notice(struct sampler *sampler, const char *format, ...)
{
	struct plan *plan = sampler->plan;
	char **notices, *text;
	va_list args;
	int len;

	va_start(args, format);
	len = vasprintf(&text, format, args);
	va_end(args);
	if (len < 0)
		return;

	notices = reallocarray(plan->notices, plan->n_notices + 1, sizeof(*notices));
	if (!notices) {
		free(text);
		return;
	}
	plan->notices = notices;
	notices[plan->n_notices++] = text;
}

bool sampler_is_scarce(const struct sampler *sampler)
{
	for (size_t i = 0; sampler->plan && i < sampler->plan->n_events; i++)
		if (sampler->plan->events[i].attr.type != PERF_TYPE_SOFTWARE)
			return true;
	return false;
}
