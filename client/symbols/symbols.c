/* SPDX-License-Identifier: MIT */
/* Follows a stream, and knows which file and which history stand behind each mapping. */
#include <sys/utsname.h>

#include "base/json.h"
#include "symbols/internal.h"
#include "symbols/kallsyms.h"
#include "symbols/remap.h"
#include "symbols/thread_stacks.h"

#define SPARE_SPACES 64
#define COPIES_MAX 8 /* the mappings that one copy of code may be split into */

static int store_configure(struct store *store, const struct symbols_options *options,
			   struct error *err)
{
	struct stat status;

	if (options->symfs) {
		int r = stat(options->symfs, &status) < 0 ? -errno : 0;

		if (r == 0 && !S_ISDIR(status.st_mode))
			r = -ENOTDIR;
		if (r < 0)
			return error_set(err, r, REASON_INVALID,
					 "cannot use --symfs %s: %s; name a folder that holds the "
					 "programs or their debug files",
					 options->symfs, strerror(-r));
	}
	if (options->recording && stat(options->recording, &status) == 0 && S_ISREG(status.st_mode))
		store->recorded_at = timespec_ns(status.st_mtim);

	store->live = options->live;
	store->symfs = strdup(options->symfs ?: "");
	store->held = options->live ? held_files_new() : NULL;
	return 0;
}

int symbols_new(struct symbols **ret, const struct symbols_options *options, struct error *err)
{
	CLEANUP(symbols_freep) struct symbols *symbols = calloc(1, sizeof(*symbols));
	const struct text *unknown;
	int r;

	r = store_configure(&symbols->store, options ?: &(struct symbols_options){ 0 }, err);
	if (r < 0)
		return r;

	unknown = store_text(&symbols->store, "[unknown]");
	symbols->kernel_dso = store_text(&symbols->store, "[kernel]");
	symbols->store.thread_stacks =
		(struct object){ OBJECT_STACK, store_text(&symbols->store, "[thread stacks]") };
	symbols->types.catalog.store = &symbols->store;
	symbols->unknown_function.label = unknown;
	symbols->unknown_code.function = &symbols->unknown_function;
	symbols->unknown_object.name = unknown;
	symbols->unknown_extent.object = &symbols->unknown_object;
	symbols->remapped_object = (struct object){
		.name = unknown,
		.why = "in memory that mremap() moved or grew, of which the input has no record",
	};
	symbols->kernel_object = (struct object){ OBJECT_SPECIAL, symbols->kernel_dso };

	*ret = STEAL(symbols);
	return 0;
}

struct symbols *symbols_free(struct symbols *symbols)
{
	if (!symbols)
		return NULL;

	table_for_each(slot, &symbols->binaries)
		binary_free(slot->value);
	table_for_each(slot, &symbols->spaces)
		space_free(slot->value);
	sample_types_done(&symbols->types);
	kallsyms_free(symbols->kallsyms);
	table_done(&symbols->accesses);
	table_done(&symbols->code_blocks);
	table_done(&symbols->images);
	table_done(&symbols->binaries);
	table_done(&symbols->spaces);
	table_done(&symbols->placeholders);
	table_done(&symbols->files);
	table_done(&symbols->given);
	table_done(&symbols->frames_read);
	table_done(&symbols->frames_written);
	table_done(&symbols->frame_functions);
	table_done(&symbols->allocations);
	table_done(&symbols->site_choices);
	table_done(&symbols->outside_headers);
	buf_done(&symbols->stack);
	buf_done(&symbols->inlined);
	buf_done(&symbols->object_text);
	store_done(&symbols->store);
	free(symbols);
	return NULL;
}

void symbols_want_types(struct symbols *symbols)
{
	symbols->store.wants_types = true;
}

struct held_files *symbols_held_files(const struct symbols *symbols)
{
	return symbols->store.held;
}

const struct symbols_problem *symbols_problems(struct symbols *symbols, size_t *ret_n)
{
	*ret_n = symbols->store.n_problems;
	return symbols->store.problems;
}

