// SPDX-License-Identifier: MIT
#include "analysis/identities.h"

#define KERNEL_SPACE 0
#define SHARED_SPACE BIT(63) /* with a hash of the file's identity */
#define ANY_THREAD BIT(32) /* with a pid, the key of the process's NO_TID */

void identities_done(struct identities *identities)
{
	for (struct known_event *event = identities->events, *next; event; event = next) {
		next = event->next;
		text_unref(event->name);
		text_unref(event->alias);
		free(event);
	}
	for (struct known_thread *thread = identities->threads, *next; thread; thread = next) {
		next = thread->next;
		text_unref(thread->comm);
		free(thread);
	}
	table_done(&identities->threads_by_tid);
	table_done(&identities->spaces_by_pid);
}

static enum watch watch_of_access(const char *access, size_t len)
{
	if (memchr(access, 'x', len))
		return WATCH_NONE;
	return memchr(access, 'r', len) ? WATCH_ACCESSES : WATCH_WRITES;
}

/*
 * Where no `config` tells the access, reads it out of mem:TARGET[/LEN][:ACCESS][:MODIFIERS]. A C++
 * target may hold "::".
 */
static enum watch watch_of(const char *name)
{
	const char *rest = startswith(name, "mem:");

	if (!rest)
		return WATCH_NONE;
	while ((rest = strchr(rest, ':'))) {
		size_t colons = strspn(rest, ":"), len = strspn(rest + colons, "rwx");

		rest += colons;
		if (colons == 1 && len && strchr(":/#", rest[len]))
			return watch_of_access(rest, len);
	}
	return WATCH_ACCESSES;
}

static struct known_event *known_event(struct identities *identities, const char *name)
{
	struct known_event **link = &identities->events, *event;

	for (; *link; link = &(*link)->next)
		if (streq((*link)->name->str, name))
			return *link;

	event = calloc(1, sizeof(*event));
	event->name = text_new(name, strlen(name));
	event->watch = watch_of(name);
	event->stores = strstr(name, "mem-stores");
	return *link = event;
}

static void identities_configure(struct identities *identities, struct json_object *config)
{
	for (struct known_event *event = identities->events; event; event = event->next)
		if (!event->samples)
			event->period = event->frequency = 0;
	json_for_each(entry, json_get(config, "events", json_type_array)) {
		struct known_event *event =
			known_event(identities, json_get_string(entry, "name") ?: "");
		const char *access = json_get_string(entry, "breakpoint");

		event->watch = access ? watch_of_access(access, strlen(access))
				      : watch_of(event->name->str);
		event->period = json_get_uint(entry, "period");
		event->frequency = json_get_uint(entry, "frequency");
	}
}

void identities_take(struct identities *identities, const struct record *record)
{
	const struct task_record *task = &record->task;
	struct known_thread *thread;

	if (record->type == RECORD_CONFIG)
		identities_configure(identities, record->json);
	if (record->type != RECORD_TASK)
		return;
	thread = table_get(&identities->threads_by_tid, task->tid);
	if (thread && task->change == TASK_EXIT)
		thread->exit_time = task->time;
	if (task->change != TASK_FORK && task->change != TASK_EXEC)
		return;

	/* The id now means another thread, or one in another program. */
	table_remove(&identities->threads_by_tid, task->tid);
	identities->recent_threads[task->tid % THREAD_CACHE] = NULL;
	identities->recent_threads[NO_TID % THREAD_CACHE] = NULL;
	if (task->change == TASK_EXEC || task->pid == task->tid) {
		table_remove(&identities->threads_by_tid, ANY_THREAD | task->pid);
		table_remove(&identities->spaces_by_pid, task->pid);
	}
}

static NOINLINE struct known_thread *known_thread(struct identities *identities, uint32_t pid,
						  uint32_t tid)
{
	const uint64_t key = tid == NO_TID ? ANY_THREAD | pid : tid;
	struct known_thread *thread = table_get(&identities->threads_by_tid, key);
	uint64_t space;

	if (thread && thread->pid == pid)
		return thread;
	space = (uintptr_t)table_get(&identities->spaces_by_pid, pid) ?: ++identities->n_spaces;
	thread = malloc(sizeof(*thread));
	*thread = (struct known_thread){ pid, tid, .space = space, .next = identities->threads };
	identities->threads = thread;
	table_put(&identities->spaces_by_pid, pid, (void *)(uintptr_t)space);
	table_put(&identities->threads_by_tid, key, thread);
	return thread;
}

static struct known_thread *identities_thread_of(struct identities *identities,
						 const struct sample *sample)
{
	struct known_thread *thread;
	uint32_t pid, tid;

	if (!(sample->has & (HAS(PID) | HAS(TID))))
		return &identities->nobody;
	pid = sample->has & HAS(PID) ? (uint32_t)sample->pid : 0;
	tid = sample->has & HAS(TID) ? (uint32_t)sample->tid : NO_TID;
	thread = identities->recent_threads[tid % THREAD_CACHE];
	if (unlikely(!thread || thread->tid != tid || thread->pid != pid))
		thread = identities->recent_threads[tid % THREAD_CACHE] =
			known_thread(identities, pid, tid);
	if (unlikely((sample->has & HAS(COMM)) && thread->comm != sample->comm)) {
		text_unref(thread->comm);
		thread->comm = text_ref(sample->comm);
	}
	return thread;
}

static NOINLINE struct known_event *identities_find_event(struct identities *identities,
							  const struct hit *hit)
{
	struct known_event *event = identities->events;

	if (!(hit->sample->has & HAS(EVENT))) {
		if (hit->is_branch)
			return known_event(identities, "bts");
		return event && !event->next ? event : known_event(identities, "[unknown]");
	}
	for (; event; event = event->next)
		if (event->alias == hit->sample->event)
			return event;

	event = known_event(identities, hit->sample->event->str);
	text_unref(event->alias);
	event->alias = text_ref(hit->sample->event);
	return event;
}

