// SPDX-License-Identifier: MIT
#include "ui/units.h"

static struct unit_text round_in_units(uint64_t number, double step, const char *const units[4])
{
	double value = (double)number;
	struct unit_text text;
	size_t unit = 0;

	for (; unit < 3 && value >= step; unit++)
		value /= step;
	snprintf(text.s, sizeof(text.s), "%.*f%s", unit ? (value < 100) + (value < 10) : 0, value,
		 units[unit]);
	return text;
}

struct unit_text round_duration(uint64_t ns)
{
	return round_in_units(ns, 1000, (const char *const[]){ "ns", "us", "ms", "s" });
}

struct unit_text round_size(uint64_t bytes)
{
	return round_in_units(bytes, 1024, (const char *const[]){ "B", "K", "M", "G" });
}
