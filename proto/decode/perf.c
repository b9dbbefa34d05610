/* SPDX-License-Identifier: MIT */
/*
 * Samples. The words before the lists have fixed places. Every later one is read through a cursor
 * that yields 0 past the record's end and remembers it, so the layout reads straight down and is
 * judged once. The kernel writes 0 for what an event does not supply; where 0 is no possible value,
 * the field is left absent.
 */
#include "decode/perf.h"

#define BRANCH_SAMPLE_COUNTERS BIT(19) /* Linux 6.8 */
#define CONTEXT_USER_DEFERRED ((uint64_t)-640) /* Linux 6.19 */
#define BTS_PREDICTED BIT(4)
#define CODE_ATOM_STORES 0x06d0
#define MEM_OP_MASK UINT64_C(0x1f)

/* What only some events carry, in the two runs in which it comes. */
#define SAMPLE_LISTS                                                                             \
	(PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW | PERF_SAMPLE_BRANCH_STACK | \
	 PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)
#define SAMPLE_TAIL                                                                \
	(PERF_SAMPLE_TRANSACTION | PERF_SAMPLE_REGS_INTR | PERF_SAMPLE_PHYS_ADDR | \
	 PERF_SAMPLE_CGROUP | PERF_SAMPLE_AUX | PERF_SAMPLE_DATA_PAGE_SIZE |       \
	 PERF_SAMPLE_CODE_PAGE_SIZE)

struct word_cursor {
	const uint64_t *at, *end;
	bool overrun;
};

static inline uint64_t cursor_word(struct word_cursor *cursor)
{
	if (likely(cursor->at < cursor->end))
		return *cursor->at++;
	cursor->overrun = true;
	return 0;
}

/* The next @n items of @width words each, or NULL. */
static inline const uint64_t *cursor_array(struct word_cursor *cursor, uint64_t n, size_t width)
{
	const uint64_t *start = cursor->at;

	if (unlikely(n > UINT16_MAX || n * width > (size_t)(cursor->end - start))) {
		cursor->overrun = true;
		return NULL;
	}
	cursor->at += n * width;
	return start;
}

static inline void cursor_skip_bytes(struct word_cursor *cursor, uint64_t len)
{
	cursor_array(cursor, len / 8 + !!(len % 8), 1);
}

/* For the fields of every sample, `has` is a variable: each change in memory would wait for the
 * last. */
#define PUT(has, sample, id, member, value) ((sample)->member = (value), (has) |= HAS(id))
#define PUT_UNLESS(has, sample, id, member, value, none) \
	((sample)->member = (value), (has) |= (sample)->member != (none) ? HAS(id) : 0)
#define SET(sample, ...) PUT((sample)->has, sample, __VA_ARGS__)
#define SET_UNLESS(sample, ...) PUT_UNLESS((sample)->has, sample, __VA_ARGS__)

void perf_scratch_done(struct perf_scratch *scratch)
{
	buf_done(&scratch->stack);
	buf_done(&scratch->counts);
	buf_done(&scratch->lbr);
}

static bool event_is_fault(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_PAGE_FAULTS ||
						    attr->config == PERF_COUNT_SW_PAGE_FAULTS_MIN ||
						    attr->config == PERF_COUNT_SW_PAGE_FAULTS_MAJ);
}

/* PEBS, or IBS, which has a data source without being asked for precision. */
static bool event_is_precise(const struct perf_event_attr *attr)
{
	return attr->type != PERF_TYPE_SOFTWARE &&
	       (attr->precise_ip ||
		(attr->type >= PERF_TYPE_MAX && (attr->sample_type & PERF_SAMPLE_DATA_SRC)));
}

/* Gives @part the next word if the event has it. It holds @fields. */
static uint8_t layout_place(struct perf_layout *layout, uint64_t part, uint64_t fields)
{
	if (!(layout->attr.sample_type & part))
		return 0;
	layout->has |= fields;
	return layout->at.lists++;
}

