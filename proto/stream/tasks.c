/* SPDX-License-Identifier: MIT */
/*
 * A thread always has its process, and a process lives as long as it has threads, exited ones
 * included. A process that is known only from its mappings gets a nameless leader.
 */
#include "stream/tasks.h"

#define EXPECTED_MAPPINGS 12 /* of a process, that are prefetched */
#define EXITED_MAX 512
#define DEAD_TIME (2 * NS_PER_S) /* for which a process keeps many mappings after its exit */

uint64_t tasks_clock(void)
{
	static uint64_t last;

	return __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED);
}

void process_share(struct process *process, const struct span_tree *mappings, uint32_t ppid,
		   uint32_t ptid)
{
	span_tree_copy(&process->mappings, mappings);
	process->ppid = ppid;
	process->ptid = ptid;
	process->version = tasks_clock();
}

static void process_unmap_all(struct process *process)
{
	process_share(process, &(struct span_tree){ .type = &mapping_type }, 0, 0);
	list_remove(&process->in_dead);
}

static void process_free(struct tasks *tasks, struct process *process)
{
	process_unmap_all(process);
	table_remove(&tasks->processes, process->pid);
	free(process);
}

/* Leaves the process to the caller. */
static void thread_free(struct tasks *tasks, struct thread *thread)
{
	if (thread->exited)
		tasks->n_exited--;
	else
		thread->process->alive--;
	list_remove(&thread->in_exited);
	list_remove(&thread->in_process);
	table_remove(&tasks->threads, thread->tid);
	text_unref(thread->comm);
	cgroup_pool_put(&tasks->cgroups, thread->cgroup);
	free(thread);
	tasks->recent = NULL;
}

static void thread_drop(struct tasks *tasks, struct thread *thread)
{
	struct process *process = thread->process;

	thread_free(tasks, thread);
	if (list_empty(&process->threads))
		process_free(tasks, process);
}

void tasks_forget(struct tasks *tasks, uint32_t pid)
{
	struct process *process = tasks_process(tasks, pid);

	if (!process)
		return;
	list_for_each(struct thread, thread, &process->threads, in_process)
		thread_free(tasks, thread);
	process_free(tasks, process);
}

struct tasks *tasks_new(void)
{
	struct tasks *tasks = calloc(1, sizeof(*tasks));

	list_init(&tasks->exited);
	list_init(&tasks->dead);
	tasks->usage = calloc(1, sizeof(*tasks->usage));
	tasks->cgroup_fields = FIELDS_CGROUP;
	tasks->kernel_dso = text_new("[kernel]", strlen("[kernel]"));
	return tasks;
}

struct tasks *tasks_free(struct tasks *tasks)
{
	if (!tasks)
		return NULL;

	for (size_t i = 0; tasks->processes.count; i = (i + 1) & tasks->processes.mask)
		while (tasks->processes.slots[i].value)
			tasks_forget(tasks, (uint32_t)tasks->processes.slots[i].key);
	table_done(&tasks->processes);
	table_done(&tasks->threads);
	text_pool_done(&tasks->texts);
	text_unref(tasks->kernel_dso);
	span_usage_drop(tasks->usage);
	free(tasks);
	return NULL;
}

static struct process *process_get(struct tasks *tasks, uint32_t pid)
{
	struct process *process = table_ensure(&tasks->processes, pid, sizeof(*process));

	if (!process || process->serial)
		return process;
	process->pid = pid;
	process->serial = process->version = tasks_clock();
	process->mappings = (struct span_tree){ .type = &mapping_type, .usage = tasks->usage };
	list_init(&process->threads);
	return process;
}

/* The thread @tid of @pid. An entry for that tid in another process is stale. */
static struct thread *thread_get(struct tasks *tasks, uint32_t pid, uint32_t tid)
{
	struct thread *thread = tasks_thread(tasks, tid);
	struct process *process;

	if (thread && thread->process->pid == pid)
		return thread;
	if (thread)
		thread_drop(tasks, thread);

