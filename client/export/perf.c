// SPDX-License-Identifier: MIT
/* Our records as the kernel's, for a perf.data. */
#include <inttypes.h>
#include <linux/hw_breakpoint.h>
#include <sys/mman.h>

#include "base/json.h"
#include "ui/diag.h"
#include "decode/perf.h"
#include "export/perf_file.h"
#include "filter/view.h"

/* With these a sample stays below the 64 KiB of a record. */
#define FRAMES_MAX 2048
#define BRANCHES_MAX 1024

#define PARTS_ALWAYS (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
/* perf has no place for these; it finds names by itself. */
#define FIELDS_LEFT_OUT (HAS(COUNTS) | HAS(KERNEL_STACK))

#define VALUE_OR(sample, id, member, absent) ((sample)->has & HAS(id) ? (sample)->member : (absent))

struct perf {
	struct perfdata_tmp tmp;
	struct export *export;
	size_t recent; /* the event of the last sample */
	uint64_t fields, cut; /* all that samples had; how many were too long */

	/* The sample that is being built. */
	uint64_t parts, *at, words[PERFDATA_TMP_RECORD_WORDS];
};

static int perf_begin(struct export *export, struct error *err)
{
	struct perf *perf = export->state;

	perf->export = export;
	return perfdata_tmp_open(&perf->tmp, err);
}

static void perf_done(void *state)
{
	perfdata_tmp_done(&((struct perf *)state)->tmp);
}

/* perf resolves a fault's address only if the event's type says that it is a fault. */
static void attr_recognise(struct perf_event_attr *attr, const char *name)
{
	static const struct {
		const char *name;
		uint64_t config;
	} known[] = {
		{ "cpu-clock", PERF_COUNT_SW_CPU_CLOCK },
		{ "task-clock", PERF_COUNT_SW_TASK_CLOCK },
		{ "page-faults", PERF_COUNT_SW_PAGE_FAULTS },
		{ "faults", PERF_COUNT_SW_PAGE_FAULTS },
		{ "minor-faults", PERF_COUNT_SW_PAGE_FAULTS_MIN },
		{ "major-faults", PERF_COUNT_SW_PAGE_FAULTS_MAJ },
	};

	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		const char *rest = startswith(name, known[i].name);

		if (rest && (!*rest || *rest == ':' || *rest == '/')) {
			attr->type = PERF_TYPE_SOFTWARE;
			attr->config = known[i].config;
		}
	}
}

static void attr_set_access(struct perf_event_attr *attr, const char *access)
{
	attr->type = PERF_TYPE_BREAKPOINT;
	attr->config = 0;
	attr->bp_type = (strchr(access, 'r') ? HW_BREAKPOINT_R : 0) |
			(strchr(access, 'w') ? HW_BREAKPOINT_W : 0) |
			(strchr(access, 'x') ? HW_BREAKPOINT_X : 0);
}

/* A stream names its events and does not say how they were programmed, so the config stays 0. */
static struct perf_event_attr perf_describe(const struct perf *perf, const char *name,
					    bool branches)
{
	struct perf_event_attr attr = {
		.exclude_callchain_user = 1, /* the user frames are not the kernel's work */
		.type = branches ? PERF_TYPE_HARDWARE : PERF_TYPE_RAW,
		.config = branches ? PERF_COUNT_HW_BRANCH_INSTRUCTIONS : 0,
		.sample_period = 1,
		.sample_type = PARTS_ALWAYS,
		.sample_id_all = true,
	};

	if (branches)
		return attr;

	attr_recognise(&attr, name);
	json_for_each(event, json_get(perf->export->config, "events", json_type_array)) {
		if (!streq(json_get_string(event, "name") ?: "", name))
			continue;
		attr.freq = json_has(event, "frequency");
		attr.sample_period = json_get_uint(event, attr.freq ? "frequency" : "period") ?: 1;
		attr.precise_ip = json_get_uint(event, "precise") & 3;
		if (json_get_string(event, "breakpoint"))
			attr_set_access(&attr, json_get_string(event, "breakpoint"));
	}
	return attr;
}

