/* SPDX-License-Identifier: MIT */
/*
 * /metrics.
 *
 *   metrics.c    where to serve, and what to answer    endpoint.c   HTTP connections
 *   readings.c   the metrics of the sessions' meters   health.c     those of the daemon
 *   page.c       the two text formats
 */
#pragma once

#include "metrics/families.h"

/* It serves nowhere while only @sessions and @facts.started are set. */
struct metrics {
	struct sessions *sessions;
	struct endpoint *endpoint;
	char *address; /* as configured */
	struct health_facts facts;
};

void metrics_done(struct metrics *metrics);

/* Serves on HOST:PORT from now on, or with NULL nowhere. A failure leaves it where it was. */
int metrics_move(struct metrics *metrics, const char *address, struct error *err);
/* After the start and after each reload: looks at the machine again. */
void metrics_note_config(struct metrics *metrics, bool accepted);
