/* SPDX-License-Identifier: MIT */
/*
 * No record marks a thread's stack. Memory is named as one only if it lies just above a guard,
 * which rules out the stacks that Go and others keep inside a heap, and one of these shows whose it
 * is:
 *
 * - the thread's stack pointer is in it, by a sample or by /proc;
 * - a sampled instruction of the thread reaches it through the stack pointer;
 * - it was the one stack that had been made when the thread was born, and the thread touches it.
 */
#include "symbols/thread_stacks.h"

#include <fcntl.h>

#include "arch/arch.h"
#include "base/file.h"

#define GUARD_BYTES_MAX (64 * KIB)
#define STACK_BYTES_MIN (16 * KIB)
#define NEIGHBOUR_BYTES_MIN (128 * KIB) /* the least that malloc() maps by itself */
#define EARLY_SAMPLES 256 /* of a new thread, in which its stack may still lack a guard */
#define ASK_INTERVAL (200 * NS_PER_MS)

struct thread_stack {
	struct object *object; /* NULL until it is known */
	struct span span; /* of that object, also after another thread has taken the memory over */
	struct span made_at_birth;
	uint64_t pointer; /* its last known one; the guard may come later, as in a JVM */
	unsigned int early_samples; /* that are left */
	uint64_t asked_at; /* when /proc was last asked */
};

static struct thread_stack *thread_get(struct space *space, uint32_t tid)
{
	return table_ensure(&space->threads, tid, sizeof(struct thread_stack));
}

/* The region that ends where @region begins, or NULL. */
static const struct region *region_below(const struct space *space, const struct region *region)
{
	return space_region(space, region->span.start - 1);
}

/* Whether one mmap() made @region together with the @guard below it, and nothing else. */
static bool is_made_with_guard(const struct region *region, const struct region *guard)
{
	return span_equal(region->origin, (struct span){ guard->span.start, region->span.end });
}

bool region_may_be_stack(const struct space *space, const struct region *region)
{
	const struct region *guard = region_below(space, region);

	if (!guard || guard->prot || region->many_stacks ||
	    (region->prot & ~MAP_EXEC) != (MAP_READ | MAP_WRITE) ||
	    region->span.end - region->span.start < STACK_BYTES_MIN)
		return false;
	return is_made_with_guard(region, guard) ||
	       (guard->span.end - guard->span.start <= GUARD_BYTES_MAX &&
		(region->span.end == region->origin.end ||
		 span_equal(guard->origin, region->origin)));
}

/*
 * The allocation that is the stack at @pointer. Where its mmap() was not seen, the kernel may have
 * merged it with a buffer above. It then ends at @pointer, unless too little is above that for a
 * buffer, or the whole has a usual size for a stack and its greater part is below.
 */
static const struct region *stack_region(struct space *space, const struct region *region,
					 uint64_t pointer)
{
	const struct region *guard = region_below(space, region);
	struct span span = region->span;
	const uint64_t size = span.end - span.start, with_guard = span.end - guard->span.start;
	const bool usual = __builtin_popcountll(size) == 1 || __builtin_popcountll(with_guard) == 1;

	if (is_made_with_guard(region, guard))
		return region;
	if (span.end - pointer > (usual ? size / 2 : 0) && span.end - pointer > NEIGHBOUR_BYTES_MIN)
		span.end = (pointer | (PAGE_BYTES - 1)) + 1;
	return span_equal(span, region->origin) ? region : space_carve(space, span, region->prot);
}

/* @area, the object of @region, turns out not to be its thread's. */
static void disown(struct space *space, const struct region *region, const struct object *area)
{
	struct thread_stack *owner = table_get(&space->threads, area->tid);

	if (owner && owner->object == area)
		owner->object = NULL;
	space_retire(space, region->origin);
}

/* Takes the evidence that the thread runs on the memory at @pointer. */
static bool take_pointer(struct space *space, uint32_t tid, struct thread_stack *thread,
			 uint64_t pointer)
{
	const struct region *region = space_region(space, pointer);
	struct object *area = region && region_may_be_stack(space, region)
				      ? space_area(space, region->origin)
				      : NULL;

	thread->pointer = pointer;
	if (!area || area == thread->object)
		return false;

	/*
	 * A new thread may reuse a stack before the last one's exit is recorded. But if a thread
	 * has had a stack already, this one is passed between threads, as a coroutine's is.
	 */
	if (area->kind == OBJECT_STACK) {
		disown(space, region, area);
		if (thread->span.end) {
			space_edit(space, pointer)->many_stacks = true;
			return true;
		}
	} else if (thread->object) {
		return false;
	} else {
		region = stack_region(space, region, pointer);
	}

	area = space_area(space, region->origin);
	area->kind = OBJECT_STACK;
	area->name = store_printf(space->store, "[stack:%u]", tid);
	area->tid = tid;
	area->group = &space->store->thread_stacks;
	thread->object = area;
	thread->span = region->origin;
	return true;
}

