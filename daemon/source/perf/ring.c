/* SPDX-License-Identifier: MIT */
/*
 * Records are whole words, so a single word never lies across the ring's end. Every event here has
 * IDENTIFIER, TID and TIME, and neither ID, STREAM_ID nor CPU: a sample begins with the event's id,
 * and any other record ends with the task, the time and the id. Only BTS on older kernels adds
 * STREAM_ID, which comes before that id.
 *
 * Some kernels, 6.12 among them but not 6.1, fill in one sample for all the software events that
 * a fault or a task switch overflows. Each then bears the id and the time of the first, which may
 * be another generation's, session's or program's, and is sized for the data of both. We say that
 * such an event borrows ids. A ring has at most one, its borrower, which gets every sample whose id
 * is not that of another event in the ring.
 */
#include "source/perf/ring.h"

#include <sys/mman.h>

#define TRAILER_WORDS 3
#define LOOK_AHEAD 32 /* records */
#define EXIT_SEARCH 256 /* records */
#define TRACKED_MAX (5 * KIB) /* a mapping with the longest path, after a LOST record */

static inline const void *ring_at(const struct ring *ring, size_t word)
{
	return ring->data + ((ring->tail + 8 * word) & (ring->size - 1));
}

static inline uint64_t ring_word(const struct ring *ring, size_t word)
{
	return *(const uint64_t *)ring_at(ring, word);
}

static uint64_t ring_break(struct ring *ring, const char *what)
{
	const struct perf_event_header *header = ring_at(ring, 0);

	sampler_fail(ring->shared->sampler, SAMPLER_BROKEN,
		     "the ring of CPU %u holds %s (type %u, size %u); please report this",
		     ring->cpu, what, header->type, header->size);
	ring_put_lost(ring, STAGE_KERNEL, 0);
	ring->tail = ring->head;
	return READER_EMPTY;
}

static inline uint64_t ring_peek(struct ring *ring)
{
	const struct ring_shared *shared = ring->shared;
	const struct perf_event_header *header = ring_at(ring, 0);
	size_t words, time_word;
	uint64_t time;

	if (ring->tail == ring->head) {
		ring->reader.next = &ring->page->data_head;
		return READER_EMPTY;
	}

	words = header->size / 8;
	time_word = likely(header->type == PERF_RECORD_SAMPLE) ? shared->time_word
							       : words - 2 - ring->has_stream_id;
	if (unlikely(header->size % 8 || header->size > ring->head - ring->tail ||
		     words <= TRAILER_WORDS + (size_t)ring->has_stream_id || time_word >= words))
		return ring_break(ring, "a record of impossible size");

	__builtin_prefetch(ring->data + ((ring->tail + 512) & (ring->size - 1)));
	if (shared->sampler->expects && ring_word(ring, time_word - 1) != ring->recent_ids)
		tasks_expect(shared->sampler->tasks,
			     (uint32_t)(ring_word(ring, time_word - 1) >> 32));
	ring->reader.next = header;
	/* Times can step back: an NMI may write ahead of a stamped record, and the offset drifts.
	 */
	time = ring_word(ring, time_word) + shared->clock_offset;
	ring->time = MAX(ring->time, time);
	return ring->time;
}

/* A LOST record comes only after the gap, when the samples in it may have been passed on. */
static void ring_note_full(struct ring *ring, uint64_t released, uint64_t head)
{
	if (likely(head - released + TRACKED_MAX < ring->size) || !ring->shared->is_tracker)
		return;
	ring->full_from = ring->full_from ?: released + ring->size - TRACKED_MAX;
	ring->full_to = head;
}

static inline bool ring_is_at_gap(const struct ring *ring)
{
	return unlikely(ring->full_from) && ring->tail >= ring->full_from;
}

