/* SPDX-License-Identifier: MIT */
#pragma once

#include "daemon.h"

/* Gives up, for good, every capability that this machine and this config do not need. */
int privilege_drop(struct daemon *daemon, struct error *err);
/* The names of those that it kept. */
struct json_object *privilege_to_json(const struct daemon *daemon);
bool privilege_has(const struct daemon *daemon, int capability);
