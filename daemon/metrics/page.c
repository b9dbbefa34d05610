/* SPDX-License-Identifier: MIT */
#include "metrics/page.h"

#include <inttypes.h>
#include <stdarg.h>

#include "base/text.h"

static const struct {
	const char *name, *classic_name, *suffix;
} types[] = {
	[METRIC_COUNTER] = { "counter", "counter", "_total" },
	[METRIC_GAUGE] = { "gauge", "gauge", "" },
	[METRIC_INFO] = { "info", "gauge", "_info" },
	[METRIC_HISTOGRAM] = { "histogram", "histogram", "" },
};

struct number {
	char s[32];
};

static struct number number_whole(uint64_t value)
{
	struct number number;

	snprintf(number.s, sizeof(number.s), "%" PRIu64, value);
	return number;
}

static struct number number_seconds(uint64_t ns)
{
	struct number number;
	int len = snprintf(number.s, sizeof(number.s), "%" PRIu64 ".%09" PRIu64, ns / NS_PER_S,
			   ns % NS_PER_S);

	while (number.s[len - 1] == '0' && number.s[len - 2] != '.')
		number.s[--len] = '\0';
	return number;
}

/* As Go prints a float, with ".0" after a whole one: OpenMetrics wants that, and a bucket must
 * have the same label in both formats. */
static struct number number_bound(double value)
{
	struct number number;
	int len = snprintf(number.s, sizeof(number.s), "%.9g", value);

	if (!strpbrk(number.s, ".e"))
		memcpy(number.s + len, ".0", sizeof(".0"));
	return number;
}

const char *page_content_type(const struct page *page)
{
	return page->openmetrics ? "application/openmetrics-text; version=1.0.0; charset=utf-8"
				 : "text/plain; version=0.0.4; charset=utf-8";
}

void page_family(struct page *page, enum metric_type type, const char *name, const char *help)
{
	page->name = name;
	page->type = type;
	page->help = help;
	page->headless = true;
}

static void page_head(struct page *page)
{
	const char *suffix = page->openmetrics ? "" : types[page->type].suffix;
	const char *unit = strrchr(page->name, '_') + 1;

	buf_printf(&page->text, "# HELP %s%s %s\n# TYPE %s%s %s\n", page->name, suffix, page->help,
		   page->name, suffix,
		   page->openmetrics ? types[page->type].name : types[page->type].classic_name);
	if (page->openmetrics &&
	    (streq(unit, "seconds") || streq(unit, "bytes") || streq(unit, "cycles")))
		buf_printf(&page->text, "# UNIT %s %s\n", page->name, unit);
	page->headless = false;
}

static void add_label_value(struct buf *text, const char *value)
{
	for (;;) {
		const size_t plain = strcspn(value, "\\\"\n");

		buf_add_utf8(text, value, plain);
		if (!value[plain])
			return;
		buf_printf(text, "\\%c", value[plain] == '\n' ? 'n' : value[plain]);
		value += plain + 1;
	}
}

static void add_labels(struct buf *text, const char *const *labels, bool *open)
{
	for (; labels && *labels; labels += 2) {
		if (!labels[1])
			continue;
		buf_puts(text, *open ? "," : "{");
		buf_puts(text, labels[0]);
		buf_puts(text, "=\"");
		add_label_value(text, labels[1]);
		buf_puts(text, "\"");
		*open = true;
	}
}

static void page_line(struct page *page, const char *suffix, const char *const *labels,
		      const char *bound, struct number value)
{
	bool open = false;

	if (page->headless)
		page_head(page);
	buf_puts(&page->text, page->name);
	buf_puts(&page->text, suffix);
	add_labels(&page->text, labels, &open);
	add_labels(&page->text, LABELS("le", bound), &open);
	buf_puts(&page->text, open ? "} " : " ");
	buf_puts(&page->text, value.s);
	buf_puts(&page->text, "\n");
}

void page_count(struct page *page, const char *const *labels, uint64_t value)
{
	page_line(page, types[page->type].suffix, labels, NULL, number_whole(value));
}

void page_seconds(struct page *page, const char *const *labels, uint64_t ns)
{
	page_line(page, types[page->type].suffix, labels, NULL, number_seconds(ns));
}

void page_histogram(struct page *page, const char *const *labels, const struct histogram *histogram)
{
	const double scale = histogram->in_ns ? NS_PER_S : 1;
	uint64_t count = 0;

	for (size_t i = 0; i < histogram->n_bounds; i++) {
		const struct number bound = number_bound((double)histogram->bound(i) / scale);

		count += histogram->buckets[i];
		page_line(page, "_bucket", labels, bound.s, number_whole(count));
	}
	count += histogram->buckets[histogram->n_bounds];
	page_line(page, "_bucket", labels, "+Inf", number_whole(count));
	page_line(page, "_sum", labels, NULL,
		  histogram->in_ns ? number_seconds(histogram->sum) : number_whole(histogram->sum));
	page_line(page, "_count", labels, NULL, number_whole(count));
}

void page_end(struct page *page)
{
	if (page->openmetrics)
		buf_puts(&page->text, "# EOF\n");
}
