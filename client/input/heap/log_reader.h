/* SPDX-License-Identifier: MIT */
/*
 * Reads the log of allocations (preload/log.h) in order of time. The program can write anything
 * there, so every word is read once and checked. After one fault the reader gives no more events.
 */
#pragma once

#include "preload/log.h"

struct heap_event {
	enum heap_event_kind kind;
	uint32_t pid, tid;
	uint64_t time, image, address, size;
	size_t n_frames;
	uint64_t frames[HEAP_FRAMES_MAX]; /* return addresses, innermost first */
};

/* What the reader knows of a chunk. */
struct chunk_cursor {
	uint64_t image;
	uint64_t time; /* of the next event; of the last one if there is none */
	uint32_t pid, tid;
	uint32_t at, used;
	uint32_t previewed; /* where an event begins, as `at` */
	bool finished; /* `used` is final */
	bool abandoned; /* its writer is gone */
	bool idle; /* nothing was written since the last sweep */
};

/* Zeroed, with `log` set, it is at the start. */
struct log_reader {
	struct heap_log *log;
	uint64_t seen_until; /* every event up to this time has been seen */
	uint64_t unread; /* words */
	size_t n_taken; /* chunks */
	bool damaged;

	size_t n_queued;
	uint64_t first_until; /* the first chunk stays the first at least up to this time */
	uint16_t queue[HEAP_CHUNKS]; /* the chunks with unread events: a binary heap by time */
	uint64_t open[HEAP_CHUNKS / 64];
	struct chunk_cursor cursors[HEAP_CHUNKS];
};

/* Looks for new events. @now was read before the call; no event can be later than @limit. */
void log_reader_refresh(struct log_reader *reader, uint64_t now, uint64_t limit);
/* Takes the earliest event, unless it is later than @until or than the last refresh. */
bool log_reader_next(struct log_reader *reader, uint64_t until, struct heap_event *ret);
/* The earliest unread event of a thread, which stays unread. */
bool log_reader_peek(struct log_reader *reader, uint32_t tid, struct heap_event *ret);
/* Shows @visit some of the events that have come since the last call. They stay unread. */
void log_reader_preview(struct log_reader *reader,
			void (*visit)(void *context, const struct heap_event *event),
			void *context);

/* Frees the half-filled chunks of the threads that @is_gone knows to have ended. */
void log_reader_sweep(struct log_reader *reader, bool (*is_gone)(uint32_t tid));
/* The same for the chunks that the process @pid had before it called exec and became @image. */
void log_reader_abandon(struct log_reader *reader, uint32_t pid, uint64_t image);