/* The build id if there is one, else the inode. */
static uint64_t file_key(const struct text *path, const struct file_id *id)
{
	uint64_t words[5] = { (uintptr_t)path, id->build_id_len };

	if (id->build_id_len) {
		memcpy(words + 2, id->build_id, id->build_id_len);
	} else {
		words[2] = id->inode;
		words[3] = (uint64_t)id->major << 32 | id->minor;
		words[4] = id->mtime;
	}
	return hash_bytes(words, sizeof(words));
}

static struct image *image_get(struct symbols *symbols, const char *name, const struct file_id *id)
{
	const struct text *path = store_text(&symbols->store, name);
	struct image *image = table_get(&symbols->images, file_key(path, id));

	if (image)
		return image;
	image = store_put(&symbols->store, &symbols->images, file_key(path, id), sizeof(*image));
	image->path = path;
	image->id = *id;
	return image;
}

struct image *symbols_image(struct symbols *symbols, const struct process *process,
			    const struct mapping *mapping)
{
	const struct mapped *what = mapping->what;
	__auto_type cached = &symbols->image_cache[cache_slot(process->version, (uintptr_t)what,
							      IMAGE_CACHE_BITS)];

	if (cached->version != process->version || cached->what != what) {
		cached->version = process->version;
		cached->what = what;
		cached->image = image_get(symbols, what->path->str, &what->id);
	}
	return cached->image;
}

/* Takes @file. */
static struct binary *binary_get(struct symbols *symbols, const struct image *image,
				 const struct wanted *wanted, struct elf_file *file)
{
	uint64_t key = file_key(image->path, &file->id) ^
		       (file->id.build_id_len ? 0 : timespec_ns(file->stat.st_mtim));
	struct binary *binary = table_get(&symbols->binaries, key);

	if (binary) {
		elf_file_close(file);
		return binary;
	}
	binary = binary_new(&symbols->store, wanted, file);
	table_put(&symbols->binaries, key, binary);
	return binary;
}

static struct wanted image_wanted(const struct image *image, const struct process *process,
				  const struct mapping *mapping)
{
	return (struct wanted){ image->path->str,
				image->id,
				process->pid,
				{ mapping->start, mapping->end },
				image->mapped_at };
}

bool symbols_open(struct symbols *symbols, const struct process *process,
		  const struct mapping *mapping, struct elf_file *ret)
{
	const struct wanted wanted =
		image_wanted(symbols_image(symbols, process, mapping), process, mapping);

	return locate_binary(&symbols->store, &wanted, true, ret);
}

struct binary *symbols_binary(struct symbols *symbols, const struct process *process,
			      const struct mapping *mapping)
{
	struct image *image = symbols_image(symbols, process, mapping);
	struct wanted wanted;
	struct elf_file file;

	if (image->binary)
		return image->binary;
	/* A file that /proc did not have for one process may be there for a later one. */
	if (image->tried >= process->serial || (image->tried && !symbols->store.live))
		return NULL;

	image->tried = process->serial;
	wanted = image_wanted(image, process, mapping);
	if (locate_binary(&symbols->store, &wanted, true, &file))
		image->binary = binary_get(symbols, image, &wanted, &file);
	return image->binary;
}

/*
 * A program that moves its code to huge pages maps anonymous memory over it. The rest of the file
 * still follows without a gap, from somewhere in the code or in the next segment.
 */
static struct binary *copied_in_place(struct symbols *symbols, const struct process *process,
				      const struct mapping *mapping, uint64_t *ret_bias)
{
	const struct mapping *rest = mapping;
	struct binary *binary;
	int n = 0;

	do {
		if (!mapping_is_code(rest) || ++n > COPIES_MAX ||
		    !(rest = process_find(process, rest->end)))
			return NULL;
	} while (!mapping_is_file(rest) || rest->path == mapping->path);

	binary = rest->offset ? symbols_binary(symbols, process, rest) : NULL;
	if (!binary ||
	    !(mapping_is_code(rest) ? binary_bias : binary_bias_after_code)(binary, rest, ret_bias))
		return NULL;
	return binary;
}

/*
 * Whole segments on huge pages have gaps between them, and the program's data follows the last. In
 * a gap, the record of the loader's first mapping of the file may still stand.
 */
