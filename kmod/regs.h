/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Intel's registers and Debug Store layouts, as far as the driver uses them. */
#ifndef DSD_REGS_H
#define DSD_REGS_H

#include <linux/bits.h>
#include <linux/types.h>

#define REG_COUNTER 0xc1
#define REG_SELECT 0x186
#define REG_MISC_ENABLE 0x1a0
#define REG_DEBUGCTL 0x1d9
#define REG_FIXED_COUNTER 0x309
#define REG_CAPABILITIES 0x345
#define REG_FIXED_CTRL 0x38d
#define REG_STATUS 0x38e
#define REG_GLOBAL_CTRL 0x38f
#define REG_STATUS_RESET 0x390
#define REG_PEBS_ENABLE 0x3f1
#define REG_DATA_CFG 0x3f2
#define REG_PEBS_BASE 0x3f4
#define REG_PEBS_INDEX 0x3f5
#define REG_LDLAT 0x3f6
#define REG_DS_AREA 0x600

/* Perfmon version 6 has four registers for each counter. Fixed counter j is number 32 + j. */
#define REG_V6_COUNTER(counter) (0x1900 + 4 * (counter))
#define V6_SELECT 1
#define V6_CFG_C 3

#define MISC_PERFMON BIT_ULL(7)
#define MISC_NO_BTS BIT_ULL(11)
#define MISC_NO_PEBS BIT_ULL(12)

#define SELECT_USER BIT_ULL(16)
#define SELECT_KERNEL BIT_ULL(17)
#define SELECT_ENABLE BIT_ULL(22)
#define SELECT_ADAPTIVE BIT_ULL(34)

/* FIXED_CTRL has these for each fixed counter, four bits apart. */
#define FIXED_COUNTERS 8
#define FIXED0_KERNEL BIT_ULL(0)
#define FIXED0_USER BIT_ULL(1)
#define FIXED0_LEVELS (FIXED0_KERNEL | FIXED0_USER)
#define FIXED0_INTERRUPT BIT_ULL(3)
#define FIXED0_ADAPTIVE BIT_ULL(32)
#define FIXED0_BITS (GENMASK_ULL(3, 0) | FIXED0_ADAPTIVE)

#define STATUS_ARCH_PEBS BIT_ULL(54)
#define STATUS_PEBS BIT_ULL(62)
#define PEBS_ENABLE_LDLAT(counter) BIT_ULL(32 + (counter))
#define PEBS_ENABLE_PRECISE_STORE BIT_ULL(63)

#define DEBUGCTL_TRACE (BIT_ULL(6) | BIT_ULL(7))
#define DEBUGCTL_INTERRUPT BIT_ULL(8)
#define DEBUGCTL_SKIP_KERNEL BIT_ULL(9)
#define DEBUGCTL_SKIP_USER BIT_ULL(10)
#define DEBUGCTL_BTS_BITS GENMASK_ULL(10, 6)
#define DEBUGCTL_FREEZE_ON_PMI BIT_ULL(12)

/* Both offsets of PEBS_INDEX are in bytes, as shifted here, and multiples of 16. */
#define INDEX_OFFSET GENMASK_ULL(26, 4)
#define INDEX_FULL BIT_ULL(31)
#define INDEX_ENABLE BIT_ULL(32)
#define INDEX_THRESHOLD_SHIFT 32

#define CFG_C_RELOAD GENMASK_ULL(31, 0)
#define CFG_C_ENABLE BIT_ULL(63)

struct ds_buffer {
	u64 base, index, maximum, threshold;
};

struct ds_area {
	struct ds_buffer bts, pebs;
	u64 reset[48];
};

#define DS_FIXED_RESET(format) ((format) >= 5 ? 32 : 8)

#define BTS_BYTES 24

/* Formats 0 to 3: each is a prefix of the next. */
struct pebs_legacy {
	u64 flags, rip;
	u64 regs[16];
	u64 counters, address, source, latency; /* from format 1 */
	u64 ip, tsx; /* from format 2 */
	u64 tsc; /* from format 3 */
};

/* Formats 4 to 6: the groups that the header names follow this one. */
struct adaptive_basic {
	u64 header, ip, counters, tsc;
};

#define PEBS_ADAPTIVE 4
#define PEBS_MEMORY BIT_ULL(0)
#define PEBS_MEMORY_BYTES 32
#define PEBS_REGS BIT_ULL(1)
#define PEBS_REGS_BYTES 144
#define PEBS_HEADER_GROUPS GENMASK_ULL(23, 0)
#define PEBS_HEADER_RETIRE GENMASK_ULL(47, 32)
#define PEBS_HEADER_SIZE_SHIFT 48

/*
 * Format 15, architectural PEBS. A record is one or more fragments, each a header and the groups
 * that it names, in this order. CFG_C asks for a group by the same bit.
 */
struct arch_header {
	u64 format, reserved;
};

struct arch_basic {
	u64 ip, counters, tsc, retire, reserved[2];
};

struct arch_memory {
	u64 address, reserved[4], source, latency, tsx;
};

struct arch_regs {
	u64 regs[PEBS_REGS_BYTES / 8], reserved[2];
};

#define PEBS_ARCHITECTURAL 15
#define ARCH_SIZE GENMASK_ULL(15, 0)
#define ARCH_CONTINUED BIT_ULL(31)
#define ARCH_GROUPS GENMASK_ULL(63, 32)
#define ARCH_REGS BIT_ULL(61)
#define ARCH_MEMORY BIT_ULL(62)
#define ARCH_BASIC BIT_ULL(63)
#define ARCH_RETIRE GENMASK_ULL(16, 0) /* the latency, and whether it is valid */

static inline bool pebs_is_adaptive(unsigned int format)
{
	return format >= PEBS_ADAPTIVE && format <= 6;
}

static inline u64 arch_groups(u64 groups)
{
	return (groups & PEBS_MEMORY ? ARCH_MEMORY : 0) | (groups & PEBS_REGS ? ARCH_REGS : 0);
}

static inline u32 arch_fragment_bytes(u64 format)
{
	return sizeof(struct arch_header) + (format & ARCH_BASIC ? sizeof(struct arch_basic) : 0) +
	       (format & ARCH_MEMORY ? sizeof(struct arch_memory) : 0) +
	       (format & ARCH_REGS ? sizeof(struct arch_regs) : 0);
}

static inline u32 pebs_record_bytes(unsigned int format, u64 groups)
{
	static const u8 legacy[PEBS_ADAPTIVE] = { 144, 176, 192, 200 };

	if (format < PEBS_ADAPTIVE)
		return legacy[format];
	if (format == PEBS_ARCHITECTURAL)
		return arch_fragment_bytes(ARCH_BASIC | arch_groups(groups));
	return sizeof(struct adaptive_basic) + (groups & PEBS_MEMORY ? PEBS_MEMORY_BYTES : 0) +
	       (groups & PEBS_REGS ? PEBS_REGS_BYTES : 0);
}

#endif
