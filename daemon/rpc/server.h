/* SPDX-License-Identifier: MIT */
/* The listening socket. */
#pragma once

#include "rpc/connection.h"

struct server;

/* Takes the socket that systemd has passed, or else makes @path. */
int server_new(struct server **ret, struct connections *connections, const char *path,
	       struct error *err);
/* Until this, clients wait in the socket's backlog. */
void server_start(struct server *server);
struct server *server_free(struct server *server);
