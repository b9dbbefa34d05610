/* SPDX-License-Identifier: MIT */
#include "target/pid_namespace.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "access/namespace.h"
#include "core/loop.h"
#include "stream/snapshot.h"

#define IDS_PART 32 /* slots; each thread takes a read of /proc */

struct pid_namespace *pid_namespace_free(struct pid_namespace *ns)
{
	if (!ns)
		return NULL;
	closep(&ns->fd);
	closep(&ns->proc);
	free(ns->root);
	free(ns->pids);
	id_list_done(&ns->unseen);
	table_done(&ns->wanted);
	tasks_free(ns->tasks);
	table_done(&ns->ids);
	free(ns);
	return NULL;
}

DEFINE_CLEANUP(struct pid_namespace, pid_namespace_free)

/* The inner id of thread @tid of @pid; or 0 if it is gone, or not in the namespace. */
static uint32_t read_inner_id(const struct pid_namespace *ns, uint32_t pid, uint32_t tid)
{
	CLEANUP(buf_done) struct buf status = { 0 };
	CLEANUP(closep) int task = task_open(pid, tid, &status, NULL);
	const uint32_t id = task < 0 ? 0 : status_id(buf_string(&status), "\nNSpid:", ns->depth);

	return id && namespace_is_within(task, "ns/pid", ns->inode) > 0 ? id : 0;
}

static void pid_namespace_learn(struct sink *sink, struct record *record)
{
	struct record copy = *record;

	pid_namespace_control(container_of(sink, struct pid_namespace, learn), &copy);
}

int pid_namespace_new(struct pid_namespace **ret, const struct peer *peer, const pid_t *pids,
		      size_t n_pids, pid_t command, struct error *err)
{
	CLEANUP(pid_namespace_freep) struct pid_namespace *ns = malloc(sizeof(*ns));
	char path[48], root[PATH_MAX] = "";
	struct stat st;
	int r;

	snprintf(path, sizeof(path), "/proc/%d/ns/pid", peer->pid);
	*ns = (struct pid_namespace){
		.fd = open(path, O_RDONLY | O_CLOEXEC),
		.proc = -1,
		.inode = peer->pid_ns,
		.depth = peer->pid_depth,
		.pids = calloc(n_pids + 1, sizeof(*pids)),
		.n_pids = n_pids,
		.tasks = tasks_new(),
		.learn.put = pid_namespace_learn,
	};
	if (ns->fd < 0 || fstat(ns->fd, &st) < 0 || st.st_ino != ns->inode)
		return error_set(err, -ESRCH, REASON_FAILED,
				 "cannot open the pid namespace of the process that connected; if "
				 "that has exited, connect again");
	snprintf(path, sizeof(path), "/proc/%d/root", peer->pid);
	if (readlink(path, root, sizeof(root) - 1) > 1)
		ns->root = strdup(root);

	r = ns->pids ? 0 : -ENOMEM;
	for (size_t i = 0; r >= 0 && i < n_pids; i++)
		r = table_put(&ns->wanted, (uint64_t)pids[i], &ns->pids[i]);
	if (r >= 0 && command && !table_get(&ns->wanted, (uint64_t)command))
		r = table_put(&ns->wanted, (uint64_t)command, &ns->pids[n_pids]);
	if (r < 0)
		return error_oom(err);
	ns->command = -command;
	*ret = STEAL(ns);
	return 0;
}

/* Before Linux 6.11 there is no call for this. It begins with the youngest process. */
int pid_namespace_find_step(struct pid_namespace *ns, struct error *err)
{
	const int r = ns->listed ? 0 : procfs_processes(&ns->proc, &ns->unseen);

	if (r < 0)
		return error_set(err, r, REASON_FAILED, "cannot list the processes: %s",
				 strerror(-r));
	if (r)
		return STEP_MORE;
	ns->listed = true;
	while (ns->wanted.count && ns->unseen.n) {
		const uint32_t pid = ns->unseen.ids[--ns->unseen.n];
		const uint32_t inner = read_inner_id(ns, pid, pid);
		pid_t *place = table_remove(&ns->wanted, inner);

		if (place) {
			*place = (pid_t)pid;
			table_put(&ns->ids, pid, (void *)(uintptr_t)inner);
		}
		if (inner && ns->command == -(pid_t)inner)
			ns->command = (pid_t)pid;
		if (!job_has_time())
			return STEP_MORE;
	}
	table_for_each(slot, &ns->wanted)
		return error_set(err, -ESRCH, REASON_NOT_FOUND,
				 "there is no process %u in your pid namespace, or it has exited; "
				 "check the pid",
				 (uint32_t)slot->key);
	id_list_done(&ns->unseen);
	ns->n_pids = ns->n_pids ?: 1;
	return 0;
}

