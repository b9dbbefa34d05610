/* SPDX-License-Identifier: MIT */
/* What dsctl says on stderr, and how it exits. */
#pragma once

#include "base/error.h"

#define EXIT_USAGE 2
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* Used like an errno, and larger than any: the command line is wrong. */
#define EUSAGE 4096
/* Likewise: the command to sample is missing, or cannot be run. */
#define ECOMMAND_NOT_FOUND 4097
#define ECOMMAND_CANNOT_RUN 4098

#define error_usage(err, ...) error_set(err, -EUSAGE, REASON_INVALID, __VA_ARGS__)

/* Prints "dsctl: what: why" as one line, with control characters escaped. */
PRINTF(1, 2) void diag(const char *format, ...);
/* Sends diag() lines to @handler while something else owns the terminal. NULL undoes it. */
void diag_divert(void (*handler)(const char *line, void *context), void *context);
