/* SPDX-License-Identifier: MIT */
/* The parameters of every method, read and checked in one place. */
#pragma once

#include "session/watch.h"

/* What a method takes. */
enum takes {
	TAKES_NAME = 1 << 0,
	TAKES_SPEC = 1 << 1,
	TAKES_VIEW = 1 << 2, /* fields, where, symbols, duration */
	TAKES_COMMAND = 1 << 3, /* and raw */
	TAKES_KEEP = 1 << 4,
	TAKES_LAST = 1 << 5, /* and since and until */
	TAKES_STREAM = 1 << 6,
};

/* The strings are borrowed from the JSON. What was not given is 0 or NULL, but `fields` is all. */
struct params {
	const char *name;
	struct spec spec;
	struct watch_request view; /* without its peer and owner */
	uint64_t keep, stream, command;
};

/* @json may be NULL. The caller releases ret->spec, also after a failure. */
int params_parse(struct params *ret, struct json_object *json, unsigned int takes,
		 struct error *err);
