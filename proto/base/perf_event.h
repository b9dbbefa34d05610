/* SPDX-License-Identifier: MIT */
/* The kernel's header, with what dsd needs of it that Linux 5.14 did not have. */
#pragma once

#include <linux/perf_event.h>

/* The header has it in an enum, so its absence cannot be tested. */
#define PERF_FORMAT_LOST (1U << 4)
