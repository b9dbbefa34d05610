/* SPDX-License-Identifier: MIT */
/* What `record` and `watch` share: the daemon's lines go to stdout or a file. */
#pragma once

#include "input/live.h"
#include "dsctl/verb.h"

/*
 * Streams what @request asks for, completed by the shared options in @args. @ds_dump is the file
 * for the session's raw data, or NULL. Returns as a verb does.
 */
int relay_run(const struct args *args, struct live_request *request, const char *ds_dump,
	      struct error *err);
