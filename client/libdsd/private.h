/* SPDX-License-Identifier: MIT */
/* What the handles of dsd.h hold. */
#pragma once

#include "base/json.h"
#include "libdsd/dsd.h"
#include "record/parse.h"

struct dsd_record {
	const char *line; /* NUL-terminated */
	size_t len;
	bool known; /* @parsed holds it */
	struct record parsed;
	struct json_object **tree; /* the line as JSON, made when a getter first needs it */
};

struct dsd_client {
	int fd;
	int timeout; /* ms */
	char *path;
	struct error error;
	uint64_t request_id;
	struct json_object *reply;
	struct buf result; /* as text, for the caller */

	char *session; /* set while the connection carries a stream */
	uint64_t stream_id;
	bool ended; /* the `end` has arrived, though it may not have been read */
	/* in.data: handed out up to @taken, whole lines up to @whole, then the start of a line. */
	struct buf in;
	size_t taken, whole;

	struct parser *parser;
	struct dsd_record record;
	struct json_object *tree;
};

/* The point in time that is @milliseconds away; UINT64_MAX if that is negative. */
uint64_t deadline_after(int milliseconds);
/* Waits for poll() @events: 0, -EAGAIN at the @deadline, or -EINTR. */
int client_wait(const struct dsd_client *client, short events, uint64_t deadline);
/* Sends a request, whose reply stays in client->reply. *@ret borrows the result. */
int client_request(struct dsd_client *client, const char *method, const char *params,
		   struct json_object **ret);
