/* SPDX-License-Identifier: MIT */
#include "base/error.h"

#include <stdarg.h>

static const char *const reason_names[REASON_COUNT] = {
	[REASON_FAILED] = "failed",
	[REASON_DENIED] = "denied",
	[REASON_UNSUPPORTED] = "unsupported",
	[REASON_BUSY] = "busy",
	[REASON_QUOTA] = "quota",
	[REASON_INVALID] = "invalid",
	[REASON_NOT_FOUND] = "not-found",
	[REASON_EXISTS] = "exists",
};

const char *reason_name(enum reason reason)
{
	return reason_names[reason];
}

enum reason reason_from_name(const char *name)
{
	for (enum reason reason = 0; reason < REASON_COUNT; reason++)
		if (streq(name, reason_names[reason]))
			return reason;
	return REASON_FAILED;
}

void error_format(struct error *err, enum reason reason, const char *format, ...)
{
	struct error next = { .reason = reason };
	va_list args;

	if (!err)
		return;

	va_start(args, format);
	vsnprintf(next.message, sizeof(next.message), format, args);
	va_end(args);
	*err = next;
}
