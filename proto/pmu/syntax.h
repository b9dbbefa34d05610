/* SPDX-License-Identifier: MIT */
/* perf's event syntax, as far as it can be read without a machine. */
#pragma once

#include "pmu/plan.h"

#define EVENT_TEXT_MAX 255 /* of one event, with its terms */
#define EVENT_TERMS_MAX 16

enum modifier {
	MOD_USER = 1 << 0,
	MOD_KERNEL = 1 << 1,
	MOD_HYPERVISOR = 1 << 2,
	MOD_NOT_IDLE = 1 << 3,
	MOD_GUEST = 1 << 4,
	MOD_HOST = 1 << 5,
	MOD_MOST_PRECISE = 1 << 6,
	MOD_READ = 1 << 7,
	MOD_PINNED = 1 << 8,
	MOD_EXCLUSIVE = 1 << 9,
};

#define MOD_RINGS (MOD_USER | MOD_KERNEL | MOD_HYPERVISOR)

struct term {
	const char *key;
	const char *value; /* NULL without = */
};

/* One event as it was typed. The pointers lead into `words`, so it must not move. */
struct request {
	char text[EVENT_TEXT_MAX + 1];
	char words[EVENT_TEXT_MAX + 1];
	const char *head; /* an event's or a PMU's name */
	bool slashed; /* it has /terms/, if empty ones */
	struct term terms[EVENT_TERMS_MAX]; /* those that have no member here */
	size_t n_terms;
	const char *name; /* name= */
	uint64_t period, frequency; /* period= and freq= */
	int stack; /* call-graph=: 1 for fp, -1 for no */
	unsigned int modifiers, precise; /* with those of its group */
	uint32_t bp_type; /* not 0 for a breakpoint */
	uint64_t bp_addr, bp_len;
	bool follows; /* in the same group as the one before */
};

struct request_list {
	struct request requests[PLAN_EVENTS_MAX];
	size_t n;
};

/* Appends the events of @text, which is what one -e takes. */
int request_list_parse(struct request_list *list, const char *text, struct error *err);

/* Errors that begin with the event's text. */
#define request_invalid(request, err, format, ...)                                      \
	error_set(err, -EINVAL, REASON_INVALID, "event '%s': " format, (request)->text, \
		  ##__VA_ARGS__)
#define request_unsupported(request, err, format, ...)                                          \
	error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED, "event '%s': " format, (request)->text, \
		  ##__VA_ARGS__)