static uint64_t ring_begin(struct ring_reader *reader)
{
	struct ring *ring = container_of(reader, struct ring, reader);

	if (unlikely(ring->bts) && !ring->shared->sampler->stopped)
		bts_pause(&ring->trace, ring->cpu);
	if (ring->shared->sampler->resumes)
		return ring->tail == ring->head ? READER_EMPTY : ring->time;
	/* The AUX head moves only after the record for that data, so it is read first. */
	if (ring->aux)
		ring->aux_head = __atomic_load_n(&ring->page->aux_head, __ATOMIC_ACQUIRE);
	ring->head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
	ring_note_full(ring, ring->released, ring->head);
	return ring_peek(ring);
}

static void ring_end(struct ring_reader *reader)
{
	struct ring *ring = container_of(reader, struct ring, reader);
	const uint64_t was = ring->released;
	uint64_t head;

	/* AUX data whose record was lost would fill the area for good, so skip it. */
	if (ring->aux && ring->tail == ring->head && ring->page->aux_tail < ring->aux_head) {
		__atomic_store_n(&ring->page->aux_tail, ring->aux_head, __ATOMIC_SEQ_CST);
		ring->aux_stopped |= ring->lost_told > 0;
	}
	if (unlikely(ring->bts))
		bts_resume(&ring->shared->bts, &ring->trace, ring->cpu);
	/* The header page is a cache miss, which can wait while this drain has more to read. */
	if (was == ring->tail || (ring->tail != ring->head && ring->tail - was < ring->size / 16 &&
				  ring->time < ring->shared->sampler->horizon))
		return;
	ring->released = ring->tail;
	__atomic_store_n(&ring->page->data_tail, ring->tail, __ATOMIC_SEQ_CST);
	head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
	ring->crowded |= head - was >= ring->size / 2;
	ring->overflowed |= head - was + MIN(ring->size / 2, 4 * KIB) >= ring->size;
	ring_note_full(ring, was, head);
	/* The gap has lasted until this release. */
	if (ring_is_at_gap(ring))
		ring_put_lost(ring, STAGE_KERNEL, 0);
	if (unlikely(ring->full_from) && ring->tail >= ring->full_to)
		ring->full_from = 0;
}

void ring_put_lost(struct ring *ring, enum stage stage, uint64_t count)
{
	struct record record = {
		.type = RECORD_LOST,
		.lost = { .cpu = (int)ring->cpu, .stage = stage, .count = count },
	};

	ring->reader.sink->put(ring->reader.sink, &record);
}

void ring_tell_lost(struct ring *ring, uint64_t total)
{
	if (total <= ring->lost_told)
		return;
	ring_put_lost(ring, STAGE_KERNEL, ring->bts ? 0 : total - ring->lost_told);
	ring->aux_stopped |= ring->aux != NULL; /* a lost record may have reported a stop */
	ring->lost_told = total;
}

static void ring_put_throttled(struct ring *ring, bool active, uint64_t time)
{
	struct record record = {
		.type = RECORD_STATE,
		.state = { CONDITION_THROTTLED, active, .has_cpu = true, .cpu = ring->cpu,
			   .time = time, .duration = active ? 0 : ring->throttled_ns,
			   .reason = "the rate is above kernel.perf_event_max_sample_rate" },
	};

	ring->reader.sink->put(ring->reader.sink, &record);
	ring->throttle_told = active;
}

/* The kernel can throttle at every timer tick, so all between two checks is reported as one. */
static void ring_take_throttle(struct ring *ring, bool active)
{
	if (active && !ring->throttle_told)
		ring_put_throttled(ring, true, ring->time);
	if (!active && ring->throttled_since)
		ring->throttled_ns += ring->time - ring->throttled_since;
	ring->throttled_since = active ? ring->throttled_since ?: ring->time : 0;
}