void perf_layout_prepare(struct perf_layout *layout)
{
	const struct perf_event_attr *attr = &layout->attr;
	const uint64_t type = attr->sample_type;

	layout->has = HAS(MODE) | (!attr->freq && attr->sample_period ? HAS(PERIOD) : 0) |
		      (type & PERF_SAMPLE_DATA_SRC ? HAS(MEM) : 0);
	layout->at.lists = 1;
	layout_place(layout, PERF_SAMPLE_IDENTIFIER, 0);
	layout->at.ip =
		layout_place(layout, PERF_SAMPLE_IP, HAS(IP) | (attr->precise_ip ? HAS(EXACT) : 0));
	layout->at.ids = layout_place(layout, PERF_SAMPLE_TID, HAS(PID) | HAS(TID));
	layout->at.time = layout_place(layout, PERF_SAMPLE_TIME, HAS(TIME));
	layout->at.addr = layout_place(layout, PERF_SAMPLE_ADDR, HAS(ADDR));
	layout_place(layout, PERF_SAMPLE_ID, 0);
	layout_place(layout, PERF_SAMPLE_STREAM_ID, 0);
	layout->at.cpu = layout_place(layout, PERF_SAMPLE_CPU, HAS(CPU));
	layout->at.period = layout_place(layout, PERF_SAMPLE_PERIOD, HAS(PERIOD));

	layout->is_fault = event_is_fault(attr);
	layout->is_atom_store = (attr->config & 0xffff) == CODE_ATOM_STORES && attr->precise_ip &&
				attr->type >= PERF_TYPE_RAW;
	layout->is_short = !(type & (SAMPLE_LISTS | SAMPLE_TAIL) & ~(uint64_t)PERF_SAMPLE_CGROUP) &&
			   !layout->bts;
}

static void sample_read_counts(struct sample *sample, const struct perf_layout *layout,
			       struct word_cursor *cursor, struct buf *room)
{
	const uint64_t format = layout->attr.read_format;
	const size_t times = !!(format & PERF_FORMAT_TOTAL_TIME_ENABLED) +
			     !!(format & PERF_FORMAT_TOTAL_TIME_RUNNING);
	size_t width = 1 + !!(format & PERF_FORMAT_ID) + !!(format & PERF_FORMAT_LOST);
	size_t id_at = 1, n = 0;
	const uint64_t *values;
	struct count *counts;
	uint64_t members = 1;

	if (format & PERF_FORMAT_GROUP) {
		members = cursor_word(cursor);
		cursor_array(cursor, times, 1);
	} else {
		width += times;
		id_at += times;
	}
	values = cursor_array(cursor, members, width);
	if (!values || !layout->count_name)
		return;

	counts = (void *)buf_reserve(room, members * sizeof(*counts));
	if (!counts)
		return;
	for (size_t i = 0; i < members; i++, values += width) {
		uint64_t id = format & PERF_FORMAT_ID ? values[id_at] : 0;

		counts[n] = (struct count){ layout->count_name(layout, i, id), values[0] };
		n += !!counts[n].event;
	}
	if (n)
		SET(sample, COUNTS, counts, ((struct sample_counts){ n, counts }));
}

/*
 * The kernel unwinds from the interrupt, which comes some instructions after a precise sample and
 * may find the CPU in the kernel by then. So such a stack is made to begin at the sample's own ip.
 */
static void sample_read_stack(struct sample *sample, struct word_cursor *cursor,
			      struct perf_scratch *scratch, bool precise)
{
	uint64_t depth = cursor_word(cursor);
	const uint64_t *frames = cursor_array(cursor, depth, 1);
	const bool rebase = precise && (sample->has & HAS(IP)) &&
			    (sample->mode == MODE_USER || sample->mode == MODE_KERNEL);
	const uint64_t own = sample->mode == MODE_USER ? PERF_CONTEXT_USER : PERF_CONTEXT_KERNEL;
	uint64_t *kept;
	size_t n = 0, i = 0;

