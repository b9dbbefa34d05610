// SPDX-License-Identifier: MIT
/*
 * --heap: preloads a library into the command, and adds `site` and `site_offset` to its samples.
 *
 * No sample is held back. The library's events are in the log before the samples of their time
 * have come through the daemon, and wait there until those do.
 */
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>

#include "input/heap/clock.h"
#include "input/heap/launch.h"
#include "input/heap/tracker.h"
#include "input/stage.h"
#include "symbols/site.h"
#include "ui/diag.h"

#define POLL_NS (20 * NS_PER_MS)
#define PREPARED_CHUNKS 64 /* beyond those in use */
#define SWEEP_NS (500 * NS_PER_MS)
#define SWEEP_CHUNKS 512 /* so many more in use also call for a sweep */
/* While the stream is silent, events that are this old are no longer kept for its samples. */
#define SAMPLE_DELAY_NS NS_PER_S

/*
 * How far a sample's time may be from its access. A fault stops its thread, so only the clocks
 * differ. The hardware's samples are stamped in an interrupt, or by another clock.
 */
#define FAULT_ERROR_NS 250
#define HARDWARE_LATE_NS 5000
#define HARDWARE_EARLY_NS 2000

/* An allocator keeps its own data about an object this near to it. */
#define HEADER_BYTES 48

#define PROGRAMS_TOLD 5
#define ANONYMOUS_SAMPLES_TOLD 100 /* fewer may be the loader's, before the library has started */

/* A program that has been executed, and is not yet known to log. */
struct execution {
	uint64_t time;
	bool touched_heap;
	uint64_t anonymous_samples; /* Go and jemalloc have no [heap] */
	char comm[16];
};

struct heap_stage {
	struct input_stage stage;
	struct heap_launch launch;
	struct log_clock clock;
	uint64_t refreshed, swept, last_record; /* on now_ns()'s clock */
	size_t taken_at_sweep;
	uint64_t own_samples, withheld;
	uint64_t late; /* samples that came after the calls of their time had been dropped */
	struct table executions; /* by pid */
	size_t n_told;
	bool told_own_malloc, told_damage, told_loss;
	struct heap_tracker tracker;
};

static struct heap_stage *heap_of_stage(struct input_stage *stage)
{
	return container_of(stage, struct heap_stage, stage);
}

PRINTF(3, 4) static int notify(struct heap_stage *heap, struct error *err, const char *format, ...)
{
	CLEANUP(json_object_putp) struct json_object *notice = NULL;
	struct record record;
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	notice = record_state_new("notice", true, 0, text);
	record_set_json(&record, RECORD_STATE, notice);
	return stage_pass(&heap->stage, NULL, &record, err);
}

static const struct text *site_of(struct heap_stage *heap, const struct process *process,
				  struct call_stack *stack)
{
	if (stack && !stack->resolved) {
		stack->site = symbols_site(heap->stage.pipeline->symbols, process, stack->frames,
					   stack->n_frames, &(size_t){ 0 });
		stack->resolved = stack->site;
	}
	return stack ? stack->site : NULL;
}

/*
 * Spares the library the frames above the site of @event from now on. The event is ahead of the
 * stream, whose mappings may still be those from before an exec.
 */
static void add_stop(void *context, const struct heap_event *event)
{
	struct heap_stage *heap = context;
	struct heap_log *log = heap->launch.log;
	const struct process_heap *known;
	const struct process *process;
	size_t frame;

	if (event->n_frames <= 2)
		return;
	known = table_get(&heap->tracker.heaps, event->pid);
	process = tasks_process(heap->stage.pipeline->tasks, event->pid);
	if (!process || !known || known->image != event->image)
		return;
	symbols_site(heap->stage.pipeline->symbols, process, event->frames, event->n_frames,
		     &frame);
	if (frame < event->n_frames && !heap_is_stop(log, event->frames[frame], event->image))
		shared_store(&log->stops[heap_stop_slot(event->frames[frame])],
			     event->frames[frame] ^ event->image);
}

