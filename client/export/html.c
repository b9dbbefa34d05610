// SPDX-License-Identifier: MIT
/* One web page: page/ holds the fixed parts, and all data goes in as one JSON value. */
#include "base/json.h"
#include "export/flame.h"
#include "export/heat.h"
#include "export/latencies.h"
#include "analysis/report.h"
#include "ui/date.h"

#define SHARING_LINES 20
#define TYPES_SHOWN 12
#define TYPE_DETAILS_SHOWN 8

static const char page_html[] = {
#include "export/page.html.inc"
};
static const char page_css[] = {
#include "export/page.css.inc"
};
static const char page_js[] = {
#include "export/page.js.inc"
};

struct html {
	struct heat heat;
	struct latencies latencies;
	struct report *report;
	struct unnamed unnamed; /* of all samples, where the report counts those of its rows */
};

static int html_begin(struct export *export, struct error *err)
{
	struct html *html = export->state;

	html->report = report_new(export->symbols, BIT(REPORT_SHARING) | BIT(REPORT_TYPES));
	return 0;
}

static void html_done(void *state)
{
	struct html *html = state;

	heat_done(&html->heat);
	latencies_done(&html->latencies);
	report_free(html->report);
	unnamed_done(&html->unnamed);
}

static void html_take_access(struct html *html, const struct hit *hit)
{
	struct datum datum;

	latencies_add(&html->latencies, hit);
	if (!(hit->sample->has & (HAS(ADDR) | HAS(OBJECT))))
		return;
	datum = symbols_sample_data(hit->symbols, hit->process, hit->sample);
	unnamed_add_data(&html->unnamed, datum.object, 1, (double)hit->weight);
	heat_add(&html->heat, hit, datum);
}

static int html_take(struct export *export, const struct process *process,
		     const struct record *record, struct error *err)
{
	struct html *html = export->state;

	report_take(html->report, process, record);
	if (record->type == RECORD_SAMPLE)
		html_take_access(html, &export->stacks.hit);
	return 0;
}

static struct json_object *html_data(struct html *html, struct export *export)
{
	const struct report_query query = { .rows = SHARING_LINES,
					    .unnamed = &html->unnamed,
					    .filtered = export->filtered };
	const struct report_query types = { .rows = TYPES_SHOWN, .details = TYPE_DETAILS_SHOWN };
	struct json_object *json = json_object_new_object();

	stacks_for_each(stack, &export->stacks) {
		size_t depth;

		unnamed_add_code(&html->unnamed,
				 stack_frames(&export->stacks, stack, &depth)[0]->function,
				 weight_to_uint(stack->weights[WEIGHT_SAMPLES]),
				 stack->weights[WEIGHT_PERIOD]);
	}
	json_set_string(json, "title", export->title);
	json_set_string(json, "source", json_get_string(export->header, "source"));
	json_set_string(json, "cpu",
			json_get_string(json_get(export->header, "cpu", json_type_object), "name"));
	json_set_uint(json, "samples", export->samples);
	json_set_uint(json, "duration_ns", export->last_time - export->first_time);
	if (export->clock.known && export->last_time)
		json_set_string(json, "when",
				date_format_span(wall_clock_span(&export->clock, export->first_time,
								 export->last_time))
					.s);
	json_set(json, "flame", flame_to_json(&export->stacks));
	json_set(json, "heat", heat_to_json(&html->heat));
	json_set(json, "latencies", latencies_to_json(&html->latencies));
	json_set(json, "types", report_to_json(html->report, REPORT_TYPES, &types));
	json_set(json, "sharing", report_to_json(html->report, REPORT_SHARING, &query));
	return json;
}

/* Without a '<', no text can end the script element or open a comment in it. */
static void add_script_json(struct buf *out, struct json_object *json)
{
	CLEANUP(buf_done) struct buf plain = { 0 };
	const char *rest, *bracket;

	buf_add_json(&plain, json);
	for (rest = buf_string(&plain); (bracket = strchr(rest, '<')); rest = bracket + 1) {
		buf_add(out, rest, (size_t)(bracket - rest));
		buf_puts(out, "\\u003c");
	}
	buf_puts(out, rest);
}

static int html_write(struct export *export, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *data = html_data(export->state, export);
	struct buf *out = &export->out;

	buf_printf(out, "%s<style>\n%s</style>\n", page_html, page_css);
	buf_puts(out, "<script id=\"data\" type=\"application/json\">");
	add_script_json(out, data);
	buf_printf(out, "</script>\n<script>\n%s</script>\n", page_js);
	return 0;
}

const struct export_format export_html = {
	.name = "html",
	.size = sizeof(struct html),
	.begin = html_begin,
	.take = html_take,
	.write = html_write,
	.done = html_done,
};
