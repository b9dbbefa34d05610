/* SPDX-License-Identifier: MIT */
/* What the files of the preloaded library share. None of this allocates, locks or changes errno. */
#pragma once

#include <dlfcn.h>

#include "preload/log.h"

#define EXPORT __attribute__((visibility("default")))

/* The registers of a hook's caller, from which a walk up the stack starts. */
struct caller_frame {
	const uintptr_t *sp; /* the return address lies below it */
	uintptr_t bp;
};

/* Asking for it makes the compiler give this one function a frame pointer. */
#define CALLER                                                                     \
	((struct caller_frame){ (const uintptr_t *)__builtin_frame_address(0) + 2, \
				*(const uintptr_t *)__builtin_frame_address(0) })

/* Finds the allocator and the log, once. False while that is under way. */
bool hooks_start(void);
/* Whether @function is in the same library as the malloc that the hooks call. */
bool hooks_is_allocator(void *function);
void operators_start(void);
void exec_start(void);

void writer_start(bool own_malloc);
/* Where the log is mapped, or NULL. */
const struct heap_log *writer_log(void);
/* Both take NULL. The first returns @object. */
void *writer_allocated(void *object, size_t size, struct caller_frame frame);
void writer_freeing(const void *object);
/* Whether dsctl has found that this return address is a site. */
__attribute__((cold)) bool writer_is_stop(uintptr_t address);
void writer_allocating(struct caller_frame frame);

#define LARGE_BYTES (32 * KIB)

/* For a hook: logs @call, which allocates @size bytes, and gives its result. */
#define LOGGED(call, size)                            \
	({                                            \
		if (unlikely((size) >= LARGE_BYTES))  \
			writer_allocating(CALLER);    \
		writer_allocated(call, size, CALLER); \
	})
