/* SPDX-License-Identifier: MIT */
#include "metrics/metrics.h"

#include <event2/buffer.h>

#include "metrics/endpoint.h"

/* The highest quality that an Accept header gives to a media range that begins with @type. */
static double accept_quality(const char *accept, const char *type)
{
	double best = 0;

	while (*accept) {
		const char *range = accept + strspn(accept, ", \t");
		const char *quality = strcasestr(range, "q=");

		accept = strchrnul(range, ',');
		if (!strncasecmp(range, type, strlen(type))) {
			const double value =
				quality && quality < accept ? strtod(quality + 2, NULL) : 1;

			best = MAX(best, value);
		}
	}
	return best;
}

static bool wants_openmetrics(struct evhttp_request *request)
{
	const char *accept =
		evhttp_find_header(evhttp_request_get_input_headers(request), "Accept") ?: "";
	const double quality = accept_quality(accept, "application/openmetrics-text");

	return quality > 0 && quality >= accept_quality(accept, "text/plain");
}

static void reply(struct evhttp_request *request, int code, const char *reason, const char *type,
		  const char *body)
{
	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", type);
	if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD &&
	    evbuffer_add(evhttp_request_get_output_buffer(request), body, strlen(body)) < 0)
		evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
	else
		evhttp_send_reply(request, code, reason, NULL);
}

static int metrics_answer(struct scrape *scrape, void *context)
{
	struct evhttp_request *request = scrape->request;
	struct page *page = &scrape->page;
	struct metrics *metrics = context;

	if (!streq(evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)) ?: "", "/metrics")) {
		reply(request, HTTP_NOTFOUND, "Not Found", "text/plain; charset=utf-8",
		      "dsd serves only /metrics\n");
		return 0;
	}
	if (!page->text.len) {
		page->openmetrics = wants_openmetrics(request);
		health_write(page, metrics->sessions, &metrics->facts);
	}
	if (readings_write_step(page, &metrics->sessions->meters, &scrape->cursor))
		return STEP_MORE;

	page_end(page);
	evhttp_add_header(evhttp_request_get_output_headers(request), "Vary", "Accept");
	if (page->text.failed)
		evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
	else
		reply(request, HTTP_OK, "OK", page_content_type(page), buf_string(&page->text));
	return 0;
}

static int metrics_open(struct metrics *metrics, const char *address, struct error *err)
{
	struct endpoint *endpoint;
	int r = endpoint_new(&endpoint, address, metrics_answer, metrics, err);

	if (r < 0)
		return r;
	endpoint_free(metrics->endpoint);
	metrics->endpoint = endpoint;
	return 0;
}

/* In a move from 127.0.0.1:PORT to 0.0.0.0:PORT, our own socket has the port. */
static int metrics_open_in_place(struct metrics *metrics, const char *address, struct error *err)
{
	CLEANUP(freep) char *old = strdup(endpoint_address(metrics->endpoint));
	struct error again;
	int r;

	metrics->endpoint = endpoint_free(metrics->endpoint);
	r = metrics_open(metrics, address, err);
	if (r < 0 && metrics_open(metrics, old, &again) < 0)
		log_line(LOG_ERR, "%s", again.message);
	return r;
}

int metrics_move(struct metrics *metrics, const char *address, struct error *err)
{
	int r;

	if (!address) {
		metrics->endpoint = endpoint_free(metrics->endpoint);
		return 0;
	}
	if (metrics->endpoint && streq(address, metrics->address))
		return 0;

	r = metrics_open(metrics, address, err);
	if (r == -EADDRINUSE && metrics->endpoint)
		r = metrics_open_in_place(metrics, address, err);
	if (r < 0)
		return r;
	string_replace(&metrics->address, address);
	log_line(LOG_INFO, "serving http://%s/metrics", endpoint_address(metrics->endpoint));
	return 0;
}

void metrics_note_config(struct metrics *metrics, bool accepted)
{
	metrics->facts.reload_failed = !accepted;
	if (metrics->endpoint)
		health_survey(&metrics->facts, &metrics->sessions->poller.host);
}

void metrics_done(struct metrics *metrics)
{
	endpoint_free(metrics->endpoint);
	free(metrics->address);
}
