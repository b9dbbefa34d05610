/* SPDX-License-Identifier: MIT */
/* The metrics themselves. docs/metrics.md lists them, and a test holds it to that. */
#pragma once

#include "session/sessions.h"
#include "metrics/page.h"

/* What takes too long to find out for each scrape. */
struct health_facts {
	uint64_t started; /* on the wall clock */
	bool mem_loads, mem_stores, precise, bts, kmod;
	bool reload_failed;
};

void health_survey(struct health_facts *facts, const struct host *host);
void health_write(struct page *page, const struct sessions *sessions,
		  const struct health_facts *facts);

/* Zeroed is the start. */
struct readings_cursor {
	size_t family;
	uint64_t meter; /* the id of the last */
};

/* Writes what the sessions of the config file have sampled. */
int readings_write_step(struct page *page, const struct list *meters,
			struct readings_cursor *cursor);

static inline const char *truth(bool value)
{
	return value ? "true" : "false";
}
