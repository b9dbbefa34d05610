/* SPDX-License-Identifier: MIT */
/*
 * Tasks. Before Linux 6.12, a switch between two tasks that inherited the same events leaves them
 * running, so one batch holds the branches of both. One event that is not inherited prevents that
 * for a thread's own children. Among theirs, such a batch names no thread. Opening any event on a
 * thread ends its likeness to the others, so that this happens to each only for a moment.
 *
 * Whole CPUs. Each branch that the daemon and its clients pass on costs them a hundred, which would
 * be traced in turn. The kernel cannot leave a task out. So the daemon stops the trace of its own
 * CPU while it drains, and drops what is left of its own and the clients' branches. It knows them
 * by their addresses, which the kernel has chosen at random for each process.
 */
#include "source/perf/bts.h"

#include <sched.h>
#include <sys/ioctl.h>

#include "arch/arch.h"
#include "pmu/probe.h"

#define RANDOM_START BIT(32) /* code below is that of a program with a fixed address */
#define BLIND_LEAST (50 * NS_PER_US) /* less is the time between the two clocks' readings */

void bts_shared_done(struct bts_shared *shared)
{
	while (shared->n_fds)
		close(shared->fds[--shared->n_fds]);
	free(shared->fds);
	free(shared->readers);
	table_done(&shared->parted);
}

static int open_difference(uint32_t tid, bool through_aux)
{
	/* Each kind of PMU has its own set of a task's events, and intel_bts is of software's. */
	const struct perf_event_attr attr = {
		.type = through_aux ? PERF_TYPE_SOFTWARE : PERF_TYPE_HARDWARE,
		.config = through_aux ? PERF_COUNT_SW_DUMMY : PERF_COUNT_HW_CPU_CYCLES,
		.size = sizeof(attr),
		.disabled = 1,
		.exclude_kernel = 1,
	};

	return perf_event_open(&attr, (pid_t)tid, -1, -1, 0);
}

bool bts_part_children(struct bts_shared *shared, uint32_t tid, bool through_aux)
{
	const int fd = array_grow(&shared->fds, shared->n_fds) ?: open_difference(tid, through_aux);

	if (fd >= 0)
		shared->fds[shared->n_fds++] = fd;
	return fd >= 0;
}

static void bts_part(struct bts_shared *shared, const struct bts_trace *trace, uint64_t ids)
{
	CLEANUP(closep) int fd = -1;

	if (!table_get(&shared->parted, ids) && table_put(&shared->parted, ids, shared) == 0)
		fd = open_difference((uint32_t)(ids >> 32), trace->through_aux);
}

void bts_take_switch(struct bts_shared *shared, struct bts_trace *trace, uint64_t ids,
		     uint64_t stream_id, bool out)
{
	if (trace->stream_id != stream_id) {
		trace->mixed = 0; /* the other copy has stopped, and an empty batch has no record */
	} else if (!out && trace->left && trace->left != ids) {
		trace->mixed |= HAS(TID) | ((uint32_t)ids != (uint32_t)trace->left ? HAS(PID) : 0);
		bts_part(shared, trace, trace->left);
		bts_part(shared, trace, ids);
	}
	trace->left = out ? ids : 0;
	trace->stream_id = stream_id;
}

void bts_take_batch(struct bts_trace *trace, uint64_t key)
{
	if (key == trace->batch_key)
		return;
	trace->batch_key = key;
	trace->batch_mixed = trace->mixed;
	trace->mixed = trace->left = 0;
}

/* NULL once it is gone, though its pid may be in use again. */
static const struct process *reader_process(struct bts_reader *reader,
					    const struct sampler *sampler)
{
	const struct process *process = tasks_process(sampler->tasks, reader->pid);

	if (process && !reader->serial)
		reader->serial = process->serial;
	return process && process->serial == reader->serial ? process : NULL;
}

void bts_add_reader(struct bts_shared *shared, const struct sampler *sampler, uint32_t pid)
{
	size_t kept = 0;

	for (struct bts_reader *reader = shared->readers;
	     reader < shared->readers + shared->n_readers; reader++)
		if (reader->pid != pid && (reader_process(reader, sampler) || !reader->serial))
			shared->readers[kept++] = *reader;
	shared->readers = reallocarray(shared->readers, kept + 1, sizeof(*shared->readers));
	shared->readers[kept] = (struct bts_reader){ pid };
	shared->n_readers = kept + 1;
}

static bool is_readers_code(struct bts_shared *shared, const struct sampler *sampler,
			    uint64_t address)
{
	for (size_t i = 0; address >= RANDOM_START && i < shared->n_readers; i++) {
		const struct mapping *mapping =
			process_find(reader_process(&shared->readers[i], sampler), address);

		if (mapping && (mapping->what->prot & MAP_EXEC))
			return true;
	}
	return false;
}

/* Kernel code belongs to the user code that ran last. */
static bool is_readers_branch(struct bts_shared *shared, struct bts_trace *trace,
			      const struct sampler *sampler, const struct sample *branch)
{
	const bool from_user = (branch->has & HAS(FROM)) && branch->from < KERNEL_START;

	if (from_user || branch->to < KERNEL_START)
		trace->in_reader =
			is_readers_code(shared, sampler, from_user ? branch->from : branch->to);
	return trace->in_reader;
}

void bts_put(struct bts_shared *shared, struct bts_trace *trace, const struct sampler *sampler,
	     struct record *record)
{
	struct sample *branch = &record->sample;

	branch->has &= ~(sampler->per_task ? trace->batch_mixed : HAS(PID) | HAS(TID));
	if (trace->no_prediction)
		branch->has &= ~HAS(MISPREDICTED);
	if (!sampler->per_task && is_readers_branch(shared, trace, sampler, branch))
		sampler->callbacks->withhold(sampler->sink);
	else
		sampler->sink->put(sampler->sink, record);
}

void bts_pause(struct bts_trace *trace, unsigned int cpu)
{
	if (!trace->fd || sched_getcpu() != (int)cpu)
		return;
	ioctl(trace->fd, PERF_EVENT_IOC_DISABLE, 0);
	trace->paused_cpu_time = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	trace->paused = now_ns();
}

void bts_resume(struct bts_shared *shared, struct bts_trace *trace, unsigned int cpu)
{
	uint64_t passed, own;

	if (!trace->paused)
		return;
	passed = now_ns() - trace->paused;
	own = clock_ns(CLOCK_THREAD_CPUTIME_ID) - trace->paused_cpu_time;
	if (sched_getcpu() != (int)cpu)
		own = 0;
	if (passed > own + BLIND_LEAST)
		shared->blind_ns += passed - own;
	trace->paused = 0;
	ioctl(trace->fd, PERF_EVENT_IOC_ENABLE, 0);
}
