/* SPDX-License-Identifier: MIT */
/*
 * Mends a fault of QEMU 7.2. The helpers of CMPXCHG8B and CMPXCHG16B compute the flags, but the
 * translator does not first store how. An operand of the instruction before can then end up in
 * EFLAGS, and an interrupt at that moment crashes the guest.
 */
#define gen_helper_cmpxchg8b_unlocked(...) \
	(gen_update_cc_op(s), gen_helper_cmpxchg8b_unlocked(__VA_ARGS__))
#define gen_helper_cmpxchg16b_unlocked(...) \
	(gen_update_cc_op(s), gen_helper_cmpxchg16b_unlocked(__VA_ARGS__))
