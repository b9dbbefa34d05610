/* SPDX-License-Identifier: MIT */
/*
 * Records go on arriving during a read, and may be newer than its text. So the text counts only
 * for the addresses that no record has told of since the read began.
 *
 * Before anybody listens, a process that was forked earlier starts with its parent's table, and
 * the text changes only what differs. The two then share the rest, as after a fork that was seen.
 */
#include "target/maps_reader.h"

#include "core/blocking.h"
#include "decode/proc_text.h"
#include "target/procfs.h"

#define LINE_BYTES_MIN 40
#define LINES_PER_STEP 64
#define LATE (2 * NS_PER_S) /* a notice is sent that often, so that new watchers get it too */

struct maps_read {
	struct blocking call;
	uint32_t pid, tid;

	/* Set off the loop. */
	int result;
	uint32_t ppid; /* only if there are many mappings */
	struct buf text;

	struct maps_reader *reader;
	uint64_t serial; /* of its process */
	struct span_tree newer; /* the ranges that records have told of */
	bool again; /* records have been lost since it began */
	bool compares; /* see maps_reader_compare() */
	bool awaited, too_slow; /* see maps_reader_awaits() */
	bool waited; /* for its parent */
	bool begun;
	size_t parsed; /* bytes of the text */
	uint64_t address; /* where the last line ended */
	struct list in_reader;
};

static const struct span_type range_type = { 2 * sizeof(uint64_t) };

static void maps_read_run(struct blocking *call)
{
	struct maps_read *read = container_of(call, struct maps_read, call);

	read->result = procfs_read_maps(read->pid, read->tid, &read->text);
	call->held = read->text.len;
	if (read->text.len >= MANY_MAPPINGS * LINE_BYTES_MIN)
		read->ppid = procfs_parent(read->pid);
}

static void maps_read_returned(struct blocking *call)
{
	struct maps_read *read = container_of(call, struct maps_read, call);

	list_append(&read->reader->returned, &read->in_reader);
	job_start(&read->reader->job);
}

static void maps_read_free(struct blocking *call)
{
	struct maps_read *read = container_of(call, struct maps_read, call);

	span_tree_clear(&read->newer);
	buf_done(&read->text);
	free(read);
}

static void maps_reader_drop(struct maps_reader *reader, struct maps_read *read)
{
	table_remove(&reader->reads, read->pid);
	list_remove(&read->in_reader);
	blocking_free(&read->call);
	reader->progress = now_ns();
}

void maps_reader_start(struct maps_reader *reader, uint32_t pid, uint32_t tid)
{
	const struct process *process = tasks_process(reader->tasks, pid);
	struct maps_read *read = table_get(&reader->reads, pid);
	uid_t owner;

	if (read && process && read->serial == process->serial) {
		read->again |= read->call.running || read->call.finished;
		return;
	}
	if (read)
		maps_reader_drop(reader, read);
	if (!process || procfs_owner(pid, &owner) < 0)
		return;

	read = malloc(sizeof(*read));
	*read = (struct maps_read){
		.call = { maps_read_run, maps_read_returned, maps_read_free, owner },
		.pid = pid,
		.tid = tid,
		.reader = reader,
		.serial = process->serial,
		.newer.type = &range_type,
	};
	if (table_put(&reader->reads, pid, read) < 0) {
		free(read);
		return;
	}
	reader->progress = now_ns();
	blocking_start(&read->call);
}

static void maps_reader_remove(struct maps_reader *reader, uint32_t pid, uint64_t start,
			       uint64_t end)
{
	struct process *process = tasks_process(reader->tasks, pid);

	if (!process_next(process, start))
		return;
	process->has_holes = true;
	reader->sink.put(
		&reader->sink,
		&(struct record){
			RECORD_MAP,
			.map = { .pid = pid, .start = start, .end = end, .path = PATH_UNMAPPED } });
}

void maps_reader_compare(struct maps_reader *reader, uint32_t pid, uint32_t tid)
{
	struct maps_read *read;

	if (tid)
		maps_reader_start(reader, pid, tid);
	read = table_get(&reader->reads, pid);
	if (read)
		read->compares = read->awaited = true;
	else
		maps_reader_remove(reader, pid, 0, KERNEL_START);
}

