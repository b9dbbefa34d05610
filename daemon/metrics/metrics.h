/* SPDX-License-Identifier: MIT */
/*
 * /metrics.
 *
 *   metrics.c    where to serve, and what to answer    endpoint.c   HTTP connections
 *   meter.c      counting a session's samples          page.c       the two text formats
 *   readings.c   the metrics of the meters             health.c     those of the daemon
 */
#pragma once

#include "base/error.h"

struct daemon;
struct metrics;

/* Serves nowhere yet. */
int metrics_new(struct metrics **ret, struct daemon *daemon, struct error *err);
struct metrics *metrics_free(struct metrics *metrics);

/* Serves on HOST:PORT from now on, or with NULL nowhere. A failure leaves it where it was. */
int metrics_move(struct metrics *metrics, const char *address, struct error *err);
/* After the start and after each reload: looks at the machine again. */
void metrics_note_config(struct metrics *metrics, bool accepted);
