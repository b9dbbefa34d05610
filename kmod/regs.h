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
#define REG_LDLAT 0x3f6
#define REG_DS_AREA 0x600
#define REG_V6_COUNTER 0x1900 /* four numbers to a counter */
#define REG_V6_SELECT 0x1901
#define REG_V6_FIXED_COUNTER 0x1980

#define MISC_PERFMON BIT_ULL(7)
#define MISC_NO_BTS BIT_ULL(11)
#define MISC_NO_PEBS BIT_ULL(12)

#define SELECT_USER BIT_ULL(16)
#define SELECT_KERNEL BIT_ULL(17)
#define SELECT_ENABLE BIT_ULL(22)
#define SELECT_ADAPTIVE BIT_ULL(34)

#define FIXED0_KERNEL BIT_ULL(0)
#define FIXED0_USER BIT_ULL(1)
#define FIXED0_ADAPTIVE BIT_ULL(32)
#define FIXED_ANY_ENABLED 0x33333333

#define STATUS_PEBS BIT_ULL(62)
#define PEBS_ENABLE_LDLAT(counter) BIT_ULL(32 + (counter))
#define PEBS_ENABLE_PRECISE_STORE BIT_ULL(63)

#define DEBUGCTL_TRACE (BIT_ULL(6) | BIT_ULL(7))
#define DEBUGCTL_INTERRUPT BIT_ULL(8)
#define DEBUGCTL_SKIP_KERNEL BIT_ULL(9)
#define DEBUGCTL_SKIP_USER BIT_ULL(10)
#define DEBUGCTL_BTS_BITS GENMASK_ULL(10, 6)
#define DEBUGCTL_FREEZE_ON_PMI BIT_ULL(12)

#define LVTPC_NMI 0x400
#define LVTPC_MASKED BIT(16)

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
struct pebs_basic {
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

static inline u32 pebs_record_bytes(unsigned int format, u64 groups)
{
	static const u8 legacy[PEBS_ADAPTIVE] = { 144, 176, 192, 200 };

	if (format < PEBS_ADAPTIVE)
		return legacy[format];
	return sizeof(struct pebs_basic) + (groups & PEBS_MEMORY ? PEBS_MEMORY_BYTES : 0) +
	       (groups & PEBS_REGS ? PEBS_REGS_BYTES : 0);
}

#endif
