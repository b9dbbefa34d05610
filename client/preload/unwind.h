/* SPDX-License-Identifier: MIT */
/*
 * Walks up the calling thread's stack by .eh_frame, so it needs no frame pointers. It follows only
 * sp and bp, and keeps one rule for each return address: a frame costs a few nanoseconds, where
 * libgcc's own walk takes about a microsecond. The walk ends at a rule of any other form.
 */
#pragma once

#include "preload/private.h"

#define RULE_BITS 14
#define FRAME_BYTES_MAX (8 * MIB)

/*
 * A cached rule is one word, so that threads share the cache without a lock. From the top: what the
 * slot does not tell of the address (up to 35 bits), whether the base is bp (1), `bp` (8) and `cfa`
 * (20). Both count words, and a `cfa` of 0 ends the walk, as it does at a site.
 */
#define PACKED_BP_SHIFT 20
#define PACKED_BASE_SHIFT 28
#define PACKED_KEY_SHIFT 29

extern uint64_t unwind_rules[1 << RULE_BITS] __attribute__((visibility("hidden")));

__attribute__((cold)) uint64_t unwind_find_rule(uintptr_t return_address);
/* For when code has been unloaded. */
void unwind_forget(void);

static ALWAYS_INLINE uint64_t *rule_slot(uintptr_t address)
{
	return &unwind_rules[(address ^ address >> RULE_BITS) % ARRAY_SIZE(unwind_rules)];
}

static ALWAYS_INLINE uint64_t cache_rule(uintptr_t address, uint64_t rule)
{
	rule |= address >> RULE_BITS << PACKED_KEY_SHIFT;
	__atomic_store_n(rule_slot(address), rule, __ATOMIC_RELAXED);
	return rule;
}

static ALWAYS_INLINE uint64_t cached_rule(uintptr_t address)
{
	const uint64_t rule = __atomic_load_n(rule_slot(address), __ATOMIC_RELAXED);

	if (likely(rule >> PACKED_KEY_SHIFT == address >> RULE_BITS))
		return rule;
	return cache_rule(address, writer_is_stop(address) ? 0 : unwind_find_rule(address));
}

/* Stores the return addresses from @frame's up. Returns how many. */
static ALWAYS_INLINE size_t unwind_callers(struct caller_frame frame, uint64_t *to, size_t room)
{
	uintptr_t ip = frame.sp[-1], bp = frame.bp, sp = (uintptr_t)frame.sp;
	size_t n = 0;

	for (to[n++] = ip; n < room; to[n++] = ip) {
		const uint64_t rule = cached_rule(ip), size = rule % BIT(PACKED_BP_SHIFT) * 8;
		const uint64_t saved_bp = (uint64_t)(uint8_t)(rule >> PACKED_BP_SHIFT) * 8;
		const uintptr_t cfa = (rule & BIT(PACKED_BASE_SHIFT) ? bp : sp) + size;

		if (!size || cfa - sp - MAX(saved_bp, 8) > FRAME_BYTES_MAX || cfa % 8)
			break;
		ip = ((const uintptr_t *)cfa)[-1];
		bp = saved_bp ? *(const uintptr_t *)(cfa - saved_bp) : bp;
		sp = cfa;
		if (!ip)
			break;
	}
	return n;
}
