/* SPDX-License-Identifier: MIT */
/* PEBS records of formats 0 to 6 and 15. All input is 8-byte aligned. */
#pragma once

#include "decode/ds/memory.h"
#include "record/record.h"

#define PEBS_ARCHITECTURAL 15 /* the format; the driver has joined each record's fragments */
#define PEBS_LBR_MAX 256
/* i is general-purpose counter i, and DSD_COUNTER_FIXED + j is fixed counter j. */
#define PEBS_COUNTERS 64

/* In perf's numbering: all but the segment registers, which no record holds. */
#define PEBS_GENERAL_REGS UINT64_C(0xff03ff)
#define PEBS_XMM_REGS (UINT64_MAX << REG_XMM0)

/* How to read the records of one event on one kind of core. */
struct pebs_layout {
	unsigned int format;
	bool exact; /* the record holds the address of the very instruction */
	uint64_t fields; /* those that are both wanted and defined */
	uint64_t regs; /* wanted, in perf's numbering */
	struct ds_memory memory;
	const struct text *const *counter_names; /* PEBS_COUNTERS of them, for `counts`; or NULL */
};

/* Room for a sample's arrays. */
struct pebs_scratch {
	uint64_t regs[64];
	struct lbr_entry lbr[PEBS_LBR_MAX];
	struct count counts[PEBS_COUNTERS];
};

static inline bool pebs_format_is_known(unsigned int format)
{
	return format <= 6 || format == PEBS_ARCHITECTURAL;
}

/* For event @config on @counter of @cpu, whose format is known. */
struct pebs_layout pebs_layout_of(const struct dsd_cpu_info *cpu, uint64_t config,
				  unsigned int counter, uint64_t fields, uint64_t regs);

/* The size of the record at @data; 0 if it is impossible, or longer than the @len bytes there. */
size_t pebs_record_size(unsigned int format, const void *data, size_t len);

/* The functions below take a record that pebs_record_size() has accepted. */

/* Formats 0 to 2 have no TSC. */
static inline bool pebs_record_tsc(unsigned int format, const void *data, uint64_t *ret)
{
	const size_t offset = format == 3 ? 0xc0 : format == PEBS_ARCHITECTURAL ? 0x20 : 0x18;

	if (format >= 3)
		*ret = ((const uint64_t *)data)[offset / 8];
	return format >= 3;
}

/* Whether a record can be of the counter with the @bit in the global status. */
bool pebs_record_is_of(unsigned int format, const void *data, uint64_t bit);

/* Adds ip, exact, mode and the layout's fields to @sample, which borrows from @scratch. */
void pebs_decode(const struct pebs_layout *layout, const void *data, struct pebs_scratch *scratch,
		 struct sample *sample);
