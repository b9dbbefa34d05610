// SPDX-License-Identifier: MIT
/*
 * Formats 0 to 3 are each the one before with more words at the end. From format 4 a record is a
 * run of groups, and one buffer holds records of different sizes: nothing but a record's own
 * header says what it contains. Offsets are counted in 64-bit words.
 */
#include "decode/ds/pebs.h"

#define FORMAT_ADAPTIVE 4

enum {
	FIXED_RIP = 0x08 / 8,
	FIXED_RAX = 0x10 / 8,
	FIXED_STATUS = 0x90 / 8,
	FIXED_MEMORY = 0x98 / 8, /* address, source and latency, as in the memory group */
	FIXED_EVENTING_IP = 0xb0 / 8,
	FIXED_TSX = 0xb8 / 8,
};

enum {
	BASIC_HEADER,
	BASIC_IP,
	BASIC_COUNTERS,
	BASIC_TSC,
	BASIC_WORDS
};
enum {
	MEMORY_ADDRESS,
	MEMORY_SOURCE,
	MEMORY_LATENCY,
	MEMORY_TSX,
	MEMORY_WORDS
};
enum {
	LBR_FROM,
	LBR_TO,
	LBR_INFO,
	LBR_WORDS
};

/* Architectural PEBS: a header of two words and the basic group, then the others. */
enum {
	ARCH_HEADER,
	ARCH_IP = 2,
	ARCH_COUNTERS,
	ARCH_TSC,
	ARCH_RETIRE,
	ARCH_BASIC_WORDS = 8
};

#define ARCH_MEMORY_WORDS 8
#define ARCH_MEMORY_SOURCE 5 /* the address comes first; latency and the TSX word follow this */
#define ARCH_GENERAL_WORDS 20
#define ARCH_LONG_MODE BIT(30)
#define ARCH_GENERAL BIT(61)
#define ARCH_MEMORY BIT(62)
#define ARCH_BASIC BIT(63)
#define ARCH_RETIRE_VALID BIT(16)

#define GENERAL_WORDS 18
#define XMM_WORDS 32
#define COUNTERS_HEAD_WORDS 2

#define GROUP_MEMORY BIT(0)
#define GROUP_GENERAL BIT(1)
#define GROUP_XMM BIT(2)
#define GROUP_LBR BIT(3)
#define GROUP_COUNTERS (BIT(4) | BIT(5)) /* bit 5 alone brings the group, for its metrics */

#define HEADER_GROUPS(header) ((header)&0xffffff)
#define HEADER_LBR_ENTRIES(header) (((header) >> 24 & 0xff) + 1)
#define HEADER_RETIRE_LATENCY(header) ((header) >> 32 & 0xffff)
#define HEADER_SIZE(header) ((header) >> 48)

#define LBR_INFO_MISPREDICTED BIT(63)
#define LBR_INFO_IN_TRANSACTION BIT(62)
#define LBR_INFO_ABORT BIT(61)
#define TSX_RTM_ABORT BIT(1)

/* Where each register of perf's numbering lies: ax, bx, cx, dx, si, di, bp, sp, ip, flags; r8. */
static const uint8_t fixed_order[24] = {
	2, 3, 4, 5, 6, 7, 8, 9, 1, 0, [16] = 10, 11, 12, 13, 14, 15, 16, 17,
};
static const uint8_t group_order[24] = {
	2, 5, 3, 4, 8, 9, 7, 6, 1, 0, [16] = 10, 11, 12, 13, 14, 15, 16, 17,
};

#define SET(sample, id, member, value) ((sample)->member = (value), (sample)->has |= HAS(id))
/* For the fields in which the hardware writes 0 for "none". */
#define OFFER(sample, fields, id, member, value) \
	((sample)->member = (value), (sample)->has |= (sample)->member ? (fields)&HAS(id) : 0)