static struct binary *copied_segment(struct symbols *symbols, const struct process *process,
				     const struct mapping *mapping, uint64_t *ret_bias)
{
	const struct mapping *data = mapping;

	for (int n = 0; n < COPIES_MAX && (data = process_next(process, data->end)); n++) {
		struct binary *binary = NULL;

		if (mapping_is_from_libhugetlbfs(data))
			continue;
		if (mapping_is_file(data) && data->offset)
			binary = symbols_binary(symbols, process, data);
		if (!binary || binary_bias_of_copy(binary, mapping, data, ret_bias))
			return binary;
	}
	return NULL;
}

struct binary *symbols_copied_code(struct symbols *symbols, const struct process *process,
				   const struct mapping *mapping, uint64_t *ret_bias)
{
	if (!(mapping->what->prot & MAP_EXEC))
		return NULL;
	/* Its copy has the build id too, if the file's header is part of the code segment. */
	if (mapping_is_from_libhugetlbfs(mapping))
		return copied_segment(symbols, process, mapping, ret_bias)
			       ?: copied_in_place(symbols, process, mapping, ret_bias);
	return mapping->what->id.build_id_len
		       ? NULL
		       : copied_in_place(symbols, process, mapping, ret_bias);
}

/* When a live stream's mapping was made. One that was there before the stream has no time. */
static uint64_t wall_time(const struct map_record *map)
{
	return map->time ? clock_ns(CLOCK_REALTIME) - (now_ns() - map->time) : 0;
}

static bool may_be_program(const struct map_record *map)
{
	return map->pid != KERNEL_PID && !path_is_anonymous(map->path) &&
	       (map->path[0] == '/' || streq(map->path, "[vdso]"));
}

bool symbols_identify(struct symbols *symbols, struct map_record *map)
{
	struct wanted wanted = {
		map->path, map->id, map->pid, { map->start, map->end }, wall_time(map)
	};
	struct elf_file file;

	if (!symbols->store.live || map->id.build_id_len || !may_be_program(map) ||
	    ((map->prot & MAP_PROT_KNOWN) && !(map->prot & MAP_EXEC)) ||
	    !locate_binary(&symbols->store, &wanted, false, &file))
		return false;

	map->id.build_id_len = file.id.build_id_len;
	memcpy(map->id.build_id, file.id.build_id, BUILD_ID_MAX);
	if (!map->id.build_id_len && map->id.inode)
		map->id.mtime = timespec_ns(file.stat.st_mtim);
	elf_file_close(&file);
	return map->id.build_id_len;
}

/* Without a build id, an inode that is mapped anew may hold another program than last time. */
static void renew_image(struct symbols *symbols, const struct map_record *map)
{
	struct image *image;

	if (!symbols->store.live || map->id.build_id_len || !(map->prot & MAP_EXEC) ||
	    !map->id.inode || !may_be_program(map))
		return;
	image = image_get(symbols, map->path, &map->id);
	image->binary = NULL;
	image->tried = 0;
	image->mapped_at = wall_time(map);
}

static struct space *space_renew(struct symbols *symbols, const struct process *process,
				 const struct space *parent)
{
	struct space *space = space_new(&symbols->store, process, parent);

	space_free(table_remove(&symbols->spaces, process->pid));
	table_put(&symbols->spaces, process->pid, space);
	return space;
}

struct space *symbols_space(struct symbols *symbols, const struct process *process)
{
	struct space *space = table_get(&symbols->spaces, process->pid);

	return space && space->serial == process->serial ? space
							 : space_renew(symbols, process, NULL);
}

static bool drop_if_forgotten(uint64_t pid, void *value, void *tasks)
{
	if (tasks_process(tasks, (uint32_t)pid))
		return false;
	space_free(value);
	return true;
}

static void observe_fork(struct symbols *symbols, const struct process *process,
			 struct space *parent)
{
	struct space *space = space_renew(symbols, process, parent);

	if (!parent)
		return;
	if (!parent->jit)
		parent->jit = jit_new(&symbols->store, parent->pid, NULL);
	space->jit = jit_new(&symbols->store, space->pid, parent->jit);
}