	process = process_get(tasks, pid);
	if (!process)
		return NULL;

	thread = table_ensure(&tasks->threads, tid, sizeof(*thread));
	if (!thread) {
		if (list_empty(&process->threads))
			process_free(tasks, process);
		return NULL;
	}
	thread->tid = tid;
	thread->process = process;
	process->alive++;
	list_append(&process->threads, &thread->in_process);
	return thread;
}

static void thread_revive(struct tasks *tasks, struct thread *thread)
{
	if (!thread->exited)
		return;
	thread->exited = false;
	thread->process->alive++;
	tasks->n_exited--;
	list_remove(&thread->in_exited);
}

static void thread_exit(struct tasks *tasks, struct thread *thread)
{
	if (thread->exited)
		return;
	thread->exited = true;
	thread->process->alive--;
	list_append(&tasks->exited, &thread->in_exited);
	if (++tasks->n_exited > EXITED_MAX)
		thread_drop(tasks, container_of(tasks->exited.next, struct thread, in_exited));
}

static void thread_set_comm(struct thread *thread, const struct text *comm)
{
	struct text *held = text_ref(comm);

	text_unref(thread->comm);
	thread->comm = held;
}

static void thread_take_cgroup(struct tasks *tasks, struct thread *thread, struct task_record *task)
{
	struct cgroup_names *old = thread->cgroup;

	/* A new thread need not begin in the cgroup of its creator. */
	if (task->cgroup || task->change == TASK_FORK) {
		thread->cgroup =
			cgroup_pool_get(&tasks->cgroups, &tasks->texts, task->cgroup ?: "");
		cgroup_pool_put(&tasks->cgroups, old);
	}
	task->cgroup = thread->cgroup ? thread->cgroup->path->str : "";
}

static void thread_inherit(struct tasks *tasks, struct thread *thread,
			   const struct task_record *fork)
{
	const struct process *parent = tasks_process(tasks, fork->ppid);
	const struct thread *creator = tasks_thread(tasks, fork->ptid);
	struct process *process = thread->process;

	thread_set_comm(thread, creator ? creator->comm : NULL);
	if (!parent || parent == process || fork->pid != fork->tid)
		return;
	process_share(process, &parent->mappings, fork->ppid, fork->ptid);
	process->mappings.usage = parent->mappings.usage;
	process->load = parent->load;
}

/* A task may be sampled after its exit record, but not for long. */
static void tasks_note_exit(struct tasks *tasks, struct process *process, uint64_t time)
{
	if (process && !process->alive && time && process->mappings.count >= MANY_MAPPINGS) {
		process->died = time;
		list_remove(&process->in_dead);
		list_append(&tasks->dead, &process->in_dead);
	}
}

static void tasks_unmap_dead(struct tasks *tasks, uint64_t time)
{
	struct process *oldest = list_first(&tasks->dead, struct process, in_dead);

	if (oldest && oldest->alive)
		list_remove(&oldest->in_dead);
	else if (oldest && time > oldest->died && time - oldest->died > DEAD_TIME)
		process_unmap_all(oldest);
}

static void thread_exec(struct tasks *tasks, struct thread *leader)
{
	list_for_each(struct thread, thread, &leader->process->threads, in_process)
		if (thread != leader)
			thread_free(tasks, thread);
	process_unmap_all(leader->process);
	leader->process->load = (struct program_load){ .stage = LOAD_PROGRAM };
}

/* Whether @task is of a new process, so that what is known under its pid is of an earlier one. */
static bool starts_process(const struct tasks *tasks, const struct task_record *task)
{
	const struct process *known = tasks_process(tasks, task->pid);

	if (!known || task->pid != task->tid)
		return false;
	if (task->change == TASK_FORK)
		return task->pid != task->ppid;
	return task->change == TASK_PRESENT && !known->alive;
}

