/* SPDX-License-Identifier: MIT */
/*
 * libevent 2.1 limits neither the number of connections, nor how long one may trickle, nor what it
 * may send while its reply is being written. So each connection is a visit here, which serves one
 * request and ends when it is too old, has sent too much, or is the oldest of too many. Idle
 * connections can therefore never keep a scrape out.
 */
#include "metrics/endpoint.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <netdb.h>

#define VISITS_MAX 64
#define VISIT_TIME (30 * NS_PER_S)
#define HEADERS_MAX (16 * KIB)
#define INPUT_MAX (4 * HEADERS_MAX)
#define RETRY_TIME (100 * NS_PER_MS)
#define LISTENER_OPTIONS (LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC)

struct visit {
	struct list in_endpoint; /* oldest first */
	struct endpoint *endpoint;
	struct evhttp_connection *connection;
	struct evbuffer *input;
	struct event *deadline;
	size_t received;
	struct scrape scrape;
	struct job job;
};

struct endpoint {
	struct evhttp *http;
	struct evconnlistener *listener; /* owned by `http` */
	endpoint_handler *handler;
	void *context;
	char address[NI_MAXHOST + NI_MAXSERV + 3];

	struct bufferevent *arrival; /* a reference, until endpoint_admit() */
	struct event *admit;
	struct list visits;
	size_t n_visits;
};

/* The callback for a failed accept() gets libevent's context and none of ours. */
static struct endpoint *newest; /* an older one is freed before the loop has a turn */

DEFINE_CLEANUP(struct addrinfo, freeaddrinfo)

static void visit_received(struct evbuffer *input, const struct evbuffer_cb_info *change,
			   void *context)
{
	struct visit *visit = context;

	visit->received += change->n_added;
	if (visit->received > INPUT_MAX)
		event_active(visit->deadline, EV_TIMEOUT, 0);
}

static void visit_closed(struct evhttp_connection *connection, void *context)
{
	struct visit *visit = context;

	evhttp_connection_set_closecb(connection, NULL, NULL);
	evbuffer_remove_cb(visit->input, visit_received, visit);
	/* libevent leaves it to us to free a request that it has cut off from its connection. */
	if (visit->scrape.request && !evhttp_request_get_connection(visit->scrape.request))
		evhttp_request_free(visit->scrape.request);
	buf_done(&visit->scrape.page.text);
	job_done(&visit->job);
	event_drop(visit->deadline);
	list_remove(&visit->in_endpoint);
	visit->endpoint->n_visits--;
	free(visit);
}

static void visit_end(int fd, short what, void *context)
{
	struct visit *visit = context;
	struct evhttp_connection *connection = visit->connection;

	visit_closed(connection, visit);
	evhttp_connection_free(connection);
}

static void visit_answer(struct job *job)
{
	struct visit *visit = container_of(job, struct visit, job);
	struct bufferevent *buffers = evhttp_connection_get_bufferevent(visit->connection);
	int r = visit->endpoint->handler(&visit->scrape, visit->endpoint->context);

	/* libevent reads on as it replies, and would cut the reply at the end of the client's
	 * input. */
	bufferevent_disable(buffers, EV_READ);
	if (r) {
		job_continue(job, r);
		return;
	}
	visit->scrape.request = NULL;
	buf_done(&visit->scrape.page.text);
}

static void visit_begin(struct endpoint *endpoint, struct evhttp_connection *connection)
{
	struct visit *visit = malloc(sizeof(*visit));

	if (endpoint->n_visits++ == VISITS_MAX)
		visit_end(-1, 0, container_of(endpoint->visits.next, struct visit, in_endpoint));
	*visit = (struct visit){
		.endpoint = endpoint,
		.connection = connection,
		.input = bufferevent_get_input(evhttp_connection_get_bufferevent(connection)),
		.deadline = timer_new(visit_end, visit),
	};
	list_append(&endpoint->visits, &visit->in_endpoint);
	job_init(&visit->job, visit_answer);
	timer_arm(visit->deadline, VISIT_TIME);
	evhttp_connection_set_closecb(connection, visit_closed, visit);
	evbuffer_add_cb(visit->input, visit_received, visit);
}

/* libevent has made the connection by now, and passes it to the buffer's callbacks. */
static void endpoint_adopt(struct endpoint *endpoint)
{
	void *connection = NULL;

	if (!endpoint->arrival)
		return;
	bufferevent_getcb(endpoint->arrival, NULL, NULL, NULL, &connection);
	bufferevent_decref(STEAL(endpoint->arrival));
	if (connection)
		visit_begin(endpoint, connection);
}

static void endpoint_admit(int fd, short what, void *context)
{
	struct endpoint *endpoint = context;

	endpoint_adopt(endpoint);
	evconnlistener_enable(endpoint->listener);
}

/* Takes one connection for each turn of the loop, so that a flood of them holds nothing up. */
static struct bufferevent *endpoint_arrive(struct event_base *base, void *context)
{
	struct endpoint *endpoint = context;

	endpoint_adopt(endpoint);
	/* From version 2.2 on, libevent closes the socket only if the buffer does. */
	endpoint->arrival = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
	bufferevent_incref(endpoint->arrival);
	evconnlistener_disable(endpoint->listener);
	event_active(endpoint->admit, EV_TIMEOUT, 0);
	return endpoint->arrival;
}

