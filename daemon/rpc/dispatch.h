/* SPDX-License-Identifier: MIT */
/* An exchange is one line from a client, a request or a batch of them, and its reply. */
#pragma once

#include "rpc/connection.h"
#include "rpc/message.h"

/* A session is changing. The connection's job is started when that is over. */
#define EXCHANGE_WAITS (STEP_WAIT + 1)

/* NULL if the line is blank, too long or no JSON; then the error is queued already. */
struct exchange *exchange_new(struct connection *connection, const char *line, size_t len);
/* Carries it out, and queues the reply. It never fails, but may return EXCHANGE_WAITS. */
int exchange_step(struct exchange *exchange);
struct exchange *exchange_free(struct exchange *exchange);
