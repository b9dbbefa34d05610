// SPDX-License-Identifier: MIT
#include "input/heap/log_reader.h"

#define PREVIEWED_MAX 16384 /* events in one call */

/* Declares @index. */
#define for_each_open_chunk(index, reader)                                           \
	for (uint64_t word_ = 0, index; word_ < ARRAY_SIZE((reader)->open); word_++) \
		for (uint64_t bits_ = (reader)->open[word_];                         \
		     bits_ && (index = word_ * 64 + __builtin_ctzll(bits_), true);   \
		     bits_ &= bits_ - 1)

static uint64_t queued_time(const struct log_reader *reader, size_t place)
{
	return reader->cursors[reader->queue[place]].time;
}

static void queue_add(struct log_reader *reader, size_t index)
{
	size_t place = reader->n_queued++;

	reader->first_until = 0;
	reader->queue[place] = (uint16_t)index;
	for (; place && queued_time(reader, place) < queued_time(reader, (place - 1) / 2);
	     place = (place - 1) / 2)
		SWAP(reader->queue[place], reader->queue[(place - 1) / 2]);
}

static NOINLINE void queue_sift_down(struct log_reader *reader)
{
	for (size_t place = 0, child; (child = 2 * place + 1) < reader->n_queued; place = child) {
		child += child + 1 < reader->n_queued &&
			 queued_time(reader, child + 1) < queued_time(reader, child);
		if (queued_time(reader, place) <= queued_time(reader, child))
			break;
		SWAP(reader->queue[place], reader->queue[child]);
	}
	reader->first_until = UINT64_MAX;
	for (size_t place = 1; place < MIN(reader->n_queued, 3); place++)
		reader->first_until = MIN(reader->first_until, queued_time(reader, place));
}

static void chunk_release(struct log_reader *reader, size_t index)
{
	struct heap_chunk_head *head = &reader->log->heads[index];

	reader->cursors[index] = (struct chunk_cursor){ 0 };
	reader->open[index / 64] &= ~BIT(index % 64);
	reader->n_taken--;
	shared_store(&head->used, 0);
	shared_store(&head->full, false);
	__atomic_fetch_and(&reader->log->taken[index / 64], ~BIT(index % 64), __ATOMIC_RELEASE);
}

/* Reads the time of the chunk's next event. */
static ALWAYS_INLINE void chunk_look_ahead(struct log_reader *reader, size_t index)
{
	struct chunk_cursor *cursor = &reader->cursors[index];
	const uint64_t time = shared_load(&reader->log->chunks[index][cursor->at]);

	if (unlikely(time <= cursor->time))
		reader->damaged = true;
	cursor->time = time;
}

static void chunk_refresh(struct log_reader *reader, size_t index, uint64_t limit)
{
	const struct heap_chunk_head *head = &reader->log->heads[index];
	struct chunk_cursor *cursor = &reader->cursors[index];
	const bool finished = cursor->abandoned || shared_load(&head->full);
	const uint32_t used = shared_load(&head->used);

	if (used < cursor->used || used > HEAP_CHUNK_WORDS) {
		reader->damaged = true;
		return;
	}
	if (used && !cursor->used) {
		cursor->image = shared_load(&head->image);
		cursor->pid = shared_load(&head->pid);
		cursor->tid = shared_load(&head->tid);
	}
	if (used > cursor->used && cursor->at == cursor->used) {
		chunk_look_ahead(reader, index);
		reader->damaged |= cursor->time > limit;
		queue_add(reader, index);
	}
	cursor->idle &= used == cursor->used;
	reader->unread += used - cursor->used;
	cursor->used = used;
	cursor->finished = finished;
	if (finished && cursor->at == used)
		chunk_release(reader, index);
}

void log_reader_refresh(struct log_reader *reader, uint64_t now, uint64_t limit)
{
	const struct heap_log *log = reader->log;

	reader->damaged |= shared_load(&log->magic) != HEAP_LOG_MAGIC || shared_load(&log->closed);
	for (size_t i = 0; i < ARRAY_SIZE(reader->open) && !reader->damaged; i++) {
		const uint64_t taken = shared_load(&log->taken[i]);

		reader->damaged |= (reader->open[i] & ~taken) != 0;
		if (taken & ~reader->open[i])
			reader->n_taken += (size_t)__builtin_popcountll(taken & ~reader->open[i]);
		reader->open[i] |= taken;
	}
	for_each_open_chunk(index, reader) if (!reader->damaged && !reader->cursors[index].finished)
		chunk_refresh(reader, index, limit);
	reader->seen_until = now;
}

/* Returns the words that the event at @cursor takes, or 0 if it is not valid. */
static ALWAYS_INLINE uint32_t decode_at(const uint64_t *chunk, const struct chunk_cursor *cursor,
					struct heap_event *event)
{
	const uint64_t *words = chunk + cursor->at;
	const uint32_t room = cursor->used - cursor->at;
	const uint64_t word = room > 1 ? shared_load(&words[1]) : 0;
	const uint64_t tag = word % BIT(HEAP_CHECK_SHIFT), n_frames = tag >> HEAP_FRAMES_SHIFT;
	const enum heap_event_kind kind = (tag >> HEAP_KIND_SHIFT) % 4;
	const uint64_t n_words = 2 + (kind != HEAP_FREE) + n_frames;
	uint64_t sum = cursor->time + tag;