/* Without a free descriptor the socket stays readable, so wait a while. */
static void endpoint_accept_failed(struct evconnlistener *listener, void *http)
{
	evconnlistener_disable(listener);
	timer_arm(newest->admit, RETRY_TIME);
}

static void endpoint_serve(struct evhttp_request *request, void *context)
{
	struct evhttp_connection *connection = evhttp_request_get_connection(request);
	struct endpoint *endpoint = context;

	/* Otherwise libevent grants an HTTP/1.0 client's keep-alive. */
	evhttp_remove_header(evhttp_request_get_input_headers(request), "Connection");
	evhttp_add_header(evhttp_request_get_output_headers(request), "Connection", "close");

	bufferevent_disable(evhttp_connection_get_bufferevent(connection), EV_READ);
	list_for_each(struct visit, visit, &endpoint->visits, in_endpoint)
		if (visit->connection == connection) {
			visit->scrape.request = request;
			job_start(&visit->job);
		}
}

static int refuse_address(const char *address, int code, struct error *err)
{
	const char *cause = code == -EADDRINUSE	     ? "another program has that port"
			    : code == -EADDRNOTAVAIL ? "this machine has no such address"
			    : code == -EACCES	     ? "dsd may not use that port"
						     : strerror(-code);

	return error_set(err, code, code == -EADDRINUSE ? REASON_BUSY : REASON_FAILED,
			 "cannot serve metrics on %s: %s; set `metrics` or --metrics to another "
			 "address, or to off",
			 address, cause);
}

/* Of a name's addresses, takes the first that this machine has. */
static int listen_on(const char *address, struct evconnlistener **ret, struct error *err)
{
	const struct addrinfo hints = { .ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
	const char *port = strrchr(address, ':') + 1;
	const int len = (int)(port - 1 - address);
	const bool bracketed = len >= 2 && address[0] == '[' && address[len - 1] == ']';
	CLEANUP(freeaddrinfop) struct addrinfo *found = NULL;
	int r;
	char host[NI_MAXHOST];

	snprintf(host, sizeof(host), "%.*s", len - 2 * bracketed, address + bracketed);
	r = getaddrinfo(host, port, &hints, &found);
	if (r)
		return error_set(err, -EINVAL, REASON_INVALID,
				 "cannot serve metrics on %s: %s; give an address in numbers, such "
				 "as 127.0.0.1:10737",
				 address, gai_strerror(r));

	for (const struct addrinfo *at = found;; at = at->ai_next) {
		*ret = evconnlistener_new_bind(loop_base(), NULL, NULL, LISTENER_OPTIONS, SOMAXCONN,
					       at->ai_addr, (int)at->ai_addrlen);
		if (*ret)
			return 0;
		if (!at->ai_next || (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT))
			return refuse_address(address, -errno, err);
	}
}

static void endpoint_name(struct endpoint *endpoint, int fd)
{
	char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
	struct sockaddr_storage bound = { 0 };
	socklen_t len = sizeof(bound);

	if (getsockname(fd, (struct sockaddr *)&bound, &len) == 0)
		getnameinfo((struct sockaddr *)&bound, len, host, sizeof(host), port, sizeof(port),
			    NI_NUMERICHOST | NI_NUMERICSERV);
	snprintf(endpoint->address, sizeof(endpoint->address),
		 bound.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

const char *endpoint_address(const struct endpoint *endpoint)
{
	return endpoint->address;
}

struct endpoint *endpoint_free(struct endpoint *endpoint)
{
	if (!endpoint)
		return NULL;
	endpoint_adopt(endpoint);
	list_for_each(struct visit, visit, &endpoint->visits, in_endpoint)
		visit_end(-1, 0, visit);
	evhttp_free(endpoint->http);
	event_drop(endpoint->admit);
	free(endpoint);
	return NULL;
}

int endpoint_new(struct endpoint **ret, const char *address, endpoint_handler *handler,
		 void *context, struct error *err)
{
	struct evconnlistener *listener;
	struct endpoint *endpoint;
	int r = listen_on(address, &listener, err);

	if (r < 0)
		return r;
	*ret = newest = endpoint = calloc(1, sizeof(*endpoint));
	endpoint->listener = listener;
	endpoint_name(endpoint, evconnlistener_get_fd(listener));

	endpoint->handler = handler;
	endpoint->context = context;
	list_init(&endpoint->visits);
	endpoint->admit = timer_new(endpoint_admit, endpoint);
	endpoint->http = evhttp_new(loop_base());
	evhttp_set_allowed_methods(endpoint->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
	evhttp_set_max_headers_size(endpoint->http, HEADERS_MAX);
	evhttp_set_max_body_size(endpoint->http, 0);
	evhttp_set_timeout(endpoint->http, VISIT_TIME / NS_PER_S);
	evhttp_set_bevcb(endpoint->http, endpoint_arrive, endpoint);
	evhttp_set_gencb(endpoint->http, endpoint_serve, endpoint);

	evhttp_bind_listener(endpoint->http, endpoint->listener);
	evconnlistener_set_error_cb(endpoint->listener, endpoint_accept_failed);
	return 0;
}
