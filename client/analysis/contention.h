/* SPDX-License-Identifier: MIT */
/* The verdict on one cache line, from who was seen where in it. */
#pragma once

#include "analysis/identities.h"

#define LINE_BYTES 64

enum verdict {
	VERDICT_NONE,
	VERDICT_UNKNOWN, /* another core wrote the line, and its thread was not sampled there */
	VERDICT_FALSE,
	VERDICT_TRUE,
	VERDICT_BOTH, /* of a line only */
	VERDICT_COUNT,
};

extern const char *const verdict_names[VERDICT_COUNT];

struct traffic {
	uint64_t samples;
	uint64_t loads, writes; /* a locked load is both */
	uint64_t hitm, remote_hitm;
};

/* What one thread did at one offset, from one place in the code. */
struct touch {
	const struct cache_line *line;
	const struct known_thread *thread;
	const struct code *code;
	struct datum datum;
	struct traffic traffic;
	uint32_t offset;
	uint32_t serial; /* its place among the line's touches */
	struct touch *next;
};

struct cache_line {
	struct place place;
	uint64_t addr; /* in the process that was seen first */
	uint64_t serial;
	uint64_t last_used; /* the newest line's serial, at this one's latest sample */
	uint64_t hitm;
	uint64_t handoffs; /* watched writes that followed one by another thread */
	const struct known_thread *writer;
	bool sampled; /* by the CPU, and not only watched by breakpoints */
	struct touch *touches; /* newest first */
};

void traffic_add(struct traffic *sum, const struct traffic *part);

/* Sets the verdict of each offset, and returns the line's; or -ENOMEM. */
int contention_judge(const struct cache_line *line, enum verdict ret[LINE_BYTES]);