static int perf_add_event(struct perf *perf, const char *name, bool branches, struct error *err)
{
	struct perfdata_tmp *tmp = &perf->tmp;

	if (tmp->n_events == PERFDATA_TMP_EVENTS_MAX)
		return error_set(err, -E2BIG, REASON_FAILED,
				 "the input has more than %d events; choose some with --where",
				 PERFDATA_TMP_EVENTS_MAX);
	array_grow(&tmp->events, tmp->n_events);
	tmp->events[tmp->n_events] =
		(struct perfdata_tmp_event){ text_new(name, strlen(name)),
					     perf_describe(perf, name, branches) };
	perf->recent = tmp->n_events++;
	return 0;
}

/* Sets perf->recent. An event has one set of registers, so another set makes another event. */
static int perf_find_event(struct perf *perf, const struct record *record, struct error *err)
{
	const struct sample *sample = &record->sample;
	const bool branches = record->type == RECORD_BRANCH;
	const char *name = sample->has & HAS(EVENT) ? sample->event->str
			   : branches		    ? "bts"
						    : "samples";
	const uint64_t regs = sample->has & HAS(REGS) ? sample->regs.mask : 0;

	for (size_t tried = 0; tried < perf->tmp.n_events; tried++) {
		const struct perfdata_tmp_event *event = &perf->tmp.events[perf->recent];

		if (streq(event->name->str, name) &&
		    branches == (event->attr.type == PERF_TYPE_HARDWARE) &&
		    (!regs || !event->attr.sample_regs_intr ||
		     regs == event->attr.sample_regs_intr))
			return 0;
		perf->recent = (perf->recent + 1) % perf->tmp.n_events;
	}
	return perf_add_event(perf, name, branches, err);
}

static void perf_add_part(struct perf *perf, uint64_t part, uint64_t word)
{
	perf->parts |= part;
	*perf->at++ = word;
}

/* Adds perf's context markers. A 32-bit kernel is taken to begin at the gigabyte of its ip. */
static uint64_t frame_context(const struct sample *sample, uint64_t address)
{
	uint64_t mode = VALUE_OR(sample, MODE, mode, MODE_USER), ip = VALUE_OR(sample, IP, ip, 0);
	bool narrow = mode == MODE_KERNEL && ip >= BIT(30) && ip <= UINT32_MAX;
	bool guest = mode >= MODE_GUEST_KERNEL;

	if (address >= (narrow ? ip & -BIT(30) : KERNEL_START))
		return guest ? PERF_CONTEXT_GUEST_KERNEL : PERF_CONTEXT_KERNEL;
	return guest ? PERF_CONTEXT_GUEST_USER : PERF_CONTEXT_USER;
}

static void perf_add_stack(struct perf *perf, const struct sample *sample)
{
	uint64_t *length = perf->at, context = 0;

	perf->cut += sample->stack.n > FRAMES_MAX;
	perf_add_part(perf, PERF_SAMPLE_CALLCHAIN, 0);
	for (size_t i = 0; i < MIN(sample->stack.n, FRAMES_MAX); i++) {
		uint64_t address = sample->stack.at[i], next = frame_context(sample, address);

		if (next != context)
			*perf->at++ = context = next;
		*perf->at++ = address;
	}
	*length = (uint64_t)(perf->at - length - 1);
}

static void perf_add_branches(struct perf *perf, struct sample_lbr lbr)
{
	uint64_t *length = perf->at;

	perf->cut += lbr.n > BRANCHES_MAX;
	perf_add_part(perf, PERF_SAMPLE_BRANCH_STACK, 0);
	for (size_t i = 0; i < MIN(lbr.n, BRANCHES_MAX); i++) {
		if (lbr_is_empty(&lbr.at[i]))
			continue;
		*perf->at++ = lbr.at[i].from;
		*perf->at++ = lbr.at[i].to;
		*perf->at++ = lbr.at[i].flags & ~(LBR_NO_FROM | LBR_NO_TO);
		++*length;
	}
}

