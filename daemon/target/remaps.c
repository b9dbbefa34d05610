/* SPDX-License-Identifier: MIT */
/*
 * Another thread may map a range as soon as the kernel has freed it, which is before the call
 * returns. So munmap() counts from its entry. Where mremap() has put the memory is known only at
 * its return, so what it moves is noted at its entry, and the old range is left alone if it has
 * been mapped again by then.
 *
 * Meanwhile the kernel's record of another thread's mmap() may show it merged with a range that is
 * about to go or has just come. So where threads can race, the exact range follows that record.
 */
#include "target/remaps.h"

#include <sys/mman.h>

#include "arch/arch.h"
#include "source/perf/remap_events.h"

#define PIECES_MAX 64 /* since Linux 6.17 one call may move several mappings */
#define ERRNO_MAX 4095

struct remap_call {
	uint32_t pid;
	uint64_t start, end;
	bool mapped_again;
	size_t n_pieces;
	struct remap_piece {
		struct map_record map;
		struct text *path;
	} pieces[];
};

static void call_free(struct remap_call *call)
{
	for (size_t i = 0; call && i < call->n_pieces; i++)
		text_unref(call->pieces[i].path);
	free(call);
}

DEFINE_CLEANUP(struct remap_call, call_free)

void remaps_done(struct remaps *remaps)
{
	table_for_each(slot, &remaps->calls)
		call_free(slot->value);
	table_done(&remaps->calls);
}

static uint64_t whole_pages(uint64_t size)
{
	return (size + (uint64_t)getpagesize() - 1) & -(uint64_t)getpagesize();
}

static void put_unmapping(const struct process *process, uint64_t start, uint64_t end,
			  uint64_t time, struct sink *sink)
{
	const struct mapping *first = process_next(process, start);
	struct record record = {
		.type = RECORD_MAP,
		.map = { .time = time, .start = start, .end = end, .path = PATH_UNMAPPED },
	};

	/* The kernel refuses any other range. */
	if (!first || first->start >= end || start >= end || end > USER_END ||
	    start != whole_pages(start))
		return;
	record.map.pid = process->pid;
	sink->put(sink, &record);
}

/* A size of 0 asks for a second mapping of shared memory. */
static struct remap_call *call_new(const struct process *process, uint64_t start, uint64_t size)
{
	const struct mapping *mappings[PIECES_MAX] = { process_find(process, start) };
	const uint64_t end = start + whole_pages(size);
	struct remap_call *call;
	size_t n = 1;

	if (!mappings[0])
		return NULL;
	while (n < PIECES_MAX && (mappings[n] = process_next(process, mappings[n - 1]->end)) &&
	       mappings[n]->start < end)
		n++;

	call = malloc(sizeof(*call) + n * sizeof(*call->pieces));
	*call = (struct remap_call){ process->pid, start, end, .n_pieces = n };
	for (size_t i = 0; i < n; i++) {
		struct remap_piece *piece = &call->pieces[i];

		piece->path = text_ref(mappings[i]->path);
		piece->map = mapping_to_record(process->pid, mappings[i]);
		piece->map.start = piece->map.from = MAX(start, mappings[i]->start);
		if (!streq(mappings[i]->path->str, PATH_ANONYMOUS))
			piece->map.offset += piece->map.start - mappings[i]->start;
	}
	return call;
}

static void call_return(const struct remap_call *call, const struct tasks *tasks,
			const struct syscall_regs *regs, uint64_t time, struct sink *sink)
{
	const uint64_t start = regs->result, end = start + whole_pages(regs->arguments[2]);
	const bool stays = start == call->start;

	for (size_t i = 0; i < call->n_pieces; i++) {
		struct record record = { RECORD_MAP, .map = call->pieces[i].map };
		struct map_record *map = &record.map;

		map->time = time;
		map->start += start - call->start;
		map->end = i + 1 < call->n_pieces ? MIN(map->end + start - call->start, end) : end;
		/* Then that address no longer stands for this allocation. */
		if (call->mapped_again && !stays)
			map->from = map->start;
		if (map->start < map->end)
			sink->put(sink, &record);
	}
	if (!call->mapped_again && !(regs->arguments[3] & MREMAP_DONTUNMAP))
		put_unmapping(tasks_process(tasks, call->pid), stays ? end : call->start, call->end,
			      time, sink);
}

static void mmap_return(const struct process *process, const struct syscall_regs *regs,
			uint64_t time, struct sink *sink)
{
	const uint64_t start = regs->result, end = start + whole_pages(regs->arguments[1]);
	const struct mapping *merged = process_find(process, start);
	struct record record = { RECORD_MAP };

	/* A fixed mapping usually commits part of an allocation that was reserved before. */
	if (process->alive < 2 || (regs->arguments[3] & MAP_FIXED) || !merged ||
	    (merged->start == start && merged->end == end) || merged->end < end ||
	    !streq(merged->path->str, PATH_ANONYMOUS))
		return;
	record.map = mapping_to_record(process->pid, merged);
	record.map.time = time;
	record.map.start = record.map.from = start;
	record.map.end = end;
	sink->put(sink, &record);
}

void remaps_take_sample(struct remaps *remaps, const struct tasks *tasks,
			const struct sample *sample)
{
	struct sink *sink = &remaps->sink;
	const struct process *process = tasks_process(tasks, (uint32_t)sample->pid);
	CLEANUP(call_freep) struct remap_call *call = table_remove(&remaps->calls, sample->tid);
	struct syscall_regs regs;

	if (!process || !(sample->has & HAS(REGS)) || sample->regs.mask != SYSCALL_REGS)
		return;
	regs = arch_syscall_regs(sample->regs.at);

	if (streq(sample->event->str, EVENT_ENTER_MUNMAP)) {
		put_unmapping(process, regs.arguments[0],
			      regs.arguments[0] + whole_pages(regs.arguments[1]), sample->time,
			      sink);
	} else if (streq(sample->event->str, EVENT_EXIT_MMAP)) {
		mmap_return(process, &regs, sample->time, sink);
	} else if (streq(sample->event->str, EVENT_ENTER_MREMAP)) {
		struct remap_call *next = call_new(process, regs.arguments[0], regs.arguments[1]);

		if (next && table_put(&remaps->calls, sample->tid, next) < 0)
			call_free(next);
	} else if (call && call->pid == process->pid && call->start == regs.arguments[0] &&
		   regs.result < -(uint64_t)ERRNO_MAX) {
		call_return(call, tasks, &regs, sample->time, sink);
	}
}

void remaps_observe(struct remaps *remaps, const struct record *record)
{
	const struct map_record *map = &record->map;

	if (!remaps->calls.count)
		return;
	if (record->type == RECORD_TASK) {
		if (record->task.change == TASK_EXIT)
			call_free(table_remove(&remaps->calls, record->task.tid));
		return;
	}
	table_for_each(slot, &remaps->calls) {
		struct remap_call *call = slot->value;

		call->mapped_again |=
			call->pid == map->pid && map->start < call->end && map->end > call->start;
	}
}