struct pebs_layout pebs_layout_of(const struct dsd_cpu_info *cpu, uint64_t config,
				  unsigned int counter, uint64_t fields, uint64_t regs)
{
	struct pebs_layout layout = {
		.format = cpu->pebs_format,
		.exact = cpu->pebs_format >= 2 || !(cpu->capabilities & DSD_CAP_TRAP),
		.regs = regs & (PEBS_GENERAL_REGS | PEBS_XMM_REGS),
		.memory = ds_memory_of(cpu, config),
	};
	uint64_t defined = layout.memory.fields | HAS(TSX) | HAS(TSX_CYCLES) | HAS(LBR) |
			   HAS(COUNTS) | (layout.regs ? HAS(REGS) : 0);

	/* Fixed counter 0 has no retire latency. An architectural record says if it has one. */
	if (layout.format == PEBS_ARCHITECTURAL ||
	    ((cpu->capabilities & DSD_CAP_TIMING) && counter != DSD_COUNTER_FIXED))
		defined |= HAS(RETIRE_LATENCY);
	layout.fields = fields & defined;
	return layout;
}

static inline size_t words_before_counters(uint64_t header)
{
	return BASIC_WORDS + (header & GROUP_MEMORY ? MEMORY_WORDS : 0) +
	       (header & GROUP_GENERAL ? GENERAL_WORDS : 0) + (header & GROUP_XMM ? XMM_WORDS : 0) +
	       (header & GROUP_LBR ? HEADER_LBR_ENTRIES(header) * LBR_WORDS : 0);
}

/* The group opens with the masks of the counters whose values follow, and of the metrics. */
static size_t counters_words(const uint64_t *group)
{
	return COUNTERS_HEAD_WORDS + (size_t)__builtin_popcountll(group[0]) +
	       ((uint32_t)group[1] == 3 ? 2 : 0);
}

static size_t arch_record_size(const uint64_t *words, size_t len)
{
	uint64_t header;
	size_t size;

	if (len < ARCH_BASIC_WORDS * sizeof(*words))
		return 0;
	header = words[ARCH_HEADER] & ~ARCH_LONG_MODE;
	size = sizeof(*words) * (ARCH_BASIC_WORDS + (header & ARCH_MEMORY ? ARCH_MEMORY_WORDS : 0) +
				 (header & ARCH_GENERAL ? ARCH_GENERAL_WORDS : 0));
	return (header & ~(ARCH_MEMORY | ARCH_GENERAL)) == (ARCH_BASIC | size) && size <= len ? size
											      : 0;
}

size_t pebs_record_size(unsigned int format, const void *data, size_t len)
{
	static const uint8_t fixed_sizes[FORMAT_ADAPTIVE] = { 144, 176, 192, 200 };
	const uint64_t known = GROUP_MEMORY | GROUP_GENERAL | GROUP_XMM | GROUP_LBR |
			       (format >= 6 ? GROUP_COUNTERS : 0);
	const uint64_t *words = data;
	uint64_t header;
	size_t size, n;

	if (format < FORMAT_ADAPTIVE)
		return fixed_sizes[format] <= len ? fixed_sizes[format] : 0;
	if (format == PEBS_ARCHITECTURAL)
		return arch_record_size(words, len);
	if (!pebs_format_is_known(format) || len < BASIC_WORDS * 8)
		return 0;

	header = words[BASIC_HEADER];
	size = HEADER_SIZE(header);
	if (size > len || (HEADER_GROUPS(header) & ~known))
		return 0;
	n = words_before_counters(header);
	if (header & GROUP_COUNTERS) {
		if ((n + COUNTERS_HEAD_WORDS) * 8 > size)
			return 0;
		n += counters_words(words + n);
	}
	return n * 8 == size ? size : 0;
}

bool pebs_record_is_of(unsigned int format, const void *data, uint64_t bit)
{
	const uint64_t *words = data;

	if (format == PEBS_ARCHITECTURAL)
		return words[ARCH_COUNTERS] & bit;
	if (format >= 3)
		return words[format < FORMAT_ADAPTIVE ? FIXED_STATUS : BASIC_COUNTERS] & bit;
	/* Format 0 has one counter. The next two copy the global status, which can be empty. */
	return format || bit == 1;
}

