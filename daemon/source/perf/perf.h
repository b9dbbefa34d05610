/* SPDX-License-Identifier: MIT */
/* The perf source. open.c opens and closes a sampler, perf.c runs it, and ring.c reads it. */
#pragma once

#include "source/perf/open.h"

extern const struct sampler_ops perf_source;
/* The side-band events of a target: a sampler whose records are tasks and mappings. */
extern const struct sampler_ops perf_tracker;

/* Whether a session of @event can be planned; if not, @err says why. */
bool perf_offers(const struct host *host, const char *event, struct error *err);
/* Whether every task that a per-task sampler had, by inheritance too, is gone. */
bool perf_has_hung_up(const struct sampler *sampler);
/* Adds those of @among whose events the kernel has detached. Returns when the first was, or 0. */
uint64_t perf_find_cut_off(struct sampler *sampler, const struct cpuset *among,
			   struct cpuset *cpus);
