/* SPDX-License-Identifier: MIT */
/*
 * The log of allocations: shared memory that dsctl makes and reads, and that the preloaded library
 * writes in every process of a command.
 *
 * - The log is a pool of chunks. A thread takes the lowest free one, appends events, and takes
 *   another when it is full. dsctl frees a chunk once it has read it, so only as much memory is
 *   touched as dsctl is behind.
 * - A writer never waits. Without a free chunk it counts the event in `lost`.
 * - A free is stamped and published before the allocator gets the memory, and an allocation is
 *   stamped after the allocator gave it. Ordered by time, the uses of an address never overlap.
 * - A large allocation may clear or copy memory for longer than its samples take to reach dsctl.
 *   So it is also logged as it begins, with the address 0. If it fails, a free follows.
 * - Neither side trusts the other: no index or address is taken from here unchecked.
 */
#pragma once

#include "base/util.h"

#define HEAP_LIBRARY "libdsd-heap.so"
#define HEAP_LOG_VARIABLE "DSD_HEAP" /* "INODE:PATH" of the log */
#define HEAP_LOG_MAGIC UINT64_C(0x3270616568647364) /* changes with this layout */

#define HEAP_CHUNKS 8192
#define HEAP_CHUNK_WORDS 4096
#define HEAP_FRAMES_MAX 24
#define HEAP_STOP_BITS 15

/*
 * An event is its time and a tag; all but a free go on with a size and return addresses. From the
 * lowest bit, the tag has an address, the kind, the number of return addresses, and a checksum.
 */
#define HEAP_ADDRESS_BITS 47
#define HEAP_KIND_SHIFT 47
#define HEAP_FRAMES_SHIFT 49
#define HEAP_CHECK_SHIFT 54
#define HEAP_EVENT_WORDS_MAX (3 + HEAP_FRAMES_MAX)

enum heap_event_kind {
	HEAP_FREE,
	HEAP_ALLOCATE,
	HEAP_FORK, /* in the parent; its size is a token for the child */
	HEAP_START, /* of a process; its size is that token, or 0 after an exec */
};

/* The address of a HEAP_START whose program defines malloc itself, and so bypasses the library. */
#define HEAP_OWN_MALLOC 1

struct heap_chunk_head {
	_Alignas(64) uint64_t image; /* tells execs apart; a fork keeps it */
	uint32_t pid, tid;
	uint32_t used; /* words; the members above are valid once it is not 0 */
	uint32_t full; /* the writer has left the chunk */
};

struct file_identity {
	uint64_t device, inode;
};

struct heap_log {
	uint64_t magic;
	uint64_t pid_namespace; /* dsctl's, as an inode */
	struct file_identity linker; /* dsctl's dynamic linker, which can load the library */
	uint32_t use_tsc; /* times are the TSC's, and otherwise CLOCK_MONOTONIC's */
	uint32_t closed; /* nobody reads any more */
	_Alignas(64) uint64_t lost;
	_Alignas(64) uint64_t taken[HEAP_CHUNKS / 64];
	/* Return addresses that dsctl found to be sites. A walk up the stack ends at one. */
	uint64_t stops[1 << HEAP_STOP_BITS];
	struct heap_chunk_head heads[HEAP_CHUNKS];
	_Alignas(4096) uint64_t chunks[HEAP_CHUNKS][HEAP_CHUNK_WORDS];
};

static inline uint64_t heap_hash(uint64_t word, int bits)
{
	return word * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
}

/* @sum is that of an event's words, without the checksum. Zeroed memory is no valid event. */
static inline uint64_t heap_checksum(uint64_t sum)
{
	return heap_hash(sum + 1, 64 - HEAP_CHECK_SHIFT);
}

/* The place in `stops` for a return address. It holds the address xor the image. */
static inline size_t heap_stop_slot(uint64_t address)
{
	return heap_hash(address, HEAP_STOP_BITS);
}

#define shared_load(pointer) __atomic_load_n(pointer, __ATOMIC_ACQUIRE)
#define shared_store(pointer, value) __atomic_store_n(pointer, value, __ATOMIC_RELEASE)

static inline bool heap_is_stop(const struct heap_log *log, uint64_t address, uint64_t image)
{
	return shared_load(&log->stops[heap_stop_slot(address)]) == (address ^ image);
}
