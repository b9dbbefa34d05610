/* SPDX-License-Identifier: MIT */
/* The listening socket. */
#pragma once

#include "daemon.h"

/* Takes the socket that systemd has passed, or else makes @path. */
int server_new(struct server **ret, struct daemon *daemon, const char *path, struct error *err);
struct server *server_free(struct server *server);