void ring_tell_throttled(struct ring *ring, bool last)
{
	uint64_t now = now_ns();
	bool goes_on = ring->throttled_since && !last;

	if (!ring->throttle_told || (goes_on && !ring->throttled_ns))
		return;
	if (last && ring->throttled_since && now > ring->throttled_since)
		ring->throttled_ns += now - ring->throttled_since;
	ring_put_throttled(ring, false, now);
	ring->throttled_ns = 0;
	if (goes_on)
		ring_put_throttled(ring, true, now);
}

static void ring_take_aux(struct ring *ring, const uint64_t *body, uint64_t ids)
{
	const uint64_t offset = body[0], size = body[1], flags = body[2];

	bts_take_batch(&ring->trace, ring->tail + 1);
	for (uint64_t at = 0; size <= ring->aux_size && at + BTS_RECORD_SIZE <= size;
	     at += BTS_RECORD_SIZE) {
		size_t start = (offset + at) & (ring->aux_size - 1);
		size_t first = MIN(BTS_RECORD_SIZE, ring->aux_size - start);
		char raw[BTS_RECORD_SIZE];
		struct record record;

		memcpy(raw, ring->aux + start, first);
		memcpy(raw + first, ring->aux, sizeof(raw) - first);
		record.type = RECORD_BRANCH;
		record.sample.has = HAS(EVENT) | HAS(CPU) | HAS(PID) | HAS(TID);
		record.sample.event = ring->shared->bts_name;
		record.sample.cpu = ring->cpu;
		record.sample.pid = (uint32_t)ids;
		record.sample.tid = ids >> 32;
		if (bts_decode(raw, &record.sample))
			bts_put(&ring->shared->bts, &ring->trace, ring->shared->sampler, &record);
	}
	__atomic_store_n(&ring->page->aux_tail, offset + size, __ATOMIC_SEQ_CST);

	if (flags & PERF_AUX_FLAG_TRUNCATED) {
		ring->aux_stopped = true;
		ring_put_lost(ring, STAGE_KERNEL, 0);
	}
}

/* The event that wrote a record, or NULL if it is closed or the thread's second copy. */
static inline const struct ring_event *ring_event(struct ring *ring, uint64_t id, uint64_t ids)
{
	const struct ring_shared *shared = ring->shared;
	const struct ring_event *event;
	bool borrowed;

	if (likely(id == ring->recent_id && ids == ring->recent_ids))
		return ring->recent_event;

	event = table_get(&shared->events, id);
	if (event == &shared->closed)
		return NULL;
	borrowed = !event || (event->borrows && event != ring->borrower);
	event = borrowed ? ring->borrower : event;
	if (!event)
		return NULL;
	if (shared->sampler->coverage && !borrowed &&
	    !coverage_claim(shared->sampler->coverage, (uint32_t)(ids >> 32),
			    (uint32_t)(ring->index * shared->n_events + event->index), id))
		return NULL;

	ring->recent_id = id;
	ring->recent_ids = ids;
	ring->recent_event = event;
	return event;
}

static int ring_take_other(struct ring *ring, const struct perf_event_header *header)
{
	const uint64_t *words = (const void *)header, *body = words + 1;
	const uint64_t *trailer = words + header->size / 8 - TRAILER_WORDS - ring->has_stream_id;
	const struct ring_event *event;
	struct record record;
	int r;

	switch (header->type) {
	case PERF_RECORD_LOST:
		ring->lost_in_records += body[1];
		ring->overflowed = false;
		ring_tell_lost(ring, ring->lost_in_records);
		return 0;
	case PERF_RECORD_LOST_SAMPLES:
		if (body[0])
			ring_put_lost(ring, STAGE_HARDWARE, body[0]);
		return 0;
	case PERF_RECORD_THROTTLE:
	case PERF_RECORD_UNTHROTTLE:
		ring_take_throttle(ring, header->type == PERF_RECORD_THROTTLE);
		return 0;
	case PERF_RECORD_SWITCH:
		if (ring->has_stream_id)
			bts_take_switch(&ring->shared->bts, &ring->trace, trailer[0], trailer[2],
					header->misc & PERF_RECORD_MISC_SWITCH_OUT);
		return 0;
	case PERF_RECORD_AUX:
		if (ring->aux)
			ring_take_aux(ring, body, trailer[0]);
		return 0;
	default:
		break;
	}

	event = ring_event(ring, words[header->size / 8 - 1], trailer[0]);
	r = event ? perf_decode_change(&event->layout, header, &ring->shared->scratch, &record) : 0;
	if (r > 0)
		ring->reader.sink->put(ring->reader.sink, &record);
	return r;
}

