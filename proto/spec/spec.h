/* SPDX-License-Identifier: MIT */
/* A request to sample. One table of options serves the command line, the config file and RPC. */
#pragma once

#include <sys/types.h>

#include "arch/arch.h"
#include "base/json.h"

#define SPEC_EVENTS_MAX 64
#define SPEC_PIDS_MAX 4096
#define SPEC_TEXT_MAX 4096 /* of one event list, cgroup or register list */
#define SPEC_FREQUENCY_MAX UINT64_MAX /* -F max: whatever the kernel allows */
#define SPEC_STACK_DUMP_DEFAULT (16 * KIB)
#define SPEC_STACK_DUMP_MAX 65528 /* the kernel's limit */

enum spec_key {
	SPEC_EVENT,
	SPEC_PERIOD,
	SPEC_FREQUENCY,
	SPEC_ALL_CPUS,
	SPEC_CPUS,
	SPEC_PID,
	SPEC_CGROUP,
	SPEC_STACK,
	SPEC_CALL_GRAPH,
	SPEC_LBR,
	SPEC_REGS,
	SPEC_PHYS,
	SPEC_PINNED,
	SPEC_BUFFER,
	SPEC_MAX_DELAY,
	SPEC_MAX_RATE,
	SPEC_SOURCE,
	SPEC_KEY_COUNT,
};

struct spec_option {
	const char *name; /* long option and config key; with _ for -, the RPC parameter */
	const char *aliases[3]; /* perf's names for it, then NULL */
	char letter; /* or 0 */
	const char *argument; /* its name in help; NULL for a switch, which takes yes or no */
	const char *help;
};

extern const struct spec_option spec_options[SPEC_KEY_COUNT];

enum spec_source {
	SOURCE_AUTO,
	SOURCE_KMOD,
	SOURCE_PERF,
	SOURCE_REPLAY,
};
extern const char *const spec_source_names[SOURCE_REPLAY + 1];

/* Zeroed is empty. A member that is 0 or NULL takes its default. */
struct spec {
	uint64_t given; /* BIT(key) of every option that was set, also to "no" */
	char **events; /* as typed; each may be a list or a group */
	size_t n_events;
	uint64_t period, frequency;
	bool all_cpus;
	char *cpus; /* alone, samples those CPUs; with pids or a cgroup, limits them to those */
	pid_t *pids;
	size_t n_pids;
	char *cgroup;
	bool stack, lbr, phys, pinned;
	uint64_t stack_dump; /* bytes to copy for each stack; 0 follows frame pointers */
	char *regs;
	uint64_t buffer; /* bytes per CPU */
	uint64_t max_delay; /* ns */
	uint64_t max_rate; /* samples per second */
	enum spec_source source;
};

void spec_done(struct spec *spec);
void spec_copy(struct spec *ret, const struct spec *spec);

/* The key of a name or an alias, in any case and with - or _; else -ENOENT. */
int spec_key_find(const char *name);
/* Sets an option from text, checking what needs no machine. Events and pids add up. */
int spec_set(struct spec *spec, enum spec_key key, const char *value, struct error *err);
/* The same from a JSON string, number, boolean, or array of events, pids, CPUs or registers. */
int spec_set_json(struct spec *spec, enum spec_key key, struct json_object *value,
		  struct error *err);
/* Reads the list of --regs into a mask in perf's x86 numbering. */
int spec_parse_regs(const char *list, uint64_t *ret, struct error *err);
/* Adds the given options to @object, in a form that spec_set_json() reads back exactly. */
void spec_to_json(const struct spec *spec, struct json_object *object);
/* Refuses options that contradict each other. */
int spec_check(const struct spec *spec, struct error *err);
/*
 * Replaces in @spec what @change gives. A period and a frequency displace each other, and so do
 * all-cpus and cpus.
 */
void spec_update(struct spec *spec, const struct spec *change);
/* Whether both have the same values, given or not. */
bool spec_equal(const struct spec *a, const struct spec *b);

static inline bool spec_same_pids(const struct spec *a, const struct spec *b)
{
	return a->n_pids == b->n_pids &&
	       (!a->n_pids || !memcmp(a->pids, b->pids, a->n_pids * sizeof(*a->pids)));
}

static inline uint64_t spec_stack_dump(const struct spec *spec)
{
	return ARCH_IS_X86 && spec->stack ? spec->stack_dump : 0;
}

/* Whether the events watch CPUs, and not tasks. */
static inline bool spec_is_wide(const struct spec *spec)
{
	return !spec->n_pids && (spec->all_cpus || spec->cpus || spec->cgroup);
}