static inline void decode_memory(const struct pebs_layout *layout, const uint64_t *group,
				 struct sample *sample)
{
	const uint64_t fields = layout->fields, latency = group[MEMORY_LATENCY];

	OFFER(sample, fields, ADDR, addr, group[MEMORY_ADDRESS]);
	if (fields & HAS(MEM))
		SET(sample, MEM, mem, ds_memory_source(&layout->memory, group[MEMORY_SOURCE]));
	if (layout->memory.fields & HAS(INSTR_LATENCY)) {
		OFFER(sample, fields, INSTR_LATENCY, instr_latency, latency & 0xffff);
		OFFER(sample, fields, LATENCY, latency, latency >> 32 & 0xffff);
	} else {
		OFFER(sample, fields, LATENCY, latency, (uint32_t)latency);
	}
}

/* @rax is 0 if the record has no registers; an explicit abort then shows without its code. */
static inline void decode_tsx(uint64_t fields, uint64_t word, uint64_t rax, struct sample *sample)
{
	uint64_t flags = word >> 32 & 0xff;

	if (likely(!flags))
		return;
	if ((flags & TSX_RTM_ABORT) && (rax & 1))
		flags |= (rax >> 24 & 0xff) << 32;
	OFFER(sample, fields, TSX, tsx, flags);
	OFFER(sample, fields, TSX_CYCLES, tsx_cycles, (uint32_t)word);
}

/* Either source may be NULL. As with perf, `ip` among the registers is the sample's. */
static void decode_regs(uint64_t wanted, const uint64_t *general, const uint8_t *order,
			const uint64_t *xmm, uint64_t *values, struct sample *sample)
{
	const uint64_t mask =
		wanted & ((general ? PEBS_GENERAL_REGS : 0) | (xmm ? PEBS_XMM_REGS : 0));

	if (!mask)
		return;
	SET(sample, REGS, regs, ((struct sample_regs){ mask, values }));
	for (uint64_t rest = general ? mask & PEBS_GENERAL_REGS : 0; rest; rest &= rest - 1) {
		unsigned int reg = (unsigned int)__builtin_ctzll(rest);

		*values++ = reg == REG_IP ? sample->ip : general[order[reg]];
	}
	for (uint64_t rest = xmm ? mask >> REG_XMM0 : 0; rest; rest &= rest - 1)
		*values++ = xmm[__builtin_ctzll(rest)];
}

static void decode_lbr(const uint64_t *group, size_t n, struct lbr_entry *entries,
		       struct sample *sample)
{
	size_t kept = 0;

	for (; n--; group += LBR_WORDS) {
		const uint64_t info = group[LBR_INFO];

		entries[kept] = (struct lbr_entry){
			.from = group[LBR_FROM],
			.to = group[LBR_TO],
			.flags = (info & LBR_INFO_MISPREDICTED ? LBR_MISPREDICTED : LBR_PREDICTED) |
				 (info & LBR_INFO_IN_TRANSACTION ? BIT(2) : 0) |
				 (info & LBR_INFO_ABORT ? BIT(3) : 0) |
				 (info & 0xffff) << LBR_CYCLES_SHIFT,
		};
		kept += !lbr_is_empty(&entries[kept]);
	}
	if (kept)
		SET(sample, LBR, lbr, ((struct sample_lbr){ kept, entries }));
}

static void decode_counters(const uint64_t *group, const struct text *const *names,
			    struct count *counts, struct sample *sample)
{
	const uint64_t *value = group + COUNTERS_HEAD_WORDS;
	size_t n = 0;

	for (uint64_t rest = group[0]; rest; rest &= rest - 1) {
		counts[n] = (struct count){ names[__builtin_ctzll(rest)], *value++ };
		n += !!counts[n].event;
	}
	if (n)
		SET(sample, COUNTS, counts, ((struct sample_counts){ n, counts }));
}