/*
 * If a thread has two copies of an event that borrows ids, both write the same sample, under the id
 * of either. This keeps exactly one of the two. @event is what ring_event() gave.
 */
static inline const struct ring_event *ring_take_once(struct ring *ring, const uint64_t *words,
						      size_t n_words,
						      const struct ring_event *event)
{
	const size_t at = ring->shared->time_word;
	const bool has_addr =
		(ring->borrower->layout.attr.sample_type & PERF_SAMPLE_ADDR) && at + 1 < n_words;
	const struct ring_hit hit = { words[1], words[at - 1], words[at],
				      has_addr ? words[at + 1] : 0, event };
	struct ring_hit *last = &ring->hit;

	if (likely(hit.time != last->time) || hit.id != last->id || hit.ids != last->ids ||
	    hit.addr != last->addr) {
		*last = hit;
		return event;
	}
	event = last->taken ? NULL : ring->borrower;
	last->taken = true;
	return event;
}

static inline int ring_take_sample(struct ring *ring, const struct perf_event_header *header)
{
	struct ring_shared *shared = ring->shared;
	const uint64_t *words = (const void *)header;
	const struct ring_event *event = ring_event(ring, words[1], words[shared->time_word - 1]);
	struct record record;
	int r;

	if (ring->borrower && shared->sampler->coverage && (!event || event->borrows))
		event = ring_take_once(ring, words, header->size / 8, event);
	if (unlikely(!event))
		return 0;
	r = perf_decode_sample(&event->layout, header, &shared->scratch, &record);
	/* The kernel has cut it to the size of a sample with fewer registers. */
	if (unlikely(r < 0) && event->borrows &&
	    (event->layout.attr.sample_type & (PERF_SAMPLE_REGS_INTR | PERF_SAMPLE_REGS_USER))) {
		ring_put_lost(ring, STAGE_KERNEL, 1);
		return 0;
	}
	if (unlikely(r < 0))
		return r;

	record.sample.time = ring->time;
	record.sample.cpu = ring->cpu;
	record.sample.has |= HAS(CPU);
	if (unlikely(ring->bts)) {
		bts_take_batch(&ring->trace, words[shared->time_word]);
		bts_put(&shared->bts, &ring->trace, shared->sampler, &record);
	} else {
		ring->reader.sink->put(ring->reader.sink, &record);
	}
	return 0;
}

static uint64_t ring_step(struct ring_reader *reader)
{
	struct ring *ring = container_of(reader, struct ring, reader);
	const struct perf_event_header *header = ring_at(ring, 0);
	const size_t size = header->size, to_end = ring->size - (ring->tail & (ring->size - 1));
	int r;

	if (unlikely(size > to_end)) {
		memcpy(mempcpy(ring->shared->wrapped, header, to_end), ring->data, size - to_end);
		header = (const void *)ring->shared->wrapped;
	}

	r = likely(header->type == PERF_RECORD_SAMPLE) ? ring_take_sample(ring, header)
						       : ring_take_other(ring, header);
	if (unlikely(r == -ENOMEM))
		ring_put_lost(ring, STAGE_KERNEL, 1);
	else if (unlikely(r < 0))
		return ring_break(ring, "a record that does not fit its event");

	ring->tail += size;
	if (ring_is_at_gap(ring))
		ring_put_lost(ring, STAGE_KERNEL, 0);
	return ring_peek(ring);
}