static void perf_add_weight(struct perf *perf, const struct sample *sample)
{
	uint64_t cycles =
		VALUE_OR(sample, LATENCY, latency, VALUE_OR(sample, TSX_CYCLES, tsx_cycles, 0));
	uint64_t instruction = VALUE_OR(sample, INSTR_LATENCY, instr_latency, 0);
	uint64_t retire = VALUE_OR(sample, RETIRE_LATENCY, retire_latency, 0);

	/* perf's memory tools expect a weight beside every data source. */
	if (cycles || instruction || retire || (sample->has & HAS(MEM)))
		perf_add_part(perf,
			      instruction || retire ? PERF_SAMPLE_WEIGHT_STRUCT
						    : PERF_SAMPLE_WEIGHT,
			      MIN(cycles, UINT32_MAX) | MIN(instruction, UINT16_MAX) << 32 |
				      MIN(retire, UINT16_MAX) << 48);
}

static void perf_add_regs(struct perf *perf, struct perf_event_attr *attr, struct sample_regs regs)
{
	attr->sample_regs_intr = regs.mask;
	perf_add_part(perf, PERF_SAMPLE_REGS_INTR, PERF_SAMPLE_REGS_ABI_64);
	perf->at = mempcpy(perf->at, regs.at,
			   (size_t)__builtin_popcountll(regs.mask) * sizeof(*regs.at));
}

/* A sample like perf's own from BTS. The branch is its branch stack too, for `perf report -b`. */
static void branch_to_sample(struct sample *sample, struct lbr_entry *entry)
{
	*entry = (struct lbr_entry){ VALUE_OR(sample, FROM, from, 0), VALUE_OR(sample, TO, to, 0) };
	if (sample->has & HAS(MISPREDICTED))
		entry->flags = sample->mispredicted ? LBR_MISPREDICTED : LBR_PREDICTED;
	sample->ip = entry->from;
	sample->addr = entry->to;
	sample->lbr = (struct sample_lbr){ 1, entry };
	sample->has |= HAS(IP) | HAS(ADDR) | HAS(LBR);
}

/* perf would take the event's first period for all, and the period may have changed since. */
static void perf_fill_period(struct perf *perf, struct sample *sample)
{
	struct hit hit = { sample };

	identities_weigh(&perf->export->stacks.identities, &hit);
	sample->period = hit.weight;
	sample->has |= hit.event->period ? HAS(PERIOD) : 0;
}