static inline void decode_fixed(const struct pebs_layout *layout, const uint64_t *words,
				struct pebs_scratch *scratch, struct sample *sample)
{
	sample->ip = words[layout->format >= 2 ? FIXED_EVENTING_IP : FIXED_RIP];
	if (layout->format >= 1)
		decode_memory(layout, words + FIXED_MEMORY, sample);
	if (layout->format >= 2)
		decode_tsx(layout->fields, words[FIXED_TSX], words[FIXED_RAX], sample);
	if (layout->fields & HAS(REGS))
		decode_regs(layout->regs, words, fixed_order, NULL, scratch->regs, sample);
}

/* The group at *@next if the header announces it, which moves on by @words; else NULL. */
static inline const uint64_t *take_group(const uint64_t **next, bool present, size_t words)
{
	const uint64_t *group = *next;

	*next += present ? words : 0;
	return present ? group : NULL;
}

static inline void decode_adaptive(const struct pebs_layout *layout, const uint64_t *words,
				   struct pebs_scratch *scratch, struct sample *sample)
{
	const uint64_t header = words[BASIC_HEADER], fields = layout->fields;
	const size_t branches = HEADER_LBR_ENTRIES(header);
	const uint64_t *next = words + BASIC_WORDS;
	const uint64_t *memory = take_group(&next, header & GROUP_MEMORY, MEMORY_WORDS);
	const uint64_t *general = take_group(&next, header & GROUP_GENERAL, GENERAL_WORDS);
	const uint64_t *xmm = take_group(&next, header & GROUP_XMM, XMM_WORDS);
	const uint64_t *lbr = take_group(&next, header & GROUP_LBR, branches * LBR_WORDS);

	sample->ip = words[BASIC_IP];
	OFFER(sample, fields, RETIRE_LATENCY, retire_latency, HEADER_RETIRE_LATENCY(header));
	if (memory) {
		decode_memory(layout, memory, sample);
		decode_tsx(fields, memory[MEMORY_TSX], general ? general[group_order[0]] : 0,
			   sample);
	}
	if (fields & HAS(REGS))
		decode_regs(layout->regs, general, group_order, xmm, scratch->regs, sample);
	if (lbr && (fields & HAS(LBR)))
		decode_lbr(lbr, branches, scratch->lbr, sample);
	if ((header & GROUP_COUNTERS) && (fields & HAS(COUNTS)) && layout->counter_names)
		decode_counters(next, layout->counter_names, scratch->counts, sample);
}

static void decode_arch(const struct pebs_layout *layout, const uint64_t *words,
			struct pebs_scratch *scratch, struct sample *sample)
{
	const uint64_t header = words[ARCH_HEADER], fields = layout->fields;
	const uint64_t *next = words + ARCH_BASIC_WORDS;
	const uint64_t *memory = take_group(&next, header & ARCH_MEMORY, ARCH_MEMORY_WORDS);
	const uint64_t *general = take_group(&next, header & ARCH_GENERAL, ARCH_GENERAL_WORDS);

	sample->ip = words[ARCH_IP];
	if (words[ARCH_RETIRE] & ARCH_RETIRE_VALID)
		OFFER(sample, fields, RETIRE_LATENCY, retire_latency, words[ARCH_RETIRE] & 0xffff);
	if (memory) {
		const uint64_t *rest = memory + ARCH_MEMORY_SOURCE;

		decode_memory(layout, (const uint64_t[]){ memory[0], rest[0], rest[1] }, sample);
		decode_tsx(fields, rest[2], general ? general[group_order[0]] : 0, sample);
	}
	if (fields & HAS(REGS))
		decode_regs(layout->regs, general, group_order, NULL, scratch->regs, sample);
}

void pebs_decode(const struct pebs_layout *layout, const void *data, struct pebs_scratch *scratch,
		 struct sample *sample)
{
	if (layout->format < FORMAT_ADAPTIVE)
		decode_fixed(layout, data, scratch, sample);
	else if (layout->format == PEBS_ARCHITECTURAL)
		decode_arch(layout, data, scratch, sample);
	else
		decode_adaptive(layout, data, scratch, sample);
	sample->has |= HAS(IP);
	SET(sample, EXACT, exact, layout->exact);
	SET(sample, MODE, mode, sample->ip & BIT(63) ? MODE_KERNEL : MODE_USER);
}