struct task_ids ring_next_exit(const struct ring *ring)
{
	const uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);

	for (size_t word = 0, n = 0; ring->tail + 8 * word < head && n < EXIT_SEARCH; n++) {
		const struct perf_event_header *header = ring_at(ring, word);

		if (header->type == PERF_RECORD_LOST || header->size < 8)
			break;
		if (header->type == PERF_RECORD_EXIT)
			return (struct task_ids){ (int32_t)ring_word(ring, word + 1),
						  (int32_t)ring_word(ring, word + 2) };
		word += header->size / 8;
	}
	return (struct task_ids){ 0 };
}

static void ring_look_ahead(struct ring_reader *reader, uint64_t until)
{
	const struct ring *ring = container_of(reader, struct ring, reader);
	const struct ring_shared *shared = ring->shared;
	uint64_t last = 0;

	for (size_t word = 0, n = 0; ring->tail + 8 * word < ring->head && n < LOOK_AHEAD; n++) {
		const struct perf_event_header *header = ring_at(ring, word);
		const uint64_t ids = ring_word(ring, word + shared->time_word - 1);

		if (header->type != PERF_RECORD_SAMPLE ||
		    ring_word(ring, word + shared->time_word) + shared->clock_offset >= until)
			break;
		if (ids != last)
			tasks_expect(shared->sampler->tasks, (uint32_t)(ids >> 32));
		last = ids;
		word += header->size / 8;
	}
}

static struct task_ids ring_peek_task(const struct ring_reader *reader)
{
	const struct ring *ring = container_of(reader, struct ring, reader);
	const struct perf_event_header *header = ring_at(ring, 0);
	uint64_t ids = 0;

	if (header->type == PERF_RECORD_SAMPLE && !ring->shared->is_tracker)
		ids = ring_word(ring, ring->shared->time_word - 1);
	else if (header->type == PERF_RECORD_FORK || header->type == PERF_RECORD_AUX)
		ids = ring_word(ring, header->size / 8 - TRAILER_WORDS - ring->has_stream_id);
	return (struct task_ids){ (int32_t)ids, (int32_t)(ids >> 32) };
}

static const struct ring_reader_ops ring_reader_ops = { ring_begin, ring_step, ring_end,
							ring_look_ahead, ring_peek_task };

void ring_init(struct ring *ring, struct ring_shared *shared, void *page, uint64_t size)
{
	ring->reader.ops = &ring_reader_ops;
	ring->shared = shared;
	ring->page = page;
	ring->data = (const char *)page + getpagesize();
	ring->size = size;
}

int ring_map(struct ring *ring, struct ring_shared *shared, int fd, uint64_t size,
	     uint64_t aux_size)
{
	const uint64_t total = (uint64_t)getpagesize() + size;
	void *map = mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (map == MAP_FAILED)
		return -errno;
	ring_init(ring, shared, map, size);
	if (!aux_size)
		return 0;

	/* Writable, so that the kernel stops at our tail and does not overwrite. */
	ring->page->aux_offset = total;
	ring->page->aux_size = aux_size;
	map = mmap(NULL, aux_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)total);
	if (map == MAP_FAILED)
		return -errno;
	ring->aux = map;
	ring->aux_size = aux_size;
	return 0;
}

void ring_unmap(struct ring *ring)
{
	if (ring->aux)
		munmap((void *)STEAL(ring->aux), ring->aux_size);
	if (ring->page)
		munmap(STEAL(ring->page), (uint64_t)getpagesize() + ring->size);
}

struct perf_event_attr perf_dummy_attr(bool perf_clock)
{
	return (struct perf_event_attr){
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(struct perf_event_attr),
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
		.sample_id_all = 1,
		.exclude_kernel = 1,
		.exclude_hv = 1,
		.use_clockid = !perf_clock,
		.clockid = perf_clock ? 0 : CLOCK_MONOTONIC,
	};
}
