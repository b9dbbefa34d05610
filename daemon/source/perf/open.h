/* SPDX-License-Identifier: MIT */
/* The descriptors and rings of a perf sampler. */
#pragma once

#include "pmu/probe.h"
#include "source/perf/ring.h"
#include "source/perf/shortfall.h"

/* One descriptor. Those of one thread are adjacent, and a group's leader comes first. */
struct counter {
	int fd;
	int32_t tid; /* -1 if CPU-wide */
	uint32_t event, cpu;
	struct ring *ring; /* NULL if it writes nothing */
	uint64_t id, leader_id;
	uint64_t opened; /* when */
	uint64_t enabled; /* as last read by perf_find_cut_off() */
};

struct perf_ring {
	struct ring ring;
	int anchor; /* the event that the ring belongs to, or -1 if that is a counter */
	int key; /* the event that has it to itself, or -1 */
	uint64_t lost_read;
};

/* A visit to every counter, which may take several steps. Zeroed is at its start. */
struct counter_round {
	size_t next;
	uint64_t cpu_time; /* that it has taken so far */
};

struct perf_sampler {
	struct sampler sampler;
	const struct host *host;
	struct ring_event *events; /* as in the plan */
	struct shortfall *shortfalls; /* as in the plan */
	struct perf_ring *rings; /* by CPU, then by key */
	struct counter *counters;
	size_t n_counters, n_before_attach;
	size_t n_open_rings;
	unsigned int next_cpu; /* on which it opens counters, CPU-wide or for a thread */
	struct counter_round flushing, polling, stopping;
	bool timed; /* it is stopping, and has read the last times */
	size_t n_hung_up; /* of the first counters */
	uint64_t ring_size, wanted_size;
	bool fixed_size, on_exec, needs_flush, needs_polling;
	bool background; /* system-wide on a budget, so its counters are seldom read */
	char *cgroup;
	struct ring_shared shared;
};

static inline struct perf_sampler *perf_of(const struct sampler *sampler)
{
	return container_of(sampler, struct perf_sampler, sampler);
}

/* Takes @plan, also on failure. */
int perf_sampler_new(struct sampler **ret, struct plan *plan, const struct sampler_request *request,
		     uint64_t ring_size, struct error *err);
int perf_open(struct sampler *sampler, const struct sampler_request *request, struct error *err);
int perf_attach(struct sampler *sampler, uint32_t tid, struct error *err);
void perf_detach(struct sampler *sampler);
bool perf_close_one(struct sampler *sampler);
void perf_free(struct sampler *sampler);

/* The ring of @cpu that events share, or that event @key has to itself; or NULL. */
struct perf_ring *perf_find_ring(const struct perf_sampler *perf, unsigned int cpu, int key);
