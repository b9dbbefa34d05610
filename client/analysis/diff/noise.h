/* SPDX-License-Identifier: MIT */
/* Whether two estimates differ by more than sampling alone would make them. */
#pragma once

struct estimate {
	double total;
	double step; /* what one sample adds to it, on average; above 0 even without samples */
};

/* The chance that two runs with the same true total give estimates at least this far apart. */
double noise_chance(struct estimate a, struct estimate b);