uint32_t pid_namespace_known_id(const struct pid_namespace *ns, uint32_t tid)
{
	return (uint32_t)(uintptr_t)table_get(&ns->ids, tid);
}

static bool is_forgotten(uint64_t id, void *inner, void *outer)
{
	return !tasks_thread(outer, (uint32_t)id) && !tasks_process(outer, (uint32_t)id);
}

static uint32_t inner_id(struct pid_namespace *ns, uint32_t pid, uint32_t tid)
{
	uint32_t id = pid_namespace_known_id(ns, tid);

	if (likely(id) || !tid)
		return id;
	if (ns->ids.count > 2 * (ns->outer->threads.count + ns->outer->processes.count) + 64)
		table_prune(&ns->ids, is_forgotten, (void *)ns->outer);
	id = read_inner_id(ns, pid, tid) ?: STAND_IN_IDS + ns->stand_ins++ % (1U << 30);
	table_put(&ns->ids, tid, (void *)(uintptr_t)id);
	return id;
}

const struct process *pid_namespace_sample(struct pid_namespace *ns, struct sample *sample)
{
	const uint32_t pid = (uint32_t)(sample->has & HAS(PID) ? sample->pid : sample->tid);

	if (sample->has & HAS(TID))
		sample->tid = inner_id(ns, pid, (uint32_t)sample->tid);
	if (sample->has & HAS(PID))
		sample->pid = inner_id(ns, pid, pid);
	sample->has &= ~fields_with(BY_TASKS);
	return tasks_name(ns->tasks, sample);
}

static void translate_task(struct pid_namespace *ns, struct task_record *task)
{
	const bool forks = task->change == TASK_FORK;

	if (forks)
		table_remove(&ns->ids, task->tid);
	task->tid = inner_id(ns, task->pid, task->tid);
	task->pid = inner_id(ns, task->pid, task->pid);
	task->ptid = forks ? inner_id(ns, task->ppid, task->ptid) : 0;
	task->ppid = forks ? inner_id(ns, task->ppid, task->ppid) : 0;
}

/* The kernel's records, which have a time, give a path from the process's root; /proc does not. */
static void translate_map(struct pid_namespace *ns, struct map_record *map)
{
	const char *inside = ns->root && !map->time ? startswith(map->path, ns->root) : NULL;

	if (inside && *inside == '/')
		map->path = inside;
	if (map->pid != KERNEL_PID)
		map->pid = inner_id(ns, map->pid, map->pid);
}

void pid_namespace_control(struct pid_namespace *ns, struct record *record)
{
	struct state_record *state = &record->state;

	if (record->type == RECORD_TASK) {
		translate_task(ns, &record->task);
	} else if (record->type == RECORD_MAP) {
		translate_map(ns, &record->map);
	} else if (record->type == RECORD_STATE) {
		state->tid = inner_id(ns, state->pid ?: state->tid, state->tid);
		state->pid = inner_id(ns, state->pid, state->pid);
		if (state->condition == CONDITION_DETACHED)
			tasks_forget(ns->tasks, state->pid);
	}
	tasks_apply(ns->tasks, record);
}

/* The two tables share the mappings, unless their paths differ. */
static void pid_namespace_copy(struct pid_namespace *ns, const struct process *outer)
{
	CLEANUP(snapshot_unrefp) struct snapshot *snapshot = snapshot_new(outer, NULL, 0);
	struct process *inner;

	if (!snapshot)
		return;
	if (!ns->root)
		span_tree_clear(&snapshot->mappings);
	snapshot_describe(snapshot, &(struct snapshot_cursor){ 0 }, SIZE_MAX, &ns->learn);
	inner = tasks_process(ns->tasks, pid_namespace_known_id(ns, outer->pid));
	if (inner && !ns->root)
		process_share(inner, &outer->mappings, inner_id(ns, outer->ppid, outer->ppid),
			      inner_id(ns, outer->ppid, outer->ptid));
}

int pid_namespace_read_ids_step(struct pid_namespace *ns, const struct tasks *outer)
{
	struct table part;

	ns->outer = outer;
	if (!table_next_part(&outer->threads, &ns->cursor, IDS_PART, &part))
		return 0;
	table_for_each(slot, &part)
		inner_id(ns, ((struct thread *)slot->value)->process->pid, (uint32_t)slot->key);
	return STEP_MORE;
}

void pid_namespace_begin(struct pid_namespace *ns)
{
	table_for_each(slot, &ns->outer->processes)
		pid_namespace_copy(ns, slot->value);
}