static int heap_open(struct input_stage *stage, struct error *err)
{
	struct heap_stage *heap = heap_of_stage(stage);
	struct input_options *options = &stage->pipeline->options;
	const uint64_t fields = HAS(SITE) | HAS(SITE_OFFSET);
	const bool filtered = stage->pipeline->names & fields;
	int r;

	if (options->heap == HEAP_YES && !options->command)
		return error_usage(err,
				   "--heap preloads a library, so it needs `-- COMMAND`; for a "
				   "running process, `dsctl report types` names the data");
	if (!options->command || options->heap == HEAP_NO ||
	    (options->heap == HEAP_UNSET && !options->heap_by_default && !filtered))
		return 0;

	log_clock_init(&heap->clock);
	r = heap_launch_init(&heap->launch, options->command[0], heap->clock.use_tsc, err);
	if (r < 0)
		return r;
	heap->tracker.reader.log = heap->launch.log;
	options->environment = heap->launch.environment;
	options->symbols = true;
	return 1;
}

static void refresh(struct heap_stage *heap)
{
	const struct clock_reading now = log_clock_read(&heap->clock);

	/* Events go on while they are looked for, but not for a quarter of an hour. */
	heap_tracker_refresh(&heap->tracker, now.ticks, now.ticks + BIT(42));
	heap->refreshed = now.ns;
}

/* Makes sure that the events up to @ns have been seen, and gives that time on the log's clock. */
static uint64_t log_time(struct heap_stage *heap, uint64_t ns)
{
	if (ns > heap->refreshed)
		refresh(heap);
	return log_clock_at(&heap->clock, ns);
}

static bool is_near(const struct heap_call *call, uint64_t address)
{
	return call->object.stack && address - (call->object.address - HEADER_BYTES) <
					     call->object.size + 2 * HEADER_BYTES;
}

/*
 * A sample inside the allocator belongs to that call's object. Each call has only one time: a free
 * its start, and an allocation its end. Between a free and an allocation it may be either. Only a
 * large allocation has both times, and may still be under way.
 */
static struct allocation object_of_call(struct heap_stage *heap, const struct sample *sample,
					enum allocator_part part, uint64_t time)
{
	struct heap_call before, after;
	bool in_free, in_allocation;

	heap_tracker_calls_around(&heap->tracker, (uint32_t)sample->tid, time, &before, &after);
	in_free = before.is_free && part != ALLOCATOR_ALLOCATES;
	in_allocation = after.object.address && !after.is_free && part != ALLOCATOR_FREES;
	if (in_allocation && is_near(&after, sample->addr))
		return after.object;
	if (before.object.stack && !before.object.address)
		return before.object;
	if (in_free && is_near(&before, sample->addr))
		return before.object;
	if (part == ALLOCATOR_PERHAPS || in_free == in_allocation)
		return (struct allocation){ 0 };
	return in_free ? before.object : after.object;
}

static void name_sample(struct heap_stage *heap, const struct process *process,
			struct sample *sample, enum object_kind kind)
{
	const bool hardware = sample->has & (HAS(MEM) | HAS(EXACT));
	const uint64_t to =
		log_time(heap, sample->time + (hardware ? HARDWARE_EARLY_NS : FAULT_ERROR_NS));
	const uint64_t from = log_clock_at(
		&heap->clock, sample->time - (hardware ? HARDWARE_LATE_NS : FAULT_ERROR_NS));
	struct allocation owners[HEAP_OWNERS_MAX];
	const struct text *site;
	enum allocator_part part;
	bool has_offset = true;
	int n;

	heap_tracker_advance(&heap->tracker, to);
	n = heap_tracker_owners(&heap->tracker, process->pid, sample->addr, from, to, owners);
	if (n < 0 && to < heap->tracker.history_start)
		heap->late += kind == OBJECT_HEAP || kind == OBJECT_ANONYMOUS;
	else
		heap->withheld += n < 0 && kind == OBJECT_HEAP;
	if (!n && (sample->has & HAS(TID))) {
		part = symbols_allocator_part(heap->stage.pipeline->symbols, process, sample, kind);
		if (part != ALLOCATOR_NONE)
			owners[n++] = object_of_call(heap, sample, part,
						     log_clock_at(&heap->clock, sample->time));
	}
	site = n > 0 ? site_of(heap, process, owners[0].stack) : NULL;
	for (int i = 1; site && i < n; i++) {
		has_offset &= owners[i].address == owners[0].address;
		if (site_of(heap, process, owners[i].stack) != site) {
			heap->withheld++;
			return;
		}
	}
	if (!site)
		return;
	sample->site = site;
	sample->site_offset = sample->addr - owners[0].address;
	sample->has |= HAS(SITE);
	if (has_offset && sample->site_offset < owners[0].size)
		sample->has |= HAS(SITE_OFFSET);
}

