/* SPDX-License-Identifier: MIT */
/* libevent's HTTP server on one address, with a bound on all that its clients can make us hold. */
#pragma once

#include <event2/http.h>

#include "base/error.h"

struct endpoint;

typedef void endpoint_handler(struct evhttp_request *request, void *context);

/* Listens on HOST:PORT. @handler gets each GET and HEAD. */
int endpoint_new(struct endpoint **ret, struct event_base *base, const char *address,
		 endpoint_handler *handler, void *context, struct error *err);
struct endpoint *endpoint_free(struct endpoint *endpoint);
/* HOST:PORT in numbers, as bound. */
const char *endpoint_address(const struct endpoint *endpoint);