bool maps_reader_awaits(struct maps_reader *reader, uint32_t pid)
{
	struct maps_read *read = table_get(&reader->reads, pid);
	const uint64_t asked = reader->asked;
	uint64_t waited;

	reader->asked = 0;
	if (!read || !read->awaited)
		return false;
	reader->asked = now_ns();
	waited = (uintptr_t)table_get(&reader->waited, read->call.key) + reader->asked -
		 (asked ?: reader->asked - 1);
	if (table_put(&reader->waited, read->call.key, (void *)(uintptr_t)waited) == 0 &&
	    waited < reader->patience && !read->too_slow)
		return true;

	reader->asked = 0;
	read->awaited = false;
	read->too_slow = true;
	read->again |= read->begun;
	maps_reader_remove(reader, pid, 0, KERNEL_START);
	return false;
}

void maps_reader_renew_patience(struct maps_reader *reader)
{
	table_done(&reader->waited);
}

void maps_reader_observe(struct maps_reader *reader, const struct record *record)
{
	const struct task_record *task = &record->task;
	const struct map_record *map = &record->map;
	const struct process *process;
	struct maps_read *read;

	if (likely(!reader->reads.count))
		return;
	read = table_get(&reader->reads, record->type == RECORD_MAP ? map->pid : task->pid);
	if (record->type == RECORD_MAP) {
		if (read && map->start < map->end)
			span_tree_put(&read->newer, (uint64_t[]){ map->start, map->end });
		return;
	}

	/* The child of a process that is known only in part is so too. */
	process = tasks_process(reader->tasks, task->pid);
	if (task->change == TASK_FORK && task->pid != task->ppid &&
	    table_get(&reader->reads, task->ppid))
		maps_reader_start(reader, task->pid, task->tid);
	else if (read &&
		 (task->change == TASK_EXEC ||
		  (!read->call.running && !read->call.finished && !(process && process->alive))))
		maps_reader_drop(reader, read);
}

static void maps_reader_notice(struct maps_reader *reader, uint32_t pid, const char *why)
{
	struct error words;

	error_format(&words, REASON_FAILED,
		     "cannot read the mappings of a process, so its samples may lack names: %s",
		     why);
	reader->sink.put(&reader->sink,
			 &(struct record){ RECORD_STATE, .state = { CONDITION_NOTICE, true,
								    .pid = pid, .time = now_ns(),
								    .reason = words.message } });
}

/* What is known from a record may have a build id in place of an inode. /proc has none. */
static bool is_known(const struct process *process, const struct map_record *map)
{
	const struct mapping *known = process_next(process, map->start);

	if (map_is_unmapping(map))
		return !known || known->start >= map->end;
	return known && known->start == map->start && known->end == map->end &&
	       known->offset == map->offset && known->what->prot == map->prot &&
	       (known->what->id.build_id_len || known->what->id.inode == map->id.inode) &&
	       streq(known->path->str, map->path);
}

/* Anonymous memory grows and merges all the time, which changes no name. */
static bool contradicts(const struct process *process, const struct map_record *map)
{
	for (const struct mapping *known = process_next(process, map->start);
	     known && known->start < map->end; known = process_next(process, known->end))
		if ((known->path->str[0] == '/' || map->path[0] == '/') &&
		    (!streq(known->path->str, map->path) ||
		     known->start - known->offset != map->start - map->offset))
			return true;
	return false;
}

/* Sends the parts of @whole that no newer record has told of, and that the table lacks. */
static void maps_read_put(const struct maps_read *read, const struct map_record *whole)
{
	struct maps_reader *reader = read->reader;

	for (uint64_t at = whole->start; at < whole->end;) {
		const uint64_t *newer = span_tree_next(&read->newer, range_type.size, at);
		struct record record = { RECORD_MAP, .map = *whole };
		const struct process *process = tasks_process(reader->tasks, read->pid);
		struct map_record *map = &record.map;

		map->pid = read->pid;
		map->start = at;
		map->end = newer ? MIN(newer[0], whole->end) : whole->end;
		map->offset += whole->id.inode ? at - whole->start : 0;
		at = newer ? newer[1] : whole->end;
		if (map->start >= map->end || is_known(process, map))
			continue;
		if (read->compares && contradicts(process, map))
			maps_reader_remove(reader, read->pid, map->start, map->end);
		else
			reader->sink.put(&reader->sink, &record);
	}
}

/*
 * Removes what the table has between the last line and @end. Not once somebody listens: samples
 * from before the read may still need those names.
 */
static void maps_read_put_gap(const struct maps_read *read, uint64_t end)
{
	if (!read->reader->has_listeners)
		maps_read_put(read, &(struct map_record){ .start = read->address,
							  .end = end,
							  .path = PATH_UNMAPPED });
}

