/* SPDX-License-Identifier: MIT */
/* The metrics themselves. docs/metrics.md lists them, and a test holds it to that. */
#pragma once

#include "daemon.h"
#include "metrics/page.h"

/* What takes too long to find out for each scrape. */
struct health_facts {
	uint64_t started; /* on the wall clock */
	bool mem_loads, mem_stores, precise, bts, kmod;
	bool reload_failed;
};

void health_survey(struct health_facts *facts, const struct daemon *daemon);
void health_write(struct page *page, struct daemon *daemon, const struct health_facts *facts);
/* What the sessions of the config file have sampled. It stops for drains that fall due. */
void readings_write(struct page *page, struct daemon *daemon);