	if (!frames)
		return;
	if (depth >= 2 && frames[depth - 2] == CONTEXT_USER_DEFERRED) {
		scratch->cookie = frames[depth - 1];
		depth -= 2;
		SET(sample, STACK_CUT, stack_cut, true);
	}
	for (size_t k = 1; k < depth && !scratch->interrupted; k++)
		if (frames[k - 1] == (uint64_t)PERF_CONTEXT_USER)
			scratch->interrupted = frames[k];
	kept = (void *)buf_reserve(&scratch->stack, (depth + 1) * sizeof(*kept));
	if (!kept)
		return;
	if (rebase && depth && frames[0] >= (uint64_t)PERF_CONTEXT_MAX) {
		while (i < depth && frames[i] != own && frames[i] != (uint64_t)PERF_CONTEXT_USER)
			i++;
		if (i < depth && frames[i] == own)
			i += 2;
		kept[n++] = sample->ip;
	}
	for (; i < depth; i++) {
		kept[n] = frames[i];
		n += frames[i] < (uint64_t)PERF_CONTEXT_MAX;
	}
	if (n)
		SET(sample, STACK, stack, ((struct sample_stack){ n, kept }));
}

/* Entries are lent as they are, unless a newer kernel has used the flag bits that we took. */
static void sample_set_lbr(struct sample *sample, const struct lbr_entry *entries, size_t n,
			   struct buf *room)
{
	uint64_t addresses = 0, flags = 0;

	for (size_t i = 0; i < n; i++) {
		addresses |= entries[i].from | entries[i].to;
		flags |= entries[i].flags;
	}
	if (unlikely(flags & (LBR_NO_FROM | LBR_NO_TO))) {
		struct lbr_entry *copy = (void *)buf_reserve(room, n * sizeof(*copy));

		if (!copy)
			return;
		for (size_t i = 0; i < n; i++) {
			copy[i] = entries[i];
			copy[i].flags &= ~(LBR_NO_FROM | LBR_NO_TO);
		}
		entries = copy;
	}
	if (addresses)
		SET(sample, LBR, lbr, ((struct sample_lbr){ n, entries }));
}

/* With @lean, without the parts that the kernel omits when the PMU did not provide them. */
static void sample_read_lbr(struct sample *sample, const struct perf_event_attr *attr,
			    struct word_cursor *cursor, struct buf *room, bool lean)
{
	const uint64_t n = cursor_word(cursor);
	const void *entries;

	if ((attr->branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX) && (n || !lean))
		cursor_word(cursor);
	entries = cursor_array(cursor, n, sizeof(struct lbr_entry) / 8);
	if ((attr->branch_sample_type & BRANCH_SAMPLE_COUNTERS) && !lean)
		cursor_array(cursor, n, 1);
	if (entries)
		sample_set_lbr(sample, entries, n, room);
}

static inline const uint64_t *sample_read_regs(struct sample *sample, uint64_t mask,
					       struct word_cursor *cursor, bool keep)
{
	const uint64_t *values;

	if (cursor_word(cursor) == PERF_SAMPLE_REGS_ABI_NONE)
		return NULL;
	values = cursor_array(cursor, (uint64_t)__builtin_popcountll(mask), 1);
	if (values && mask && keep)
		SET(sample, REGS, regs, ((struct sample_regs){ mask, values }));
	return values;
}

/*
 * Replaces the user frames by @first, and leaves room for @more. The stack counts as cut until
 * dsctl finds that it is whole. Returns where the next frame goes, or NULL.
 */
static uint64_t *sample_restart_stack(struct sample *sample, struct buf *room, uint64_t first,
				      size_t more)
{
	const size_t had = sample->has & HAS(STACK) ? sample->stack.n : 0;
	/* The frames so far are in this buffer, and move with it. */
	uint64_t *frames = (void *)buf_reserve(room, (had + 1 + more) * sizeof(*frames));
	size_t n = 0;

	if (!frames)
		return NULL;
	while (n < had && frames[n] >= KERNEL_START)
		n++;
	frames[n++] = sample->mode == MODE_USER && (sample->has & HAS(IP)) ? sample->ip : first;
	SET(sample, STACK, stack, ((struct sample_stack){ n, frames }));
	SET(sample, STACK_CUT, stack_cut, true);
	return frames + n;
}