static void observe_task(struct symbols *symbols, const struct tasks *tasks,
			 const struct task_record *task)
{
	const struct process *process = tasks_process(tasks, task->pid), *parent;
	struct space *space;

	if (task->change == TASK_EXEC)
		memset(symbols->settled_threads, 0, sizeof(symbols->settled_threads));
	symbols->settled_threads[task->tid % SETTLED_CACHE_SIZE] = 0;
	if (symbols->spaces.count > 2 * tasks->processes.count + SPARE_SPACES)
		table_prune(&symbols->spaces, drop_if_forgotten, (void *)tasks);
	if (!process)
		return;

	if (task->change == TASK_FORK && task->pid == task->tid && task->pid != task->ppid) {
		parent = tasks_process(tasks, task->ppid);
		observe_fork(symbols, process, parent ? symbols_space(symbols, parent) : NULL);
		return;
	}

	space = task->change == TASK_EXEC ? space_renew(symbols, process, NULL)
					  : symbols_space(symbols, process);
	if (task->change == TASK_EXEC)
		space->known.load.stage = LOAD_PROGRAM;
	thread_stacks_observe_task(space, task);
	symbols_forget_extents(symbols);
	if (!process->alive) {
		space->jit = jit_unref(space->jit);
		if (symbols->store.held)
			held_files_release(symbols->store.held, process->pid);
	}
}

static void observe_map(struct symbols *symbols, const struct tasks *tasks,
			const struct map_record *map)
{
	const struct process *process = tasks_process(tasks, map->pid);
	struct space *space;

	if (map->pid == KERNEL_PID) {
		if (!symbols->kallsyms && (symbols->kallsyms = kallsyms_new(&symbols->store, map)))
			memset(symbols->code_cache, 0, sizeof(symbols->code_cache));
		return;
	}
	renew_image(symbols, map);
	if (!process)
		return;
	space = symbols_space(symbols, process);
	space_observe_map(space, map);
	thread_stacks_observe_map(space, map);
	remap_observe_map(space, map);
}

static void observe_sample(struct symbols *symbols, const struct sample *sample)
{
	symbols->time = sample->has & HAS(TIME) ? sample->time : 0;
	symbols->seeks_stack = false;
	if (!(sample->has & (HAS(ADDR) | HAS(REGS))) || (~sample->has & (HAS(PID) | HAS(TID))))
		return;
	if ((symbols->settled_threads[sample->tid % SETTLED_CACHE_SIZE] != settled_thread(sample) &&
	     sample->pid != sample->tid) ||
	    (sample->has & HAS(REGS)))
		thread_stacks_observe_sample(symbols, sample);
}

/* A daemon may replay a file, but the pids in it are not this machine's. */
static void observe_header(struct symbols *symbols, struct json_object *header)
{
	const bool replayed = streq(json_get_string(header, "source") ?: "", "replay");
	struct utsname own;

	symbols->store.same_release =
		!uname(&own) && streq(json_get_string(header, "kernel") ?: "", own.release);
	origins_from_header(&symbols->store.origins, header);
	symbols->store.live &= !replayed;
	symbols->has_every_mmap = !replayed;
}

void symbols_observe_files(struct symbols *symbols, const struct record *record)
{
	if (record->type == RECORD_MAP)
		renew_image(symbols, &record->map);
	else if (record->type == RECORD_HEADER)
		observe_header(symbols, record->json);
}

static NOINLINE void observe_control(struct symbols *symbols, const struct tasks *tasks,
				     const struct record *record)
{
	if (record->type == RECORD_MAP)
		observe_map(symbols, tasks, &record->map);
	else if (record->type == RECORD_TASK)
		observe_task(symbols, tasks, &record->task);
	else if (record->type == RECORD_FRAME)
		frames_observe(symbols, tasks, record->json);
	else if (record->type == RECORD_CONFIG)
		sample_types_configure(&symbols->types, record->json);
	else if (record->type == RECORD_HEADER)
		observe_header(symbols, record->json);
	else if (record->type == RECORD_STATE &&
		 startswith(json_get_string(record->json, "reason") ?: "", REASON_MAPS_LOST))
		symbols->has_every_mmap = false;
}

void symbols_observe(struct symbols *symbols, const struct tasks *tasks,
		     const struct record *record)
{
	if (likely(record_is_sample(record)))
		observe_sample(symbols, &record->sample);
	else
		observe_control(symbols, tasks, record);
}
