/* SPDX-License-Identifier: MIT */
/* Durations and sizes for people. */
#pragma once

#include "base/units.h"

/* Rounded for reading: "1.25s", "41.0us"; "3.5M". */
struct unit_text round_duration(uint64_t ns);
struct unit_text round_size(uint64_t bytes);
