/* SPDX-License-Identifier: MIT */
/* Errors for people. The layer that knows the cause writes one; callers pass it up untouched. */
#pragma once

#include "base/util.h"

/* The stable codes that programs see as `data.reason`. */
enum reason {
	REASON_FAILED,
	REASON_DENIED,
	REASON_UNSUPPORTED,
	REASON_BUSY,
	REASON_QUOTA,
	REASON_INVALID,
	REASON_NOT_FOUND,
	REASON_EXISTS,
	REASON_COUNT,
};

struct error {
	enum reason reason;
	char message[1024]; /* what failed, why, and what to try */
};

const char *reason_name(enum reason reason);
/* An unknown name is REASON_FAILED. */
enum reason reason_from_name(const char *name);

PRINTF(3, 4) void error_format(struct error *err, enum reason reason, const char *format, ...);

/* Fills @err, which may be NULL, and yields @code. The arguments may include err->message. */
#define error_set(err, code, reason, ...)               \
	({                                              \
		int error_code_ = (code);               \
		error_format(err, reason, __VA_ARGS__); \
		error_code_;                            \
	})

static inline int error_oom(struct error *err)
{
	return error_set(err, -ENOMEM, REASON_FAILED, "out of memory; free some and try again");
}
