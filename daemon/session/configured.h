/* SPDX-License-Identifier: MIT */
#pragma once

#include "daemon.h"

/*
 * Makes the config's sessions what the config says, touching only those that differ. One that
 * cannot start is in `error`; one that cannot be changed runs on as it was. Both are logged.
 * Only the second is a failure, since no state shows it.
 */
int configured_apply(struct daemon *daemon, struct error *err);
