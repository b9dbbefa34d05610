/* SPDX-License-Identifier: MIT */
/* The verdict on one cache line, from which threads used which offsets of it, and when. */
#pragma once

#include "analysis/identities.h"

#define LINE_BYTES 64

enum verdict {
	VERDICT_NONE,
	VERDICT_UNKNOWN, /* another core wrote the line, and the samples do not show where */
	VERDICT_FALSE,
	VERDICT_TRUE,
	VERDICT_BOTH, /* of a line only */
	VERDICT_COUNT,
};

extern const char *const verdict_names[VERDICT_COUNT];

struct amount {
	uint64_t samples;
	double weight; /* the sum of their periods */
};

struct traffic {
	struct amount all, loads, writes, hitm; /* a locked load is a load and a write */
	uint64_t remote_hitm;
	uint64_t handoffs; /* watched writes that followed one by another thread */
};

/* What one thread did at one offset, from one place in the code. */
struct touch {
	const struct cache_line *line;
	const struct known_thread *thread;
	const struct code *code;
	struct datum datum;
	const struct typed_access *access; /* or NULL */
	struct traffic traffic;
	uint64_t first_time, last_time; /* a sample without a time may be of any */
	uint32_t offset;
	uint32_t serial; /* its index among the line's touches */
	bool locked;
	bool exact; /* `code` is the very instruction of its first access */
	struct touch *next;
};

struct cache_line {
	struct place place;
	uint64_t addr; /* in the process that was seen first */
	uint64_t serial;
	uint64_t last_used; /* the newest line's serial, at this one's latest sample */
	struct amount hitm;
	uint64_t handoffs;
	const struct known_thread *writer; /* of the latest watched write */
	bool sampled; /* by the CPU, and not only watched by breakpoints */
	struct touch *touches; /* newest first */
};

/* What was sampled in all lines together. */
struct sampled {
	struct amount loads, stores;
};

struct judgement {
	enum verdict verdict;
	bool in_turn; /* there is none because no two threads used the line at the same time */
	uint64_t locks; /* BIT(offset) of those that are in a lock */
	struct {
		enum verdict verdict;
		uint8_t start; /* the first sampled offset of its lock or datum */
		uint64_t rivals; /* BIT(start) of the offsets that it contends with */
	} offsets[LINE_BYTES];
};

static inline void amount_add(struct amount *sum, struct amount part)
{
	sum->samples += part.samples;
	sum->weight += part.weight;
}

void traffic_add(struct traffic *sum, const struct traffic *part);

/* Whether @line has too few HitM for a verdict. */
bool hitm_is_stray(const struct cache_line *line, const struct sampled *sampled);
void contention_judge(const struct cache_line *line, const struct sampled *sampled,
		      struct judgement *ret);
