/* SPDX-License-Identifier: MIT */
#include "metrics/metrics.h"

#include <event2/buffer.h>

#include "metrics/endpoint.h"
#include "metrics/families.h"

struct metrics {
	struct daemon *daemon;
	struct endpoint *endpoint;
	char *address; /* as configured */
	struct health_facts facts;
};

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

static void metrics_answer(struct evhttp_request *request, void *context)
{
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)) ?: "";
	CLEANUP(page_done) struct page page = { .openmetrics = wants_openmetrics(request) };
	const uint64_t failures = memory_failures;
	struct metrics *metrics = context;

	if (!streq(path, "/metrics")) {
		reply(request, HTTP_NOTFOUND, "Not Found", "text/plain; charset=utf-8",
		      "dsd serves only /metrics\n");
		return;
	}

	poller_begin_work(&metrics->daemon->poller);
	health_write(&page, metrics->daemon, &metrics->facts);
	readings_write(&page, metrics->daemon);
	page_end(&page);
	if (page.text.failed || memory_failures != failures) {
		evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
		return;
	}
	evhttp_add_header(evhttp_request_get_output_headers(request), "Vary", "Accept");
	reply(request, HTTP_OK, "OK", page_content_type(&page), buf_string(&page.text));
}

static int metrics_open(struct metrics *metrics, const char *address, struct error *err)
{
	struct endpoint *endpoint;
	int r = endpoint_new(&endpoint, metrics->daemon->base, address, metrics_answer, metrics,
			     err);

	if (r < 0)
		return r;
	endpoint_free(metrics->endpoint);
	metrics->endpoint = endpoint;
	return 0;
}

/* From 127.0.0.1:PORT to 0.0.0.0:PORT, it is our own socket that is in the way. */
static int metrics_open_in_place(struct metrics *metrics, const char *address, struct error *err)
{
	CLEANUP(freep) char *old = strdup(endpoint_address(metrics->endpoint));
	struct error again;
	int r;

	if (!old)
		return error_oom(err);
	metrics->endpoint = endpoint_free(metrics->endpoint);
	r = metrics_open(metrics, address, err);
	if (r < 0 && metrics_open(metrics, old, &again) < 0)
		log_line(LOG_ERR, "%s", again.message);
	return r;
}

int metrics_move(struct metrics *metrics, const char *address, struct error *err)
{
	CLEANUP(freep) char *copy = NULL;
	int r;

	if (!address) {
		metrics->endpoint = endpoint_free(metrics->endpoint);
		return 0;
	}
	if (metrics->endpoint && streq(address, metrics->address))
		return 0;
	copy = strdup(address);
	if (!copy)
		return error_oom(err);

	r = metrics_open(metrics, address, err);
	if (r == -EADDRINUSE && metrics->endpoint)
		r = metrics_open_in_place(metrics, address, err);
	if (r < 0)
		return r;
	free(metrics->address);
	metrics->address = STEAL(copy);
	log_line(LOG_INFO, "serving http://%s/metrics", endpoint_address(metrics->endpoint));
	return 0;
}

void metrics_note_config(struct metrics *metrics, bool accepted)
{
	metrics->facts.reload_failed = !accepted;
	if (metrics->endpoint)
		health_survey(&metrics->facts, metrics->daemon);
}

struct metrics *metrics_free(struct metrics *metrics)
{
	if (!metrics)
		return NULL;
	endpoint_free(metrics->endpoint);
	free(metrics->address);
	free(metrics);
	return NULL;
}

int metrics_new(struct metrics **ret, struct daemon *daemon, struct error *err)
{
	struct metrics *metrics = malloc(sizeof(*metrics));

	if (!metrics)
		return error_oom(err);
	*metrics = (struct metrics){ daemon, .facts.started = clock_ns(CLOCK_REALTIME) };
	*ret = metrics;
	return 0;
}
