/* SPDX-License-Identifier: MIT */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define CPUSET_MAX 8192 /* the most that an x86-64 kernel supports */

struct cpuset {
	uint64_t words[CPUSET_MAX / 64];
};

static inline bool cpuset_has(const struct cpuset *set, unsigned int cpu)
{
	return cpu < CPUSET_MAX && (set->words[cpu / 64] & BIT(cpu % 64));
}

static inline void cpuset_add(struct cpuset *set, unsigned int cpu)
{
	set->words[cpu / 64] |= BIT(cpu % 64);
}

static inline void cpuset_remove(struct cpuset *set, unsigned int cpu)
{
	set->words[cpu / 64] &= ~BIT(cpu % 64);
}

static inline bool cpuset_equal(const struct cpuset *a, const struct cpuset *b)
{
	return !memcmp(a, b, sizeof(*a));
}

/* The first CPU from @cpu on, or CPUSET_MAX. */
unsigned int cpuset_next(const struct cpuset *set, unsigned int cpu);
unsigned int cpuset_count(const struct cpuset *set);
void cpuset_and(struct cpuset *set, const struct cpuset *other);
void cpuset_or(struct cpuset *set, const struct cpuset *other);

#define cpuset_for_each(cpu, set)                                      \
	for (unsigned int cpu = cpuset_next(set, 0); cpu < CPUSET_MAX; \
	     cpu = cpuset_next(set, cpu + 1))

/* The kernel's list syntax: "0,2-5". An empty string is the empty set. */
int cpuset_parse(const char *s, struct cpuset *ret, struct error *err);
void cpuset_format(const struct cpuset *set, struct buf *out);
