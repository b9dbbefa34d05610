// SPDX-License-Identifier: MIT
/*
 * An estimate is taken for its step times a Poisson count, and the two counts are compared by their
 * likelihood ratio (a G-test). Unlike a comparison of standard deviations, that holds up where one
 * run has a few samples of a long period and the other many of a short one.
 *
 * A fixed period is more regular than Poisson, and a period of 1 has no sampling noise at all. The
 * margin that is left covers the small differences between like runs of a program.
 */
#include "analysis/diff/noise.h"

#include <math.h>

static double deviance(struct estimate estimate, double expected)
{
	return estimate.total > 0 ? estimate.total / estimate.step * log(estimate.total / expected)
				  : 0;
}

double noise_chance(struct estimate a, struct estimate b)
{
	const double common = (a.total / a.step + b.total / b.step) / (1 / a.step + 1 / b.step);

	return erfc(sqrt(fmax(deviance(a, common) + deviance(b, common), 0)));
}
