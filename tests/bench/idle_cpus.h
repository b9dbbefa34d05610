/* SPDX-License-Identifier: MIT */
/*
 * Counters for the synthetic server, on CPUs that are all in a deep idle state: a read takes 290 us
 * of the reader's time. The file $DSD_MODEL_READS counts the reads, in a word for each CPU.
 */
#pragma once

#include "source/perf/perf.h"

/* Whether that variable is set. */
bool idle_cpus_are_modelled(void);
/* Gives each ring a counter. */
void idle_cpus_add_counters(struct perf_sampler *perf);
