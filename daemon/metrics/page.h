/* SPDX-License-Identifier: MIT */
/* A page of metrics, in Prometheus's text format or in OpenMetrics. */
#pragma once

#include "base/buf.h"

enum metric_type {
	METRIC_COUNTER,
	METRIC_GAUGE,
	METRIC_INFO,
	METRIC_HISTOGRAM,
};

struct page {
	struct buf text;
	bool openmetrics;

	/* The family that is being written. Its head comes with its first series. */
	const char *name, *help;
	enum metric_type type;
	bool headless;
};

/* Names and values in turn. A label whose value is NULL is left out. */
#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

const char *page_content_type(const struct page *page);

/* Begins a family. Its name has no _total or _info. */
void page_family(struct page *page, enum metric_type type, const char *name, const char *help);

/* Each adds to the current family. @labels may be NULL. */
void page_count(struct page *page, const char *const *labels, uint64_t value);
void page_seconds(struct page *page, const char *const *labels, uint64_t ns);

struct histogram {
	size_t n_bounds;
	uint64_t (*bound)(size_t bucket);
	const uint64_t *buckets; /* n_bounds + 1, not cumulative */
	uint64_t sum;
	bool in_ns; /* the bounds and the sum, which are then written as seconds */
};

void page_histogram(struct page *page, const char *const *labels,
		    const struct histogram *histogram);
void page_end(struct page *page);