/* Returns false after the last line. */
static bool maps_read_take_line(struct maps_read *read)
{
	char *line = read->text.data + read->parsed;
	char *end = memchr(line, '\n', read->text.len - read->parsed);
	struct map_record map = { 0 };

	if (!end) {
		maps_read_put_gap(read, KERNEL_START);
		return false;
	}
	*end = '\0';
	read->parsed += (size_t)(end - line) + 1;
	if (maps_parse_line(line, &map)) {
		maps_read_put_gap(read, map.start);
		maps_read_put(read, &map);
		read->address = map.end;
	}
	return true;
}

/* After an exec the first mapping lies elsewhere. Who forked is known only of a lone thread. */
static void maps_read_inherit(const struct maps_read *read, struct process *process)
{
	const struct process *parent = tasks_process(read->reader->tasks, read->ppid);
	const struct mapping *first = process_next(parent, 0);

	if (first && !process->mappings.count && !read->newer.count && parent->alive == 1 &&
	    first->start == strtoull(read->text.data, NULL, 16))
		process_share(process, &parent->mappings, parent->pid, parent->pid);
}

/* Returns as a step does. */
static int maps_read_begin(struct maps_read *read, struct process *process)
{
	struct maps_reader *reader = read->reader;

	if (read->result == -EFBIG || read->result == -ENOMEM || read->result == -EMFILE)
		maps_reader_notice(reader, read->pid, strerror(-read->result));
	if (read->result < 0 || !read->text.len) {
		if (read->compares)
			maps_reader_remove(reader, read->pid, 0, KERNEL_START);
		return 0;
	}
	if (read->ppid && !reader->has_listeners && !read->waited &&
	    (table_get(&reader->reads, read->ppid) ||
	     !process_next(tasks_process(reader->tasks, read->ppid), 0)))
		return STEP_WAIT;
	/* Its owner may have lost access to it during the read. */
	if (!reader->admits(reader, read->pid, read->tid))
		return 0;
	if (read->ppid && !reader->has_listeners)
		maps_read_inherit(read, process);
	read->begun = true;
	return STEP_MORE;
}

static int maps_read_step(struct maps_read *read)
{
	struct process *process = tasks_process(read->reader->tasks, read->pid);

	if (!process || process->serial != read->serial)
		return 0;
	if (!read->begun)
		return maps_read_begin(read, process);
	for (int i = 0; i < LINES_PER_STEP; i++)
		if (!maps_read_take_line(read))
			return 0;
	return STEP_MORE;
}

static void maps_reader_finish(struct maps_reader *reader, struct maps_read *read)
{
	const uint32_t pid = read->pid, tid = read->tid;
	const bool again = read->again, awaited = read->awaited;

	maps_reader_drop(reader, read);
	if (again && awaited)
		maps_reader_compare(reader, pid, tid);
	else if (again)
		maps_reader_start(reader, pid, tid);
}

static void maps_reader_run(struct job *job)
{
	struct maps_reader *reader = container_of(job, struct maps_reader, job);
	struct maps_read *read;

	while ((read = list_first(&reader->returned, struct maps_read, in_reader))) {
		const int step = maps_read_step(read);

		if (step == STEP_WAIT) {
			list_remove(&read->in_reader);
			list_append(&reader->children, &read->in_reader);
		} else if (!step) {
			maps_reader_finish(reader, read);
		}
		if (!job_has_time()) {
			job_continue(job, STEP_MORE);
			break;
		}
	}
}

bool maps_reader_is_busy(struct maps_reader *reader, uint64_t patience, uint64_t deadline)
{
	const bool overdue = now_ns() >= MIN(reader->progress + patience, deadline);

	list_for_each(struct maps_read, read, &reader->children, in_reader) {
		const struct maps_read *parent = table_get(&reader->reads, read->ppid);

		if (overdue || !parent || blocking_is_held_up(&parent->call)) {
			read->waited = true;
			list_remove(&read->in_reader);
			maps_read_returned(&read->call);
		}
	}
	return !list_empty(&reader->returned) || (reader->reads.count && !overdue);
}

void maps_reader_check(struct maps_reader *reader)
{
	if (!reader->reads.count || now_ns() - MAX(reader->progress, reader->told) < LATE)
		return;
	reader->told = now_ns();
	table_for_each(slot, &reader->reads)
		if (((const struct maps_read *)slot->value)->call.running)
			maps_reader_notice(reader, (uint32_t)slot->key,
					   "/proc has not answered yet");
}

void maps_reader_init(struct maps_reader *reader)
{
	job_init(&reader->job, maps_reader_run);
	list_init(&reader->returned);
	list_init(&reader->children);
}

void maps_reader_done(struct maps_reader *reader)
{
	table_for_each(slot, &reader->reads)
		blocking_free(&((struct maps_read *)slot->value)->call);
	table_done(&reader->reads);
	table_done(&reader->waited);
	job_done(&reader->job);
}