static bool is_ours(const struct text *path)
{
	const size_t len = strlen("/" HEAP_LIBRARY);

	return startswith(path->str, "/memfd:" HEAP_LOG_NAME) ||
	       (path->len >= len && streq(path->str + path->len - len, "/" HEAP_LIBRARY));
}

static int take_sample(struct heap_stage *heap, const struct process *process,
		       struct record *record, struct error *err)
{
	const uint64_t needed = HAS(ADDR) | HAS(TIME);
	struct sample *sample = &record->sample;
	const struct object *object;
	struct execution *execution;

	if ((sample->has & needed) != needed || !process ||
	    ((sample->has & HAS(MODE)) && sample->mode > MODE_USER))
		return stage_pass(&heap->stage, process, record, err);

	/* What the library itself touches would not be there without it. */
	object = symbols_data(heap->stage.pipeline->symbols, process, sample->addr).object;
	if (((sample->has & HAS(DSO)) && is_ours(sample->dso)) ||
	    is_ours(object->dso ?: object->name)) {
		heap->own_samples++;
		return 0;
	}
	/* A coroutine's stack may come from malloc, but no program's own data. */
	if (object->kind != OBJECT_GLOBAL && object->kind != OBJECT_SPECIAL)
		name_sample(heap, process, sample, object->kind);
	if (!(sample->has & HAS(SITE)) &&
	    (object->kind == OBJECT_HEAP || object->kind == OBJECT_ANONYMOUS) &&
	    (execution = table_get(&heap->executions, process->pid)))
		execution->touched_heap |= object->kind == OBJECT_HEAP ||
					   ++execution->anonymous_samples >= ANONYMOUS_SAMPLES_TOLD;
	return stage_pass(&heap->stage, process, record, err);
}

/* Takes @execution, whose program has ended or is at the end of the stream. */
static int tell_if_unlogged(struct heap_stage *heap, uint32_t pid, struct execution *execution,
			    struct error *err)
{
	CLEANUP(freep) struct execution *owned = execution;
	const struct heap_tracker *tracker = &heap->tracker;

	if (!owned || !owned->touched_heap || table_get(&tracker->heaps, pid) || tracker->lost ||
	    tracker->reader.damaged || tracker->replayed > owned->time ||
	    heap->n_told++ >= PROGRAMS_TOLD)
		return 0;
	return notify(
		heap, err,
		"%s has no allocation sites: it is static, setuid, 32-bit, in Go or for another "
		"libc, or was started under ulimit -v, with its own LD_PRELOAD or with a new "
		"environment, root, user or pid namespace",
		owned->comm);
}

static int take_task(struct heap_stage *heap, const struct task_record *task, struct error *err)
{
	struct execution *execution;
	uint64_t time;
	int r;

	if (!task->time || task->pid != task->tid ||
	    (task->change != TASK_EXEC && task->change != TASK_EXIT))
		return 0;
	time = log_time(heap, task->time);
	heap_tracker_advance(&heap->tracker, time);
	execution = table_remove(&heap->executions, task->pid);
	if (execution)
		execution->time = time;
	r = tell_if_unlogged(heap, task->pid, execution, err);
	if (r < 0 || task->change == TASK_EXIT)
		return r;

	heap_tracker_exec(&heap->tracker, task->pid, time);
	execution = calloc(1, sizeof(*execution));
	table_put(&heap->executions, task->pid, execution);
	snprintf(execution->comm, sizeof(execution->comm), "%s", task->comm ?: "a process");
	return 0;
}

static bool once(bool *told, bool condition)
{
	const bool first = condition && !*told;

	*told |= condition;
	return first;
}

static int tell_news(struct heap_stage *heap, struct error *err)
{
	int r = 0;

	if (once(&heap->told_own_malloc, heap->tracker.own_malloc))
		r = notify(heap, err,
			   "a program has its own malloc, linked in or first in LD_PRELOAD, so its "
			   "objects have no allocation sites; link the allocator as a shared "
			   "library, or set LD_PRELOAD for dsctl itself");
	if (r >= 0 && once(&heap->told_damage, heap->tracker.reader.damaged)) {
		heap_launch_close(&heap->launch);
		r = notify(
			heap, err,
			"the command has overwritten the log of its allocations, so later samples "
			"have no allocation sites");
	}
	if (r >= 0 && once(&heap->told_loss, heap->tracker.lost && !heap->told_damage))
		r = notify(heap, err,
			   "the log of allocations was full, since dsctl fell behind; the objects "
			   "that were allocated until then have no allocation sites");
	return r;
}