void thread_stacks_observe_map(struct space *space, const struct map_record *map)
{
	const struct region *region = space_region(space, map->start);

	/* A C library maps a stack without access, and then opens all of it but the guard. */
	if (region && region->span.start == map->start && region_may_be_stack(space, region) &&
	    is_made_with_guard(region, region_below(space, region))) {
		space->fresh_stack = region->origin;
		space->n_fresh_stacks++;
	}
}

void thread_stacks_observe_task(struct space *space, const struct task_record *task)
{
	struct thread_stack *thread;

	if (task->tid == task->pid || (task->change != TASK_FORK && task->change != TASK_EXIT))
		return;

	thread = table_remove(&space->threads, task->tid);
	if (thread && thread->object)
		space_retire(space, thread->span);
	free(thread);
	if (task->change == TASK_EXIT)
		return;

	thread = thread_get(space, task->tid);
	thread->early_samples = EARLY_SAMPLES;
	if (space->n_fresh_stacks == 1)
		thread->made_at_birth = space->fresh_stack;
	space->n_fresh_stacks -= space->n_fresh_stacks > 0;
	space->fresh_stack = (struct span){ 0 };
}

/* The stack pointer of a thread that is blocked now, or 0. The line ends with it and the ip. */
static uint64_t blocked_stack_pointer(const struct space *space, uint32_t tid,
				      struct thread_stack *thread)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	char path[64], *blank;

	if (!space->store->live || (thread->asked_at && now_ns() < thread->asked_at + ASK_INTERVAL))
		return 0;
	thread->asked_at = now_ns();
	snprintf(path, sizeof(path), "/proc/%u/task/%u/syscall", space->pid, tid);
	if (file_read(AT_FDCWD, path, PAGE_BYTES, &text) < 0)
		return 0;
	blank = strrchr(buf_string(&text), ' ');
	blank = blank ? memrchr(text.data, ' ', (size_t)(blank - text.data)) : NULL;
	return blank ? strtoull(blank, NULL, 16) : 0;
}

static bool is_of_a_later_thread(const struct sample *sample)
{
	return (sample->has & HAS(PID)) && (sample->has & HAS(TID)) && sample->pid != sample->tid;
}

void thread_stacks_observe_sample(struct symbols *symbols, const struct sample *sample)
{
	const uint32_t tid = (uint32_t)sample->tid;
	struct space *space =
		is_of_a_later_thread(sample) ? table_get(&symbols->spaces, sample->pid) : NULL;
	struct thread_stack *thread = space ? thread_get(space, tid) : NULL;
	uint64_t pointer = 0;

	if (!thread)
		return;
	if ((sample->has & HAS(REGS)) && (sample->regs.mask & BIT(REG_SP)))
		pointer = sample->regs
				  .at[__builtin_popcountll(sample->regs.mask & (BIT(REG_SP) - 1))];
	else if (space->store->live && !thread->object && !thread->asked_at)
		pointer = blocked_stack_pointer(space, tid, thread);
	if (pointer && !is_kernel_address(pointer) &&
	    !(thread->object && span_holds(&thread->span, pointer)) &&
	    take_pointer(space, tid, thread, pointer))
		symbols_forget_extents(symbols);
	symbols->seeks_stack = !thread->pointer && thread->early_samples;
	thread->early_samples -= symbols->seeks_stack;
	if (!symbols->seeks_stack && (!space->store->live || thread->asked_at))
		symbols->settled_threads[tid % SETTLED_CACHE_SIZE] = settled_thread(sample);
}

bool thread_stacks_observe_access(struct symbols *symbols, const struct process *process,
				  const struct sample *sample, const struct extent *extent)
{
	const uint32_t tid = (uint32_t)sample->tid;
	struct space *space = is_of_a_later_thread(sample) ? symbols_space(symbols, process) : NULL;
	struct thread_stack *thread = space ? thread_get(space, tid) : NULL;
	uint64_t pointer = 0;

	if (!thread)
		return false;
	if ((!thread->span.end && span_holds(&thread->made_at_birth, sample->addr) &&
	     extent->object->kind != OBJECT_STACK) ||
	    (symbols_access(symbols, process, sample) & ACCESS_BY_STACK_POINTER))
		pointer = sample->addr;
	else if (!thread->span.end && extent->may_be_stack)
		pointer = span_holds(&extent->span, thread->pointer)
				  ? thread->pointer
				  : blocked_stack_pointer(space, tid, thread);
	return pointer && take_pointer(space, tid, thread, pointer);
}
