/* SPDX-License-Identifier: MIT */
/* The checks of `dsctl doctor` that the client makes, in the form of those in daemon.info. */
#pragma once

#include "base/check.h"

/* What the daemon cannot see of its client. @info is from daemon.info. */
void checks_add_client(struct json_object *checks, struct json_object *info);
/* What can be told of the machine while no daemon answers. */
void checks_add_machine(struct json_object *checks);