/* In this mode the last branches are the calls that have not returned. */
static void sample_stack_from_lbr(struct sample *sample, struct perf_scratch *scratch)
{
	const struct sample_lbr calls = sample->lbr;
	uint64_t *next = sample_restart_stack(sample, &scratch->stack,
					      scratch->interrupted ?: calls.at[0].to, calls.n);

	if (!next)
		return;
	/* As with a return address, the byte before each frame is in its call. */
	for (size_t i = 0; i < calls.n && calls.at[i].from && calls.at[i].from < KERNEL_START;
	     i++) {
		*next++ = calls.at[i].from + 1;
		sample->stack.n++;
	}
}

/*
 * Leaves out the end of a copy as far as it holds no address, and so no frame. On the first thread
 * that is the environment and a random gap, often most of the copy.
 */
static uint64_t dump_useful_bytes(const uint64_t *words, uint64_t len)
{
	size_t n = len / sizeof(*words);

	while (n && words[n - 1] - 1 >= USER_USUAL_END)
		n--;
	return n * sizeof(*words);
}

/* @regs are the values of attr->sample_regs_user, or NULL. */
static void sample_read_dump(struct sample *sample, const struct perf_event_attr *attr,
			     const uint64_t *regs, struct word_cursor *cursor,
			     struct perf_scratch *scratch)
{
	const uint64_t len = cursor_word(cursor), mask = attr->sample_regs_user;
	const void *bytes = cursor->at;
	uint64_t filled, *kept = scratch->user_regs;

	cursor_skip_bytes(cursor, len);
	filled = len ? cursor_word(cursor) : 0;
	filled = MIN(filled, len);
	if (!regs || cursor->overrun || (mask & UNWIND_REGS) != UNWIND_REGS ||
	    sample->mode > MODE_USER)
		return;
	/* The ABI precedes the registers. Only our own copies have to cross a socket. */
	if (mask == UNWIND_REGS && regs[-1] == PERF_SAMPLE_REGS_ABI_64)
		filled = dump_useful_bytes(bytes, filled);
	for (uint64_t left = UNWIND_REGS; left; left &= left - 1)
		*kept++ = regs[__builtin_popcountll(mask & ((left & -left) - 1))];
	/* The last is ip. For a precise sample it is the instruction's, not the interrupt's. */
	kept[-1] = scratch->interrupted ?: kept[-1];
	SET(sample, USER_REGS, user_regs,
	    ((struct sample_regs){ UNWIND_REGS, scratch->user_regs }));
	SET(sample, USER_STACK, user_stack, ((struct sample_bytes){ filled, bytes }));
	sample_restart_stack(sample, &scratch->stack, kept[-1], 0);
}

static void sample_read_lists(struct sample *sample, const struct perf_layout *layout,
			      struct word_cursor *cursor, struct perf_scratch *scratch, bool lean)
{
	const struct perf_event_attr *attr = &layout->attr;
	const uint64_t type = attr->sample_type;
	const uint64_t *regs = NULL;

	scratch->interrupted = 0;
	if (type & PERF_SAMPLE_READ)
		sample_read_counts(sample, layout, cursor, &scratch->counts);
	if (type & PERF_SAMPLE_CALLCHAIN)
		sample_read_stack(sample, cursor, scratch, event_is_precise(attr));
	/* User frames that the kernel did not find were unwound by `dsctl export`. */
	if (attr->exclude_callchain_user && scratch->interrupted)
		SET(sample, STACK_CUT, stack_cut, false);
	if (type & PERF_SAMPLE_RAW) {
		uint32_t len = (uint32_t)cursor_word(cursor); /* shares its word with the data */

		cursor_skip_bytes(cursor, MAX(len, 4) - 4);
	}
	if (type & PERF_SAMPLE_BRANCH_STACK)
		sample_read_lbr(sample, attr, cursor, &scratch->lbr, lean);
	if ((sample->has & HAS(LBR)) && (attr->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK))
		sample_stack_from_lbr(sample, scratch);
	/*
	 * User registers are those of the sampled instruction only if it ran in user mode. The few
	 * that unwinding takes were not asked for as `regs`.
	 */
	if (type & PERF_SAMPLE_REGS_USER)
		regs = sample_read_regs(sample, attr->sample_regs_user, cursor,
					!layout->foreign_regs && sample->mode == MODE_USER &&
						!((type & PERF_SAMPLE_STACK_USER) &&
						  attr->sample_regs_user == UNWIND_REGS));
	if (type & PERF_SAMPLE_STACK_USER)
		sample_read_dump(sample, attr, layout->foreign_regs ? NULL : regs, cursor, scratch);
}

