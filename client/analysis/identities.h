/* SPDX-License-Identifier: MIT */
/* The events, threads and address spaces of a stream, as pointers that can serve as keys. */
#pragma once

#include "base/json.h"
#include "record/mem.h"
#include "symbols/symbols.h"

#define NO_TID UINT32_MAX
#define SOURCE_CACHE_BITS 7
#define EVENT_CACHE_BITS 8
#define THREAD_CACHE 256 /* by tid; those of one process mostly follow each other */

enum watch {
	WATCH_NONE, /* no data breakpoint */
	WATCH_WRITES,
	WATCH_ACCESSES,
};

/* A data source word, decoded. */
struct data_source {
	uint64_t raw;
	struct mem_source mem;
	bool store, hitm;
	bool l1_load; /* a load that hit the first level */
	bool decoded;
};

struct known_event {
	struct text *name;
	struct text *alias; /* the same name as the latest sample had it, to compare pointers */
	enum watch watch;
	uint64_t period, frequency; /* as last configured; 0 if unknown */
	uint64_t samples;
	double estimate; /* the sum of their periods */
	uint64_t weight; /* of its latest sample */
	bool uneven; /* its samples have different periods */
	bool stores; /* it samples nothing else */
	uint64_t unweighed; /* samples whose period is unknown */
	uint64_t untimed; /* samples of loads that hit L1 and have no latency */
	uint64_t fields; /* that any sample had */
	struct known_event *next; /* in the order of their appearance */
	struct data_source sources[BIT(SOURCE_CACHE_BITS)]; /* a cache */
};

struct known_thread {
	uint32_t pid, tid; /* NO_TID stands for any thread of the process */
	struct text *comm; /* its latest name, or NULL */
	uint64_t space; /* of its private memory, until the next exec */
	uint64_t exit_time; /* 0 while it lives, or if unknown */
	struct known_thread *next;
};

/* Zeroed is empty. */
struct identities {
	struct known_event *events;
	struct known_event *recent_events[BIT(EVENT_CACHE_BITS)]; /* by their alias */
	struct known_thread *threads, *recent_threads[THREAD_CACHE];
	struct table threads_by_tid;
	struct table spaces_by_pid; /* the values are numbers */
	uint64_t n_spaces;
	struct known_thread nobody; /* for a sample with neither pid nor tid; its space is 0 */
};

/* A sample, and what every analysis wants to know of it. */
struct hit {
	const struct sample *sample;
	const struct process *process;
	struct known_event *event;
	const struct known_thread *thread;
	struct symbols *symbols;
	uint64_t weight; /* its period: the events that it stands for */
	double wait; /* that times its latency; 0 without one */
	bool is_branch;
	bool inclusive; /* it will be asked what each function on its stack costs */
	bool untimed; /* it hit L1, and the CPU times only misses */
};

/* A byte of memory, the same for all processes that share it. */
struct place {
	uint64_t space, address;
};

void identities_done(struct identities *identities);
/* Takes every record that is no sample. */
void identities_take(struct identities *identities, const struct record *record);
/* Completes @hit, which has its sample. */
void identities_identify(struct identities *identities, struct hit *hit);
/* Sets only its event, weight and wait. */
void identities_weigh(struct identities *identities, struct hit *hit);

/* Whether the two are known to be different threads. */
bool threads_differ(const struct known_thread *a, const struct known_thread *b);

void data_source_decode(struct data_source *source, uint64_t raw, const struct known_event *event);

/* NULL if it has none. Valid until the next sample. */
static inline const struct data_source *hit_source(const struct hit *hit)
{
	struct data_source *source;
	uint64_t raw;

	if (!(hit->sample->has & HAS(MEM)))
		return NULL;
	raw = hit->sample->mem;
	source = &hit->event
			  ->sources[raw * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SOURCE_CACHE_BITS)];
	if (unlikely(!source->decoded || source->raw != raw))
		data_source_decode(source, raw, hit->event);
	return source;
}

const struct code *hit_code_before_trap(const struct hit *hit);

/* The instruction that caused @hit. */
static inline const struct code *hit_code(const struct hit *hit)
{
	if (unlikely(hit->event->watch && (hit->sample->has & HAS(IP))))
		return hit_code_before_trap(hit);
	return symbols_sample_code(hit->symbols, hit->process, hit->sample);
}

/* The same at the line that the user would look for: not in a system header. */
const struct code *hit_access(const struct hit *hit);
/* The type and member that it touches, or NULL. @code and @datum are its own. */
static inline const struct typed_access *hit_type(const struct hit *hit, const struct code *code,
						  struct datum datum)
{
	return sample_may_have_type(hit->sample, code, datum)
		       ? symbols_sample_access(hit->symbols, hit->process, hit->sample)
		       : NULL;
}

/* Where its addr is. */
struct place hit_place(const struct hit *hit);

/* These add members to @json. */
void thread_to_json(const struct known_thread *thread, struct json_object *json);
void function_to_json(const struct function *function, struct json_object *json);
void code_to_json(const struct code *code, struct json_object *json);
void access_to_json(const struct typed_access *access, struct json_object *json);
/* Sets `object`, and for an allocation `site`. */
static inline void object_to_json(const struct object *object, struct json_object *json)
{
	json_set_string(json, "object", object->name->str);
	if (object->kind == OBJECT_ALLOCATION)
		json_set_string(json, "site", object->name->str);
}

/* Sets @key to the name of a byte, such as "stats.rx". */
void datum_to_json(struct symbols *symbols, struct datum datum, struct json_object *json,
		   const char *key);