static int take_end(struct heap_stage *heap, struct record *end, struct error *err)
{
	struct balance balance = balance_from_json(end->json);
	const uint64_t dropped = MIN(heap->own_samples, balance.delivered);
	int r;

	balance.delivered -= dropped;
	balance.filtered += dropped;
	balance_to_json(&balance, end->json);
	if (dropped)
		json_set_uint(end->json, "heap_filtered", dropped);
	refresh(heap);
	r = tell_news(heap, err);
	if (r >= 0 && heap->withheld && !heap->told_loss && !heap->told_damage)
		r = notify(heap, err,
			   "%" PRIu64 " sample%s no allocation site, since the objects there were "
			   "too short-lived to tell apart",
			   heap->withheld, heap->withheld == 1 ? " has" : "s have");
	if (r >= 0 && heap->late && !heap->told_loss && !heap->told_damage)
		r = notify(heap, err,
			   "%" PRIu64 " sample%s may lack an allocation site, since dsctl fell "
			   "behind the command's allocations; try a longer period (-c)",
			   heap->late, heap->late == 1 ? "" : "s");
	heap_launch_close(&heap->launch);
	return r;
}

static NOINLINE int take_control(struct heap_stage *heap, struct record *record, struct error *err)
{
	const struct map_record *map = &record->map;
	int r = 0;

	if (heap->launch.log && record->type == RECORD_TASK)
		r = take_task(heap, &record->task, err);
	else if (heap->launch.log && record->type == RECORD_END)
		r = take_end(heap, record, err);
	else if (heap->launch.log && record->type == RECORD_MAP && map->time &&
		 (map->prot & MAP_EXEC) && map->id.inode)
		heap_tracker_remap(&heap->tracker, map->pid, log_time(heap, map->time), map->start,
				   map->end);
	r = r ?: stage_pass(&heap->stage, NULL, record, err);
	if (r >= 0 && record->type == RECORD_HEADER && heap->launch.obstacle)
		r = notify(heap, err, "%s %s, so its objects have no allocation sites",
			   heap->stage.pipeline->options.command[0], heap->launch.obstacle);
	return r;
}

static int heap_take(struct input_stage *stage, const struct process *process,
		     struct record *record, struct error *err)
{
	struct heap_stage *heap = heap_of_stage(stage);

	heap->last_record = 0;
	if (unlikely(!record_is_sample(record)))
		return take_control(heap, record, err);
	return heap->launch.log ? take_sample(heap, process, record, err)
				: stage_pass(stage, process, record, err);
}

static bool is_gone(uint32_t tid)
{
	return kill((pid_t)MIN(tid, INT32_MAX) ?: INT32_MAX, 0) < 0 && errno == ESRCH;
}

static int heap_poll(struct input_stage *stage, struct error *err)
{
	struct heap_stage *heap = heap_of_stage(stage);
	struct heap_tracker *tracker = &heap->tracker;
	const uint64_t now = now_ns();

	heap->last_record = heap->last_record ?: now;
	if (!heap->launch.log || heap->told_damage || now < stage->due)
		return 0;
	refresh(heap);
	log_reader_preview(&tracker->reader, add_stop, heap);
	heap_launch_prepare(&heap->launch, tracker->reader.n_taken + PREPARED_CHUNKS);
	if (now - heap->last_record >= POLL_NS && now > SAMPLE_DELAY_NS)
		heap_tracker_advance(tracker, log_clock_at(&heap->clock, now - SAMPLE_DELAY_NS));
	heap_tracker_make_room(tracker);
	if (now - heap->swept >= SWEEP_NS ||
	    tracker->reader.n_taken > heap->taken_at_sweep + SWEEP_CHUNKS) {
		heap_tracker_sweep(tracker, is_gone);
		heap->swept = now;
		heap->taken_at_sweep = tracker->reader.n_taken;
	}
	stage->due = tracker->reader.damaged ? 0 : now + POLL_NS;
	return tell_news(heap, err);
}

static void heap_done(struct input_stage *stage)
{
	struct heap_stage *heap = heap_of_stage(stage);

	heap_tracker_done(&heap->tracker);
	heap_launch_done(&heap->launch);
	table_done_free(&heap->executions);
}

const struct input_stage stage_heap = {
	.size = sizeof(struct heap_stage),
	.open = heap_open,
	.take = heap_take,
	.poll = heap_poll,
	.done = heap_done,
};