/* An event that measures no latency reports the cycles of the last transaction in its place. */
static void sample_set_tsx(struct sample *sample, uint64_t word)
{
	bool is_load = (sample->has & HAS(MEM)) && (sample->mem & PERF_MEM_OP_LOAD);

	SET(sample, TSX, tsx, word);
	if ((sample->has & HAS(LATENCY)) && !is_load) {
		sample->has &= ~HAS(LATENCY);
		SET(sample, TSX_CYCLES, tsx_cycles, sample->latency);
	}
}

static ALWAYS_INLINE void sample_read_memory(struct sample *sample,
					     const struct perf_layout *layout,
					     struct word_cursor *cursor)
{
	const uint64_t type = layout->attr.sample_type;
	uint64_t has = sample->has;

	if (type & PERF_SAMPLE_WEIGHT_STRUCT) {
		const uint64_t word = cursor_word(cursor);

		PUT_UNLESS(has, sample, LATENCY, latency, (uint32_t)word, 0);
		PUT_UNLESS(has, sample, INSTR_LATENCY, instr_latency, (uint16_t)(word >> 32), 0);
		PUT_UNLESS(has, sample, RETIRE_LATENCY, retire_latency, word >> 48, 0);
	} else if (type & PERF_SAMPLE_WEIGHT) {
		PUT_UNLESS(has, sample, LATENCY, latency, cursor_word(cursor), 0);
	}
	if (type & PERF_SAMPLE_DATA_SRC) {
		sample->mem = cursor_word(cursor);
		if (unlikely(layout->is_atom_store))
			sample->mem = (sample->mem & ~MEM_OP_MASK) | PERF_MEM_OP_STORE;
	}
	sample->has = has;
}

static void sample_read_tail(struct sample *sample, const struct perf_layout *layout,
			     struct word_cursor *cursor)
{
	const uint64_t type = layout->attr.sample_type;
	uint64_t word;

	if ((type & PERF_SAMPLE_TRANSACTION) && (word = cursor_word(cursor)))
		sample_set_tsx(sample, word);
	if (type & PERF_SAMPLE_REGS_INTR)
		sample_read_regs(sample, layout->attr.sample_regs_intr, cursor,
				 !layout->foreign_regs);
	if (type & PERF_SAMPLE_PHYS_ADDR)
		SET_UNLESS(sample, PHYS, phys, cursor_word(cursor), 0);
	if (type & PERF_SAMPLE_CGROUP)
		sample->cgroup_id = cursor_word(cursor);
	if (type & PERF_SAMPLE_DATA_PAGE_SIZE)
		SET_UNLESS(sample, PAGE_SIZE, page_size, cursor_word(cursor), 0);
	if (type & PERF_SAMPLE_CODE_PAGE_SIZE)
		cursor_word(cursor);
	if (type & PERF_SAMPLE_AUX)
		cursor_skip_bytes(cursor, cursor_word(cursor));
}

/* Such a sample has the time and mode of the buffer's drain, which are not the branch's. */
static void sample_to_branch(struct record *record, uint64_t type)
{
	struct sample *sample = &record->sample;

	record->type = RECORD_BRANCH;
	sample->has &= HAS(EVENT) | HAS(CPU) | HAS(PID) | HAS(TID);
	if (type & PERF_SAMPLE_IP)
		SET(sample, FROM, from, sample->ip);
	if (type & PERF_SAMPLE_ADDR)
		SET(sample, TO, to, sample->addr);
}

