/* SPDX-License-Identifier: MIT */
#pragma once

#include "rpc/connection.h"

/* Carries out one line, a request or a batch of them, and queues the reply. */
void dispatch_line(struct connection *connection, const char *line, size_t len);
