/* SPDX-License-Identifier: MIT */
/* The result of daemon.info: what this daemon and this caller can do, and why not. */
#pragma once

#include "access/account.h"

struct json_object *info_new(struct daemon *daemon, const struct peer *peer,
			     const struct account *account);