static int tasks_apply_task(struct tasks *tasks, struct task_record *task)
{
	struct thread *thread = tasks_thread(tasks, task->tid);

	if (task->change == TASK_EXIT) {
		if (thread && !task->comm && thread->comm)
			task->comm = thread->comm->str;
		if (thread) {
			thread_take_cgroup(tasks, thread, task);
			thread_exit(tasks, thread);
			tasks_note_exit(tasks, tasks_process(tasks, task->pid), task->time);
		}
		return 0;
	}

	if (starts_process(tasks, task))
		tasks_forget(tasks, task->pid);
	thread = thread_get(tasks, task->pid, task->tid);
	if (!thread)
		return -ENOMEM;
	/* The cgroup of a thread can become known after its exit record. */
	if (task->change != TASK_RENAME)
		thread_revive(tasks, thread);
	thread_take_cgroup(tasks, thread, task);

	if (task->change == TASK_FORK)
		thread_inherit(tasks, thread, task);
	else if (task->change == TASK_EXEC)
		thread_exec(tasks, thread);

	if (task->comm && !*task->comm)
		thread_set_comm(thread, NULL);
	else if (task->comm)
		thread_set_comm(thread,
				text_pool_get(&tasks->texts, task->comm, strlen(task->comm)));
	else if (thread->comm)
		task->comm = thread->comm->str;
	return task->comm && *task->comm && !thread->comm ? -ENOMEM : 0;
}

const struct mapping *process_next(const struct process *process, uint64_t address)
{
	return process ? span_tree_next(&process->mappings, sizeof(struct mapping), address) : NULL;
}

const struct mapping *process_find(const struct process *process, uint64_t address)
{
	return process ? span_tree_find(&process->mappings, sizeof(struct mapping), address) : NULL;
}

static int tasks_apply_map(struct tasks *tasks, const struct map_record *map)
{
	struct process *process = tasks_process(tasks, map->pid);

	if (map->start >= map->end || (!process && map_is_unmapping(map)))
		return 0;
	if (!process) {
		struct thread *leader = thread_get(tasks, map->pid, map->pid);

		if (!leader)
			return -ENOMEM;
		process = leader->process;
	}
	process->version = tasks_clock();
	process->n_changes++;
	return mappings_apply(&process->mappings, &tasks->texts, map);
}

int tasks_apply(struct tasks *tasks, struct record *record)
{
	if (record->type != RECORD_TASK && record->type != RECORD_MAP)
		return 0;

	text_pool_sweep(&tasks->texts);
	tasks_unmap_dead(tasks, record->type == RECORD_TASK ? record->task.time : record->map.time);
	if (record->type == RECORD_TASK)
		return tasks_apply_task(tasks, &record->task);
	return tasks_apply_map(tasks, &record->map);
}

static inline bool thread_ran_in(const struct thread *thread, uint64_t address)
{
	return thread->recent_version == thread->process->version &&
	       address - thread->recent.start < thread->recent.end - thread->recent.start;
}

static inline void sample_set_mapping(struct sample *sample, const struct mapping *mapping)
{
	const bool has_offsets = mapping->path->str[0] != '[' || mapping->what->has_offsets;

	sample->dso = mapping->path;
	sample->offset = sample->ip - mapping->start + mapping->offset;
	sample->has |= HAS(DSO) | (has_offsets ? HAS(OFFSET) : 0);
}

/* Returns @process. */
static NOINLINE const struct process *sample_find_mapping(struct sample *sample,
							  const struct tasks *tasks,
							  struct thread *thread,
							  const struct process *process)
{
	const uint64_t mode = sample->has & HAS(MODE) ? sample->mode : MODE_USER;
	/* A guest's addresses mean nothing in the host's tables. */
	const struct mapping *mapping =
		mode == MODE_USER ? process_find(process, sample->ip) : NULL;

	if (mapping && thread) {
		thread->recent = *mapping;
		thread->recent_version = process->version;
	}
	if (!mapping && mode <= MODE_USER)
		mapping = process_find(tasks_process(tasks, KERNEL_PID), sample->ip);
	/* A PEBS sample can have the mode of its interrupt, and the ip of user code. */
	if (!mapping && mode == MODE_KERNEL && sample->ip < KERNEL_START)
		mapping = process_find(process, sample->ip);

	if (mapping) {
		sample_set_mapping(sample, mapping);
	} else if (mode == MODE_KERNEL) {
		sample->dso = tasks->kernel_dso;
		sample->has |= HAS(DSO);
	}
	return process;
}