	if (n_words > room || n_frames > HEAP_FRAMES_MAX || !n_frames != (kind != HEAP_ALLOCATE))
		return 0;
	__builtin_prefetch(words + 128);
	event->kind = kind;
	event->pid = cursor->pid;
	event->tid = cursor->tid;
	event->time = cursor->time;
	event->image = cursor->image;
	event->address = tag % BIT(HEAP_ADDRESS_BITS);
	event->n_frames = n_frames;
	sum += event->size = kind == HEAP_FREE ? 0 : shared_load(&words[2]);
	for (size_t i = 0; i < n_frames; i++)
		sum += event->frames[i] = shared_load(&words[3 + i]);
	if (kind == HEAP_ALLOCATE && event->size >= BIT(HEAP_ADDRESS_BITS))
		return 0;
	return heap_checksum(sum) == word >> HEAP_CHECK_SHIFT ? (uint32_t)n_words : 0;
}

static ALWAYS_INLINE uint32_t chunk_decode(const struct log_reader *reader, size_t index,
					   struct heap_event *event)
{
	return decode_at(reader->log->chunks[index], &reader->cursors[index], event);
}

/* A time far ahead would hide the rest of the chunk, and the frees in it. */
static NOINLINE void chunk_check_next(struct log_reader *reader, size_t index)
{
	struct heap_event event;

	reader->damaged |= !chunk_decode(reader, index, &event);
}

static NOINLINE void queue_remove_first(struct log_reader *reader)
{
	const size_t index = reader->queue[0];

	reader->queue[0] = reader->queue[--reader->n_queued];
	if (reader->cursors[index].finished)
		chunk_release(reader, index);
	queue_sift_down(reader);
}

bool log_reader_next(struct log_reader *reader, uint64_t until, struct heap_event *ret)
{
	const size_t index = reader->queue[0];
	struct chunk_cursor *cursor = &reader->cursors[index];
	uint32_t n_words;

	until = MIN(until, reader->seen_until);
	if (unlikely(!reader->n_queued || reader->damaged || cursor->time > until))
		return false;
	n_words = chunk_decode(reader, index, ret);
	if (unlikely(!n_words)) {
		reader->damaged = true;
		return false;
	}
	cursor->at += n_words;
	reader->unread -= n_words;
	if (unlikely(cursor->at == cursor->used)) {
		queue_remove_first(reader);
		return true;
	}
	chunk_look_ahead(reader, index);
	if (unlikely(cursor->time > until))
		chunk_check_next(reader, index);
	if (unlikely(cursor->time > reader->first_until))
		queue_sift_down(reader);
	return true;
}

bool log_reader_peek(struct log_reader *reader, uint32_t tid, struct heap_event *ret)
{
	const struct chunk_cursor *first = NULL;

	for (size_t place = 0; place < reader->n_queued; place++) {
		const struct chunk_cursor *cursor = &reader->cursors[reader->queue[place]];

		if (cursor->tid == tid && (!first || cursor->time < first->time))
			first = cursor;
	}
	return first && !reader->damaged &&
	       chunk_decode(reader, (size_t)(first - reader->cursors), ret);
}

void log_reader_preview(struct log_reader *reader,
			void (*visit)(void *context, const struct heap_event *event), void *context)
{
	size_t left = reader->damaged ? 0 : PREVIEWED_MAX;
	struct heap_event event;

	for (size_t place = 0; place < reader->n_queued; place++) {
		const uint64_t *chunk = reader->log->chunks[reader->queue[place]];
		struct chunk_cursor *cursor = &reader->cursors[reader->queue[place]];
		struct chunk_cursor ahead = *cursor;
		uint32_t n_words;

		cursor->previewed = cursor->used;
		for (ahead.at = MAX(ahead.at, ahead.previewed); left && ahead.at < ahead.used;
		     ahead.at += n_words, left--) {
			ahead.time = shared_load(&chunk[ahead.at]);
			n_words = decode_at(chunk, &ahead, &event);
			if (!n_words)
				break;
			visit(context, &event);
		}
	}
}

void log_reader_sweep(struct log_reader *reader, bool (*is_gone)(uint32_t tid))
{
	for_each_open_chunk(index, reader)
	{
		struct chunk_cursor *cursor = &reader->cursors[index];

		if (cursor->used && cursor->idle && !cursor->finished && is_gone(cursor->tid))
			cursor->abandoned = true;
		cursor->idle = true;
	}
}

void log_reader_abandon(struct log_reader *reader, uint32_t pid, uint64_t image)
{
	for_each_open_chunk(index, reader)
	{
		struct chunk_cursor *cursor = &reader->cursors[index];

		cursor->abandoned |= cursor->used && cursor->pid == pid && cursor->image < image;
	}
}