static ALWAYS_INLINE struct known_event *identities_event_of(struct identities *identities,
							     const struct hit *hit)
{
	struct known_event **recent;

	if (!(hit->sample->has & HAS(EVENT)))
		return identities_find_event(identities, hit);
	recent = &identities->recent_events[(uintptr_t)hit->sample->event *
						    UINT64_C(0x9e3779b97f4a7c15) >>
					    (64 - EVENT_CACHE_BITS)];
	if (unlikely(!*recent || (*recent)->alias != hit->sample->event))
		*recent = identities_find_event(identities, hit);
	return *recent;
}

static ALWAYS_INLINE void hit_weigh(struct identities *identities, struct hit *hit)
{
	const struct sample *sample = hit->sample;
	struct known_event *event = hit->event = identities_event_of(identities, hit);

	if (likely(sample->has & HAS(PERIOD)))
		hit->weight = sample->period;
	else
		hit->weight = hit->is_branch ? 1 : event->period; /* BTS records every branch */
	if (unlikely(!hit->weight)) {
		hit->weight = 1;
		event->unweighed++;
	}
	event->fields |= sample->has;
	event->uneven = event->samples && (event->uneven || hit->weight != event->weight);
	event->weight = hit->weight;
	event->estimate += (double)hit->weight;
	event->samples++;
	hit->wait = sample->has & HAS(LATENCY) ? (double)hit->weight * (double)sample->latency : 0;
}

void identities_weigh(struct identities *identities, struct hit *hit)
{
	hit_weigh(identities, hit);
}

void identities_identify(struct identities *identities, struct hit *hit)
{
	hit->thread = identities_thread_of(identities, hit->sample);
	hit_weigh(identities, hit);
	if ((hit->sample->has & (HAS(MEM) | HAS(LATENCY))) == HAS(MEM)) {
		hit->untimed = hit_source(hit)->l1_load;
		hit->event->untimed += hit->untimed;
	}
}

bool threads_differ(const struct known_thread *a, const struct known_thread *b)
{
	return a != b && a->space && b->space &&
	       (a->pid != b->pid || (a->tid != NO_TID && b->tid != NO_TID));
}

static bool says(const char *word, const char *wanted)
{
	return word && streq(word, wanted);
}

void data_source_decode(struct data_source *source, uint64_t raw, const struct known_event *event)
{
	*source = (struct data_source){ raw, mem_describe(raw), .decoded = true };
	/* Many kernels mark the stores of Intel's E-cores as loads, and recordings keep that. */
	if (event->stores && source->mem.op)
		source->mem.op = "store";
	source->store = says(source->mem.op, "store");
	source->hitm = says(source->mem.snoop, "hitm");
	source->l1_load = says(source->mem.op, "load") && source->mem.hit &&
			  (says(source->mem.level, "L1") || says(source->mem.level, "L0"));
}

/* A data breakpoint traps after the access, and the next instruction may be of any line. */
const struct code *hit_code_before_trap(const struct hit *hit)
{
	const struct sample *sample = hit->sample;
	const struct code *code = symbols_caller(hit->symbols, hit->process, sample->ip);

	return code->function->name || !(sample->has & HAS(SYM))
		       ? code
		       : symbols_sample_code(hit->symbols, hit->process, sample);
}

const struct code *hit_access(const struct hit *hit)
{
	return symbols_outside_headers(hit->symbols, hit_code(hit));
}

struct place hit_place(const struct hit *hit)
{
	const uint64_t address = hit->sample->addr;
	const struct mapping *mapping;
	const struct file_id *id;

	if (address >> 63)
		return (struct place){ KERNEL_SPACE, address };
	mapping = process_find(hit->process, address);
	if (!mapping || !(mapping->what->prot & MAP_IS_SHARED) ||
	    /* The inode of System V memory is its id, which may be 0. */
	    (!mapping->what->id.inode && !startswith(mapping->path->str, "/SYSV")))
		return (struct place){ hit->thread->space, address };

	id = &mapping->what->id;
	return (struct place){
		SHARED_SPACE | hash_bytes((uint64_t[]){ id->inode, id->major, id->minor },
					  3 * sizeof(uint64_t)),
		address - mapping->start + mapping->offset,
	};
}

void thread_to_json(const struct known_thread *thread, struct json_object *json)
{
	if (!thread->space)
		return;
	json_set_uint(json, "pid", thread->pid);
	if (thread->tid == NO_TID)
		return;
	json_set_uint(json, "tid", thread->tid);
	if (thread->comm)
		json_set_string(json, "comm", thread->comm->str);
}

void function_to_json(const struct function *function, struct json_object *json)
{
	json_set_string(json, "function", function->label->str);
	if (function->dso)
		json_set_string(json, "dso", function->dso->str);
}

void code_to_json(const struct code *code, struct json_object *json)
{
	function_to_json(code->function, json);
	if (code->line)
		json_set_string(json, "line", code->line->text->str);
	if (code->offset)
		json_set_hex(json, "offset", code->offset);
	if (code->n_inlined)
		json_set_string(json, "inlined", code->inlined[0].function->label->str);
}

void access_to_json(const struct typed_access *access, struct json_object *json)
{
	json_set_string(json, "data_type", access->type->name->str);
	json_set_string(json, "member", access->member ? access->member->str : NULL);
}

void datum_to_json(struct symbols *symbols, struct datum datum, struct json_object *json,
		   const char *key)
{
	CLEANUP(buf_done) struct buf name = { 0 };

	symbols_describe(symbols, datum, &name);
	json_set_string(json, key, buf_string(&name));
}
