/* SPDX-License-Identifier: MIT */
/* A heap in which every access is a page fault, and a log of what truly lies where. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The memory is zeroed, and never used again. */
void *arena_alloc(size_t size, size_t alignment);
/* Turns the faults on or off. */
void arena_trace(int on);
/* Prints one right name for these bytes. A '*' in @type or @member stands for any text. */
void arena_log(const volatile void *address, size_t size, const char *type, const char *member,
	       size_t index);

#ifdef __cplusplus
}
#endif

#define WAY __attribute__((noinline))
#define LOG(type, object, member) \
	arena_log(&(object)->member, sizeof((object)->member), type, #member, 0)
/* '#' in @name stands for the index. */
#define LOG_AS(type, lvalue, name, index) arena_log(&(lvalue), sizeof(lvalue), type, name, index)
