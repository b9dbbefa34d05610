// SPDX-License-Identifier: MIT
/*
 * A lock is known by the code that touches it, which works on the heap and without debug
 * information. It begins at the lowest such offset, and has the size of its kind.
 */
#include "analysis/locks.h"

#include "symbols/types/types.h"

/* The fields that locking uses, of glibc's 40 bytes. The next mutex of an array is not in reach. */
#define MUTEX_BYTES 24

static const struct {
	const char *part; /* of a function's name; the first row that matches counts */
	uint8_t bytes;
} lock_kinds[] = {
	/* glibc and musl. */
	{ "pthread_mutex_", MUTEX_BYTES },
	{ "pthread_rwlock_", 56 },
	{ "pthread_cond_", 48 },
	{ "__condvar_", 48 },
	{ "pthread_barrier_", 20 },
	{ "pthread_spin_", 4 },
	{ "lll_lock", 4 },
	/* Linux. */
	{ "rwsem_", 40 },
	{ "down_read", 40 },
	{ "down_write", 40 },
	{ "osq_lock", 4 },
	{ "_raw_spin_", 4 },
	{ "queued_spin_", 4 },
	{ "_raw_read_", 8 },
	{ "_raw_write_", 8 },
	{ "queued_read_", 8 },
	{ "queued_write_", 8 },
	{ "mutex_lock", MUTEX_BYTES },
	{ "mutex_unlock", MUTEX_BYTES },
	{ "mutex_spin_on_owner", MUTEX_BYTES },
	/* POSIX semaphores. */
	{ "sem_wait", 16 },
	{ "sem_post", 16 },
	/* Go and Rust. */
	{ "sync.(*RWMutex)", 24 },
	{ "sync.(*Mutex)", 8 },
	{ "::RwLock", 8 },
};

static size_t function_lock_bytes(const struct function *function)
{
	for (size_t i = 0; function->name && i < ARRAY_SIZE(lock_kinds); i++)
		if (strstr(function->name->str, lock_kinds[i].part))
			return lock_kinds[i].bytes;
	return 0;
}

/* The size of the lock that @touch is in, or 0. */
static size_t touch_lock_bytes(const struct touch *touch)
{
	const struct code *code = touch->code;
	const char *file = code->function->dso ? basename(code->function->dso->str) : "";
	size_t bytes = function_lock_bytes(code->function);

	for (size_t i = 0; i < code->n_inlined && !bytes; i++)
		bytes = function_lock_bytes(code->inlined[i].function);
	/* Where the C library's symbols are not at hand, its locked accesses stand for a mutex. */
	if (!code->function->name && touch->locked &&
	    (startswith(file, "libc.so") || startswith(file, "libc-") ||
	     startswith(file, "libpthread")))
		return MUTEX_BYTES;
	return bytes;
}

/* Two globals are never one lock. */
static bool same_object(const struct object *a, const struct object *b)
{
	return a == b || a->kind != OBJECT_GLOBAL || b->kind != OBJECT_GLOBAL;
}

/* Whether two offsets of a line that have the same @access lie in one naturally aligned scalar. */
static bool is_one_scalar(const struct typed_access *access, size_t a, size_t b)
{
	return access->size && access->size <= sizeof(uint64_t) &&
	       a / access->size == b / access->size;
}

/*
 * An offset takes in those that all its accesses cover, as when the compiler has made one wide
 * store of two narrow ones. A rare wide access, such as a memset(), does not join fields that way.
 */
static void join_covered(const struct cache_line *line, struct judgement *judgement)
{
	size_t widths[LINE_BYTES] = { 0 }, start = 0, end = 0;

	for (const struct touch *touch = line->touches; touch; touch = touch->next) {
		const size_t width = (touch->exact ? code_access_size(touch->code) : 0) ?: 1;

		widths[touch->offset] = MIN(widths[touch->offset] ?: width, width);
	}
	for (size_t offset = 0; offset < LINE_BYTES; offset++) {
		uint8_t *own = &judgement->offsets[offset].start;

		if (offset < end && *own == offset && !(judgement->locks & BIT(offset)))
			*own = (uint8_t)start;
		else
			*own = judgement->offsets[*own].start;
		if (offset + widths[offset] > end) {
			start = *own;
			end = offset + widths[offset];
		}
	}
}

void locks_find(const struct cache_line *line, struct judgement *judgement)
{
	const struct object *objects[LINE_BYTES] = { 0 };
	const struct typed_access *members[LINE_BYTES] = { 0 };
	size_t sizes[LINE_BYTES] = { 0 }, start = 0, end = 0, last = 0;

	for (const struct touch *touch = line->touches; touch; touch = touch->next) {
		const size_t bytes = touch_lock_bytes(touch);

		sizes[touch->offset] = MAX(sizes[touch->offset], bytes);
		objects[touch->offset] = touch->datum.object;
		members[touch->offset] = touch->access ?: members[touch->offset];
	}
	for (size_t offset = 0; offset < LINE_BYTES; offset++) {
		if (members[offset] && offset >= end && members[last] == members[offset] &&
		    last != offset && is_one_scalar(members[offset], last, offset)) {
			judgement->offsets[offset].start = judgement->offsets[last].start;
			continue;
		}
		last = members[offset] ? offset : last;
		if (offset >= end ||
		    (objects[offset] && !same_object(objects[offset], objects[start]))) {
			start = offset;
			end = offset + sizes[offset];
		}
		judgement->offsets[offset].start = (uint8_t)start;
		judgement->locks |= offset < end ? BIT(offset) : 0;
	}
	join_covered(line, judgement);
}
