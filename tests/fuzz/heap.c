/* SPDX-License-Identifier: MIT */
/*
 * Steps of a byte and two arguments each, for a program and for dsctl. The program appends valid
 * events to a few chunks of the log of allocations, or overwrites a word of it. dsctl reads and
 * asks.
 */
#include <sys/mman.h>

#include "fuzz.h"
#include "input/heap/tracker.h"

#define CHUNKS 4

static uint64_t now;

static void on_previewed(void *context, const struct heap_event *event)
{
	CHECK(event->n_frames <= HEAP_FRAMES_MAX);
}

static bool is_gone(uint32_t tid)
{
	return tid % 2;
}

/* Chunk N is thread N's, and each process has two threads. */
static void append(struct heap_log *log, enum heap_event_kind kind, uint8_t first, uint8_t second)
{
	const uint32_t index = first % CHUNKS;
	const uint64_t n_frames = kind == HEAP_ALLOCATE ? 1 + second % HEAP_FRAMES_MAX : 0;
	const uint64_t tag = (uint64_t)first / CHUNKS * 256 | (uint64_t)kind << HEAP_KIND_SHIFT |
			     n_frames << HEAP_FRAMES_SHIFT;
	const uint64_t size = kind == HEAP_FREE ? 0 : BIT(second % 48) - 1;
	struct heap_chunk_head *head = &log->heads[index];
	uint64_t *event = log->chunks[index];

	if (head->used >= HEAP_CHUNK_WORDS - HEAP_EVENT_WORDS_MAX)
		return;
	log->taken[0] |= BIT(index);
	event += head->used;
	*head = (struct heap_chunk_head){ 1 + (kind == HEAP_START && !size), 1 + index / 2, index,
					  head->used + 2 + (kind != HEAP_FREE) + (uint32_t)n_frames,
					  second == UINT8_MAX };
	event[0] = ++now;
	event[1] = tag | heap_checksum(now + tag + size + n_frames * second) << HEAP_CHECK_SHIFT;
	event[2] = size;
	for (size_t i = 0; i < n_frames; i++)
		event[3 + i] = second;
}

static void overwrite(struct heap_log *log, uint8_t first, uint8_t second, struct bytes *bytes)
{
	uint64_t *const parts[] = { (uint64_t *)log, (uint64_t *)log->heads,
				    log->chunks[first / 3 % CHUNKS] };

	bytes_take(bytes, &parts[first % 3][second], sizeof(uint64_t));
}

static void ask(struct heap_tracker *tracker, uint8_t first, uint8_t second)
{
	const uint64_t address = (uint64_t)first / CHUNKS * 256 + second;
	const uint64_t time = now - MIN(now, second % 8U);
	struct allocation owners[HEAP_OWNERS_MAX];
	struct heap_call before, after;
	int n;

	heap_tracker_advance(tracker, time + 1);
	n = heap_tracker_owners(tracker, 1 + first % CHUNKS / 2, address, time, time + 1, owners);
	for (int i = 0; i < n; i++)
		CHECK(address - owners[i].address < owners[i].size && owners[i].born <= time + 1 &&
		      owners[i].stack->n_frames);
	heap_tracker_calls_around(tracker, first % CHUNKS, time, &before, &after);
	CHECK(before.time <= time && (!after.object.stack || after.object.stack->n_frames));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct heap_log *log = mmap(NULL, sizeof(*log), PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	CLEANUP(freep) struct heap_tracker *tracker = calloc(1, sizeof(*tracker));
	struct bytes bytes = { data, size };

	CHECK(tracker && log != MAP_FAILED);
	log->magic = HEAP_LOG_MAGIC;
	tracker->reader.log = log;
	for (now = 0; bytes.size;) {
		const uint8_t step = bytes_take_one(&bytes) % 10, first = bytes_take_one(&bytes);
		const uint8_t second = bytes_take_one(&bytes);

		if (step <= HEAP_START)
			append(log, step, first, second);
		else if (step == 4)
			overwrite(log, first, second, &bytes);
		else if (step == 5)
			heap_tracker_refresh(tracker, now, now + 100);
		else if (step == 6)
			ask(tracker, first, second);
		else if (step == 7)
			heap_tracker_sweep(tracker, is_gone);
		else if (step == 8)
			heap_tracker_exec(tracker, first % 4, now);
		else
			heap_tracker_remap(tracker, first % 4, now, 0, second);
		log_reader_preview(&tracker->reader, on_previewed, NULL);
		heap_tracker_make_room(tracker);
		CHECK(tracker->reader.n_queued <= tracker->reader.n_taken);
	}
	heap_tracker_done(tracker);
	munmap(log, sizeof(*log));
	return 0;
}
