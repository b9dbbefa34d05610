/* SPDX-License-Identifier: MIT */
#include "source/sources.h"

#include "source/kmod/kmod.h"
#include "source/perf/perf.h"

const struct sampler_ops *const sources[] = { &kmod_source, &perf_source, NULL };
