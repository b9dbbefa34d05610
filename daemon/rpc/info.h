/* SPDX-License-Identifier: MIT */
/* The result of daemon.info: what this daemon and this caller can do, and why not. */
#pragma once

#include "session/sessions.h"

struct json_object *info_new(const struct sessions *sessions, const struct peer *peer,
			     const struct account *account);