/* Reads the words before the lists, which must be there. */
static ALWAYS_INLINE struct word_cursor sample_begin(struct sample *restrict sample,
						     const struct perf_layout *layout,
						     const struct perf_event_header *header)
{
	const uint64_t *words = (const void *)header;
	uint64_t has = layout->has | HAS(EVENT);

	sample->event = layout->name;
	sample->mode = header->misc & PERF_RECORD_MISC_CPUMODE_MASK;
	sample->exact = !!(header->misc & PERF_RECORD_MISC_EXACT_IP);
	sample->ip = words[layout->at.ip];
	sample->pid = (uint32_t)words[layout->at.ids];
	sample->tid = words[layout->at.ids] >> 32;
	sample->time = words[layout->at.time];
	sample->addr = words[layout->at.addr];
	sample->cpu = (uint32_t)words[layout->at.cpu];
	sample->period = layout->at.period ? words[layout->at.period] : layout->attr.sample_period;

	/* One test stands for these five, of which hardly any sample needs one. */
	if (unlikely(!sample->event || sample->mode - 1 >= MODE_COUNT - 1 ||
		     (sample->pid | sample->tid | sample->cpu) == UINT32_MAX))
		has &= ~((sample->event ? 0 : HAS(EVENT)) |
			 (sample->mode - 1 < MODE_COUNT - 1 ? 0 : HAS(MODE)) |
			 (sample->pid != UINT32_MAX ? 0 : HAS(PID)) |
			 (sample->tid != UINT32_MAX ? 0 : HAS(TID)) |
			 (sample->cpu != UINT32_MAX ? 0 : HAS(CPU)));
	if (!sample->addr && !layout->is_fault)
		has &= ~HAS(ADDR);
	sample->has = has;
	return (struct word_cursor){ words + layout->at.lists, words + header->size / 8 };
}

static NOINLINE int sample_read_any(struct record *record, const struct perf_layout *layout,
				    const struct perf_event_header *header,
				    struct perf_scratch *scratch)
{
	struct sample *sample = &record->sample;

	for (bool lean = false;; lean = true) {
		struct word_cursor cursor = sample_begin(sample, layout, header);

		sample_read_lists(sample, layout, &cursor, scratch, lean);
		if (unlikely(scratch->stack.failed || scratch->counts.failed ||
			     scratch->lbr.failed)) {
			perf_scratch_done(scratch);
			return -ENOMEM;
		}
		sample_read_memory(sample, layout, &cursor);
		sample_read_tail(sample, layout, &cursor);

		if (likely(!cursor.overrun))
			break;
		if (lean || !(layout->attr.sample_type & PERF_SAMPLE_BRANCH_STACK))
			return -EBADMSG;
	}
	if (unlikely(layout->bts))
		sample_to_branch(record, layout->attr.sample_type);
	return 0;
}

int perf_decode_sample(const struct perf_layout *layout, const struct perf_event_header *header,
		       struct perf_scratch *scratch, struct record *restrict ret)
{
	struct word_cursor cursor;

	ret->type = RECORD_SAMPLE;
	if (unlikely(header->size / 8 < layout->at.lists))
		return -EBADMSG;
	if (!layout->is_short)
		return sample_read_any(ret, layout, header, scratch);

	cursor = sample_begin(&ret->sample, layout, header);
	sample_read_memory(&ret->sample, layout, &cursor);
	if (layout->attr.sample_type & PERF_SAMPLE_CGROUP)
		ret->sample.cgroup_id = cursor_word(&cursor);
	return unlikely(cursor.overrun) ? -EBADMSG : 0;
}

bool bts_decode(const void *data, struct sample *branch)
{
	uint64_t words[BTS_RECORD_SIZE / 8];

	memcpy(words, data, sizeof(words));
	if (!words[0] && !words[1])
		return false;

	/* The first record of a trace has no source. */
	SET_UNLESS(branch, FROM, from, words[0], 0);
	SET(branch, TO, to, words[1]);
	SET(branch, MISPREDICTED, mispredicted, !(words[2] & BTS_PREDICTED));
	return true;
}