static int perf_take_sample(struct perf *perf, const struct record *record, struct error *err)
{
	struct sample copy = record->sample, *sample = &copy;
	int r = perf_find_event(perf, record, err);
	struct perfdata_tmp_event *event;
	struct lbr_entry branch;
	uint64_t misc;

	if (r < 0)
		return r;
	event = &perf->tmp.events[perf->recent];
	if (record->type == RECORD_BRANCH)
		branch_to_sample(sample, &branch);
	else if (!(sample->has & HAS(PERIOD)))
		perf_fill_period(perf, sample);
	perf->fields |= sample->has;
	perf->parts = 0;
	perf->at = perf->words;

#define PART(id, member, part)     \
	if (sample->has & HAS(id)) \
	perf_add_part(perf, PERF_SAMPLE_##part, sample->member)
	PART(IP, ip, IP);
	perf_add_part(perf, PERF_SAMPLE_TID,
		      (uint32_t)VALUE_OR(sample, PID, pid, UINT32_MAX) |
			      VALUE_OR(sample, TID, tid, UINT32_MAX) << 32);
	PART(TIME, time, TIME);
	PART(ADDR, addr, ADDR);
	PART(CPU, cpu, CPU);
	PART(PERIOD, period, PERIOD);
	if (sample->has & HAS(STACK))
		perf_add_stack(perf, sample);
	if (sample->has & HAS(LBR))
		perf_add_branches(perf, sample->lbr);
	perf_add_weight(perf, sample);
	PART(MEM, mem, DATA_SRC);
	PART(TSX, tsx, TRANSACTION);
	if ((sample->has & HAS(REGS)) && sample->regs.mask)
		perf_add_regs(perf, &event->attr, sample->regs);
	PART(PHYS, phys, PHYS_ADDR);
	PART(PAGE_SIZE, page_size, DATA_PAGE_SIZE);
#undef PART

	misc = VALUE_OR(sample, MODE, mode,
			VALUE_OR(sample, IP, ip, 0) >= KERNEL_START ? MODE_KERNEL : MODE_USER);
	misc |= VALUE_OR(sample, EXACT, exact, false) ? PERF_RECORD_MISC_EXACT_IP : 0;
	return perfdata_tmp_sample(&perf->tmp, event, (uint16_t)misc, perf->parts, perf->words,
				   (size_t)(perf->at - perf->words), err);
}

static int perf_take_task(struct perf *perf, const struct task_record *task, struct error *err)
{
	const bool forked = task->change == TASK_FORK;
	const struct comm_body ids = { task->pid, task->tid };
	const struct fork_body life = { task->pid, forked ? task->ppid : task->pid, task->tid,
					forked ? task->ptid : task->tid, task->time };
	struct side_record side = { .pid = task->pid,
				    .tid = task->tid,
				    .time = task->time,
				    .body = &life,
				    .size = sizeof(life) };
	int r = 0;

	/* Without a time, perf would end the task ahead of samples that it still has to sort. */
	side.type = forked ? PERF_RECORD_FORK : PERF_RECORD_EXIT;
	if (forked || (task->change == TASK_EXIT && task->time))
		r = perfdata_tmp_side(&perf->tmp, &side, err);
	if (r < 0 || !task->comm || task->change == TASK_EXIT)
		return r;

	side.type = PERF_RECORD_COMM;
	side.misc = task->change == TASK_EXEC ? PERF_RECORD_MISC_COMM_EXEC : 0;
	side.body = &ids;
	side.size = sizeof(ids);
	side.text = task->comm;
	return perfdata_tmp_side(&perf->tmp, &side, err);
}

static void mmap_add_details(struct side_record *side, struct mmap2_body *body,
			     const struct map_record *map)
{
	side->type = PERF_RECORD_MMAP2;
	side->size = sizeof(*body);
	side->misc |= map->prot & MAP_EXEC ? 0 : PERF_RECORD_MISC_MMAP_DATA;
	body->prot = (map->prot & MAP_READ ? PROT_READ : 0) |
		     (map->prot & MAP_WRITE ? PROT_WRITE : 0) |
		     (map->prot & MAP_EXEC ? PROT_EXEC : 0);
	body->flags = map->prot & MAP_IS_SHARED ? MAP_SHARED : MAP_PRIVATE;

	if (map->id.build_id_len) {
		side->misc |= PERF_RECORD_MISC_MMAP_BUILD_ID;
		body->build_id_len = map->id.build_id_len;
		memcpy(body->build_id, map->id.build_id, map->id.build_id_len);
	} else {
		body->major = map->id.major;
		body->minor = map->id.minor;
		body->inode = map->id.inode;
	}
}

static int perf_take_map(struct perf *perf, const struct map_record *map, struct error *err)
{
	const bool kernel = map->pid == KERNEL_PID;
	struct mmap2_body body = { { map->pid, kernel ? 0 : map->pid, map->start,
				     map->end - map->start, map->offset } };
	struct side_record side = {
		.type = PERF_RECORD_MMAP,
		.misc = kernel ? MODE_KERNEL : MODE_USER,
		.pid = body.map.pid,
		.tid = body.map.tid,
		.time = map->time,
		.body = &body,
		.size = sizeof(body.map),
		.text = map->path,
	};

	if (map->start >= map->end)
		return 0;
	if (streq(map->path, PATH_ANONYMOUS))
		side.text = "//anon";
	else if (kernel && streq(map->path, "[kernel]"))
		side.text = PERF_KERNEL_PATH "_text";
	if (map->prot & MAP_PROT_KNOWN)
		mmap_add_details(&side, &body, map);
	return perfdata_tmp_side(&perf->tmp, &side, err);
}

/*
 * perf would act on a fork without a time ahead of its parent's mappings, which it still has to
 * sort. So such a process is written out in full.
 */
static int perf_take_earlier_fork(struct perf *perf, const struct process *process,
				  struct task_record task, struct error *err)
{
	int r;

	task.change = TASK_PRESENT;
	r = perf_take_task(perf, &task, err);
	for (const struct mapping *mapping = process_next(process, 0); mapping && r >= 0;
	     mapping = process_next(process, mapping->end)) {
		const struct map_record map = mapping_to_record(task.pid, mapping);

		r = perf_take_map(perf, &map, err);
	}
	return r;
}

static int perf_take_lost(struct perf *perf, const struct lost_record *lost, struct error *err)
{
	const bool hardware = lost->stage == STAGE_HARDWARE;
	const uint64_t id_and_count[] = { 1, lost->count };
	const struct side_record side = {
		.type = hardware ? PERF_RECORD_LOST_SAMPLES : PERF_RECORD_LOST,
		.cpu = (uint32_t)lost->cpu,
		.time = lost->time,
		.body = id_and_count + hardware,
		.size = sizeof(id_and_count) - hardware * sizeof(uint64_t),
	};
	/*
	 * "Total Lost Samples" sums only this type, so perf record repeats the losses of its rings
	 * in one without a time. The pid tells our reader that it is such a repeat.
	 */
	const struct side_record repeat = { .type = PERF_RECORD_LOST_SAMPLES,
					    .pid = UINT32_MAX,
					    .body = &lost->count,
					    .size = sizeof(lost->count) };
	int r = lost->count ? perfdata_tmp_side(&perf->tmp, &side, err) : 0;

	return r < 0 || !lost->count || hardware ? r : perfdata_tmp_side(&perf->tmp, &repeat, err);
}

static int perf_take(struct export *export, const struct process *process,
		     const struct record *record, struct error *err)
{
	struct perf *perf = export->state;

	switch (record->type) {
	case RECORD_SAMPLE:
	case RECORD_BRANCH:
		return perf_take_sample(perf, record, err);
	case RECORD_TASK:
		if (record->task.change == TASK_FORK && !record->task.time &&
		    record->task.pid == record->task.tid)
			return perf_take_earlier_fork(
				perf, tasks_process(export->tasks, record->task.pid), record->task,
				err);
		return perf_take_task(perf, &record->task, err);
	case RECORD_MAP:
		return perf_take_map(perf, &record->map, err);
	case RECORD_LOST:
		return perf_take_lost(perf, &record->lost, err);
	default:
		return 0;
	}
}

static int perf_write(struct export *export, struct error *err)
{
	struct perf *perf = export->state;
	int r = perf->tmp.n_events ? 0 : perf_add_event(perf, "samples", false, err);

	for (enum field_id id = 0; id < FIELD_COUNT; id++)
		if (perf->fields & FIELDS_LEFT_OUT & BIT(id))
			diag("the field '%s' is left out of the perf.data", sample_fields[id].name);
	if (perf->cut)
		diag("%" PRIu64
		     " stacks were cut to %d frames or %d branches, to fit perf's records",
		     perf->cut, FRAMES_MAX, BRANCHES_MAX);
	return r < 0 ? r : perf_file_write(export, &perf->tmp, err);
}

const struct export_format export_perf = {
	.name = "perf",
	.binary = true,
	.nameless = true,
	.size = sizeof(struct perf),
	.begin = perf_begin,
	.take = perf_take,
	.write = perf_write,
	.done = perf_done,
};