static inline struct thread *sample_thread(struct tasks *tasks, const struct sample *sample)
{
	struct thread *thread = tasks->recent;

	if (!(sample->has & HAS(TID)))
		return NULL;
	if (!thread || thread->tid != sample->tid)
		thread = tasks->recent = tasks_thread(tasks, (uint32_t)sample->tid);
	if (thread && (sample->has & HAS(PID)) && thread->process->pid != sample->pid)
		return NULL;
	return thread;
}

const struct process *tasks_name(struct tasks *tasks, struct sample *sample)
{
	struct thread *thread = sample_thread(tasks, sample);
	const struct process *process = thread ? thread->process : NULL;

	if (!thread && (sample->has & HAS(PID)))
		process = tasks_process(tasks, (uint32_t)sample->pid);
	if (thread && thread->comm && !(sample->has & HAS(COMM))) {
		sample->comm = thread->comm;
		sample->has |= HAS(COMM);
	}
	if (thread && thread->cgroup) {
		sample->cgroup = thread->cgroup->path;
		sample->unit = thread->cgroup->unit;
		sample->container = thread->cgroup->container;
		sample->has = (sample->has & (thread->cgroup->has | ~FIELDS_CGROUP)) |
			      (thread->cgroup->has & tasks->cgroup_fields);
	}
	if ((sample->has & (HAS(IP) | HAS(DSO))) != HAS(IP))
		return process;
	if (unlikely(!thread || !(sample->has & HAS(MODE)) || sample->mode != MODE_USER ||
		     !thread_ran_in(thread, sample->ip)))
		return sample_find_mapping(sample, tasks, thread, process);
	sample_set_mapping(sample, &thread->recent);
	return process;
}

static inline const struct thread *expected_thread(const struct tasks *tasks, uint32_t ago)
{
	return tasks_thread(
		tasks, tasks->expected[(tasks->n_expected - ago) % ARRAY_SIZE(tasks->expected)]);
}

static ALWAYS_INLINE void prefetch_paths(const struct span_node *node)
{
	const struct mapping *mappings = (const void *)node->elements;

	for (size_t i = 0; !node->height && i < MIN(node->n, EXPECTED_MAPPINGS); i++)
		prefetch(mappings[i].path, 129);
}

/*
 * Naming a thread that has not run lately is a chain of five cache misses. Each call takes five
 * threads one link further. Calls come in bursts, so those lie three apart, and no load here waits.
 */
void tasks_expect(struct tasks *tasks, uint32_t tid)
{
	const struct thread *thread;

	if (!tasks->threads.count)
		return;
	prefetch(&tasks->threads.slots[table_home(&tasks->threads, tid)], 1);
	if ((thread = expected_thread(tasks, 3)))
		prefetch(thread, offsetof(struct thread, in_process));
	if ((thread = expected_thread(tasks, 6))) {
		prefetch(thread->process, offsetof(struct process, threads));
		prefetch(thread->comm, sizeof(struct text) + 2 * TEXT_PADDING);
	}
	if ((thread = expected_thread(tasks, 9)))
		prefetch(thread->process->mappings.root,
			 sizeof(struct span_node) + EXPECTED_MAPPINGS * sizeof(struct mapping));
	if ((thread = expected_thread(tasks, 12)) && thread->process->mappings.root)
		prefetch_paths(thread->process->mappings.root);
	tasks->expected[tasks->n_expected++ % ARRAY_SIZE(tasks->expected)] = tid;
}
