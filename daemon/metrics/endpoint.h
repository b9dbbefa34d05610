/* SPDX-License-Identifier: MIT */
/* libevent's HTTP server on one address, with a bound on all that its clients can make us hold. */
#pragma once

#include <event2/http.h>

#include "metrics/families.h"

struct endpoint;

/* The reply to one request, while it is being written. It begins zeroed. */
struct scrape {
	struct evhttp_request *request;
	struct page page;
	struct readings_cursor cursor;
};

/* A step. The last one sends the reply. */
typedef int endpoint_handler(struct scrape *scrape, void *context);

/* Listens on HOST:PORT. @handler gets each GET and HEAD. */
int endpoint_new(struct endpoint **ret, const char *address, endpoint_handler *handler,
		 void *context, struct error *err);
struct endpoint *endpoint_free(struct endpoint *endpoint);
/* HOST:PORT in numbers, as bound. */
const char *endpoint_address(const struct endpoint *endpoint);
