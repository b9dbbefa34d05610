// SPDX-License-Identifier: MIT
/* Records written out word by word from the offset tables of Intel's manual. */
#include "cpus.h"

#define AT(offset) [(offset) / 8]
#define ALWAYS (HAS(IP) | HAS(EXACT) | HAS(MODE))
#define LOAD (HAS(ADDR) | HAS(MEM) | HAS(LATENCY))
#define L3_HITM 0x10668800842

/* Formats 0 to 2 are its first 0x90, 0xb0 and 0xc0 bytes. */
/* clang-format off */
static const uint64_t format3[] = {
	AT(0x00) = 0x246, /* RFLAGS */
	AT(0x08) = 0x401005, /* RIP */
	AT(0x10) = 0xaa, /* RAX */
	AT(0x18) = 0xbb, /* RBX */
	AT(0x20) = 0xcc, /* RCX */
	AT(0x28) = 0xdd, /* RDX */
	AT(0x30) = 0x51, /* RSI */
	AT(0x38) = 0xd1, /* RDI */
	AT(0x40) = 0xb9, /* RBP */
	AT(0x48) = 0x59, /* RSP */
	AT(0x50) = 8, 9, 10, 11, 12, 13, 14, 15, /* R8 to R15 */
	AT(0x90) = 0x8, /* counters */
	AT(0x98) = 0x7f0000001040, /* address */
	AT(0xa0) = 0x7, /* data source */
	AT(0xa8) = 212, /* latency */
	AT(0xb0) = 0x401001, /* eventing IP */
	AT(0xb8) = 0, /* TSX */
	AT(0xc0) = 123456789, /* TSC */
};
/* clang-format on */

#define BASIC(header) (header), 0x401001, 0x8, 123456789
#define MEMORY(latency) 0x7f0000001040, 0x7, (latency), 0
/* RFLAGS, RIP, RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8 to R15. */
#define GENERAL                                                                                    \
	0x246, 0x401005, 0xaa, 0xcc, 0xdd, 0xbb, 0x59, 0xb9, 0x51, 0xd1, 8, 9, 10, 11, 12, 13, 14, \
		15

static struct pebs_scratch scratch;

/* Decodes a copy that ends where the record does, so that a sanitizer sees any read past it. */
static struct sample decode_with(const struct pebs_layout *layout, const uint64_t *words,
				 size_t size)
{
	CLEANUP(freep) void *copy = malloc(size);
	struct sample sample = {};

	assert_non_null(copy);
	memcpy(copy, words, size);
	assert_int_equal(pebs_record_size(layout->format, copy, size), size);
	assert_int_equal(pebs_record_size(layout->format, copy, size - 8), 0);
	pebs_decode(layout, copy, &scratch, &sample);
	return sample;
}

static struct sample decode(const struct dsd_cpu_info *cpu, uint64_t config, const uint64_t *words,
			    size_t size)
{
	struct pebs_layout layout = pebs_layout_of(cpu, config, 3, FIELDS_ALL, UINT64_MAX);

	return decode_with(&layout, words, size);
}

static uint64_t reg(const struct sample *sample, const char *name)
{
	const uint64_t *value = sample->regs.at;

	for (unsigned int i = 0; i < 64; i++) {
		if (!(sample->regs.mask & BIT(i)))
			continue;
		if (reg_names[i] && streq(reg_names[i], name))
			return *value;
		value++;
	}
	fail_msg("no register %s", name);
	return 0;
}

static void assert_general_regs(const struct sample *sample)
{
	static const struct {
		const char *name;
		uint64_t value;
	} expected[] = {
		{ "flags", 0x246 }, { "ax", 0xaa }, { "bx", 0xbb }, { "cx", 0xcc }, { "dx", 0xdd },
		{ "si", 0x51 },	    { "di", 0xd1 }, { "bp", 0xb9 }, { "sp", 0x59 }, { "r8", 8 },
		{ "r9", 9 },	    { "r10", 10 },  { "r11", 11 },  { "r12", 12 },  { "r13", 13 },
		{ "r14", 14 },	    { "r15", 15 },
	};

	assert_int_equal(__builtin_popcount((uint32_t)sample->regs.mask), 18);
	for (size_t i = 0; i < ARRAY_SIZE(expected); i++)
		assert_int_equal(reg(sample, expected[i].name), expected[i].value);
	assert_int_equal(reg(sample, "ip"), sample->ip);
}

static void test_format_0(void **state)
{
	struct dsd_cpu_info faulting = *CORE2;
	struct sample sample = decode(CORE2, 0x00c0, format3, 144);
	uint64_t tsc;

	assert_int_equal(sample.has, ALWAYS | HAS(REGS));
	assert_int_equal(sample.ip, 0x401005);
	assert_false(sample.exact);
	assert_int_equal(sample.mode, MODE_USER);
	assert_general_regs(&sample);
	assert_false(pebs_record_tsc(0, format3, &tsc));

	faulting.capabilities = 0;
	assert_true(decode(&faulting, 0x00c0, format3, 144).exact);
}

static void test_format_1(void **state)
{
	struct sample sample = decode(IVY_BRIDGE, 0x01cd, format3, 176);

	assert_int_equal(sample.has, ALWAYS | LOAD | HAS(REGS));
	assert_int_equal(sample.ip, 0x401005);
	assert_false(sample.exact);
	assert_int_equal(sample.addr, 0x7f0000001040);
	assert_int_equal(sample.mem, L3_HITM);
	assert_int_equal(sample.latency, 212);
	assert_general_regs(&sample);
}

static void test_formats_2_and_3(void **state)
{
	const struct sample samples[] = {
		decode(HASWELL, 0x01cd, format3, 192),
		decode(SKYLAKE_SP, 0x01cd, format3, 200),
	};
	uint64_t tsc = 0;

	for (size_t i = 0; i < ARRAY_SIZE(samples); i++) {
		assert_int_equal(samples[i].has, ALWAYS | LOAD | HAS(REGS));
		assert_int_equal(samples[i].ip, 0x401001);
		assert_true(samples[i].exact);
		assert_int_equal(samples[i].addr, 0x7f0000001040);
		assert_int_equal(samples[i].mem, L3_HITM);
		assert_int_equal(samples[i].latency, 212);
		assert_general_regs(&samples[i]);
	}
	assert_false(pebs_record_tsc(2, format3, &tsc));
	assert_true(pebs_record_tsc(3, format3, &tsc));
	assert_int_equal(tsc, 123456789);
}

static void test_basic_group(void **state)
{
	const uint64_t record[] = { 0x0020001100000000, 0xffffffff81000010, 0x8, 99 };
	struct sample sample = decode(ICE_LAKE, 0x01cd, record, 32);
	struct pebs_layout fixed = pebs_layout_of(GRANITE_RAPIDS, 0x0100, 32, FIELDS_ALL, 0);
	uint64_t tsc = 0;

	assert_int_equal(sample.has, ALWAYS);
	assert_int_equal(sample.ip, 0xffffffff81000010);
	assert_int_equal(sample.mode, MODE_KERNEL);
	assert_true(pebs_record_tsc(4, record, &tsc));
	assert_int_equal(tsc, 99);

	sample = decode(GRANITE_RAPIDS, 0x00c0, record, 32);
	assert_int_equal(sample.has, ALWAYS | HAS(RETIRE_LATENCY));
	assert_int_equal(sample.retire_latency, 0x11);
	assert_int_equal(decode_with(&fixed, record, 32).has, ALWAYS);
	fixed = pebs_layout_of(LUNAR_LAKE_P, 0x0100, 32, FIELDS_ALL, 0);
	assert_int_equal(decode_with(&fixed, record, 32).has, ALWAYS);
}

/* Ice Lake and Sapphire Rapids have the same format, and read this word differently. */
static void test_latency_is_split_by_model(void **state)
{
	const uint64_t record[] = { BASIC(0x0040000000000001), MEMORY(0xffff00d4000100e6) };
	const struct dsd_cpu_info *split[] = { SAPPHIRE_RAPIDS, GRANITE_RAPIDS, LUNAR_LAKE_P,
					       ALDER_LAKE_E,	SIERRA_FOREST,	LUNAR_LAKE_E };
	struct sample sample = decode(ICE_LAKE, 0x01cd, record, 64);

	assert_int_equal(sample.has, ALWAYS | LOAD);
	assert_int_equal(sample.latency, 0x100e6);
	for (size_t i = 0; i < ARRAY_SIZE(split); i++) {
		sample = decode(split[i], i < 3 ? 0x01cd : 0x05d0, record, 64);
		assert_int_equal(sample.has, ALWAYS | LOAD | HAS(INSTR_LATENCY));
		assert_int_equal(sample.latency, 0xd4);
		assert_int_equal(sample.instr_latency, 0xe6);
	}
}

static void test_registers_without_memory(void **state)
{
	const uint64_t record[] = { BASIC(0x00b0000000000002), GENERAL };
	struct sample sample = decode(ICE_LAKE, 0x81d0, record, 176);
	struct pebs_layout two = pebs_layout_of(ICE_LAKE, 0x81d0, 0, FIELDS_ALL, BIT(1) | BIT(23));

	assert_int_equal(sample.has, ALWAYS | HAS(REGS));
	assert_general_regs(&sample);

	sample = decode_with(&two, record, 176);
	assert_int_equal(sample.regs.mask, BIT(1) | BIT(23));
	assert_int_equal(sample.regs.at[0], 0xbb);
	assert_int_equal(sample.regs.at[1], 15);
}

static void test_every_group(void **state)
{
	/* clang-format off */
	static const uint64_t record[] = {
		AT(0x000) = BASIC(0x0250000902000000 | 0x3f), /* 592 bytes, 3 branches */
		AT(0x020) = MEMORY(0x000000d4000000e6),
		AT(0x040) = GENERAL,
		AT(0x0d0) = 0x1000, 0x1001, /* XMM0 */
		AT(0x1c0) = 0x1f00, 0x1f01, /* XMM15 */
		AT(0x1d0) = 0x401100, 0x401200, 0x8000000000000007, /* mispredicted, 7 cycles */
		AT(0x1e8) = 0x401300, 0x401400, 0x1f0000000000ffff,
		AT(0x200) = 0, 0, 0, /* never filled */
		AT(0x218) = 0x0000000100000009, 3, /* GP 0 and 3, fixed 0; metrics */
		AT(0x228) = 1000, 3000, 32000,
		AT(0x240) = 0xeeee, 0xeeee,
	};
	/* clang-format on */
	CLEANUP(text_unrefp) struct text *loads = text_new("loads", 5);
	CLEANUP(text_unrefp) struct text *fixed = text_new("instructions", 12);
	const struct text *names[PEBS_COUNTERS] = { [3] = loads, [32] = fixed };
	struct pebs_layout layout = pebs_layout_of(LUNAR_LAKE_P, 0x01cd, 3, FIELDS_ALL, UINT64_MAX);
	struct sample sample;

	layout.counter_names = names;
	sample = decode_with(&layout, record, 592);
	assert_int_equal(sample.has, ALWAYS | LOAD | HAS(INSTR_LATENCY) | HAS(RETIRE_LATENCY) |
					     HAS(REGS) | HAS(LBR) | HAS(COUNTS));
	assert_int_equal(sample.retire_latency, 9);
	assert_int_equal(sample.addr, 0x7f0000001040);
	assert_general_regs(&sample);
	assert_int_equal(sample.regs.mask >> REG_XMM0, UINT32_MAX);
	assert_int_equal(sample.regs.at[18], 0x1000);
	assert_int_equal(sample.regs.at[19], 0x1001);
	assert_int_equal(sample.regs.at[49], 0x1f01);

	assert_int_equal(sample.lbr.n, 2);
	assert_int_equal(sample.lbr.at[0].from, 0x401100);
	assert_int_equal(sample.lbr.at[0].to, 0x401200);
	assert_int_equal(sample.lbr.at[0].flags, LBR_MISPREDICTED | 7 << LBR_CYCLES_SHIFT);
	assert_int_equal(sample.lbr.at[1].flags, LBR_PREDICTED | 0xffff << LBR_CYCLES_SHIFT);

	assert_int_equal(sample.counts.n, 2);
	assert_ptr_equal(sample.counts.at[0].event, loads);
	assert_int_equal(sample.counts.at[0].value, 3000);
	assert_ptr_equal(sample.counts.at[1].event, fixed);
	assert_int_equal(sample.counts.at[1].value, 32000);

	assert_int_equal(pebs_record_size(5, record, sizeof(record)), 0);
	layout = pebs_layout_of(LUNAR_LAKE_P, 0x01cd, 3, HAS(ADDR), UINT64_MAX);
	assert_int_equal(decode_with(&layout, record, 592).has, ALWAYS | HAS(ADDR));
}

static void test_architectural_pebs(void **state)
{
	/* clang-format off */
	uint64_t record[] = {
		AT(0x00) = 0xe000000040000120, /* basic, memory, registers; 64-bit mode; 288 bytes */
		AT(0x10) = 0x401001, 0x100000008, 123456789, 0x10009,
		AT(0x40) = 0x7f0000001040,
		AT(0x68) = 0x8, 0x000000d4000000e6, 0,
		AT(0x80) = GENERAL,
		AT(0x118) = 0,
	};
	/* clang-format on */
	static const uint64_t impossible[] = {
		0xe000000080000120, /* continued */
		0x6000000000000120, /* no basic group */
		0xe002000000000120, /* a group that the driver does not ask for */
		0xc000000000000120, /* more than its groups */
		0x0000000000000040, /* an empty fragment */
	};
	struct sample sample = decode(CLEARWATER_FOREST, 0x05d0, record, 288);
	uint64_t tsc = 0;

	assert_int_equal(sample.has,
			 ALWAYS | LOAD | HAS(INSTR_LATENCY) | HAS(RETIRE_LATENCY) | HAS(REGS));
	assert_true(sample.exact);
	assert_int_equal(sample.ip, 0x401001);
	assert_int_equal(sample.addr, 0x7f0000001040);
	assert_int_equal(sample.mem, L3_HITM);
	assert_int_equal(sample.latency, 0xd4);
	assert_int_equal(sample.instr_latency, 0xe6);
	assert_int_equal(sample.retire_latency, 9);
	assert_general_regs(&sample);
	assert_true(pebs_record_tsc(15, record, &tsc));
	assert_int_equal(tsc, 123456789);
	assert_true(pebs_record_is_of(15, record, BIT(32)) && pebs_record_is_of(15, record, 0x8));
	assert_false(pebs_record_is_of(15, record, 0x2));

	record[0] = 0x8000000000000040;
	record[0x28 / 8] = 9; /* not marked as valid */
	assert_int_equal(decode(CLEARWATER_FOREST, 0x05d0, record, 64).has, ALWAYS);
	for (size_t i = 0; i < ARRAY_SIZE(impossible); i++) {
		record[0] = impossible[i];
		assert_int_equal(pebs_record_size(15, record, sizeof(record)), 0);
	}
}

/* Rule 2. */
static void test_each_record_is_sized_from_its_own_header(void **state)
{
	/* clang-format off */
	static const uint64_t buffer[] = {
		BASIC(0x00d0000000000003), MEMORY(1), GENERAL,
		BASIC(0x0020000000000000),
		BASIC(0x0040000000000001), MEMORY(2),
		BASIC(0x00b0000000000002), GENERAL,
	};
	/* clang-format on */
	static const uint64_t largest[1232 / 8] = { 0x04d000001f00000f };
	static const size_t sizes[] = { 208, 32, 64, 176 };
	size_t at = 0;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); at += sizes[i++])
		assert_int_equal(pebs_record_size(4, buffer + at / 8, sizeof(buffer) - at),
				 sizes[i]);
	assert_int_equal(at, sizeof(buffer));
	assert_int_equal(pebs_record_size(4, largest, sizeof(largest)), 1232);
}

static void test_impossible_headers(void **state)
{
	static const uint64_t headers[] = {
		0, /* no size */
		0x0018000000000000, /* below the basic group */
		0x0024000000000000, /* no multiple of 8 */
		0x0040000000000000, /* more than its groups */
		0x0020000000000001, /* less than its groups */
		0x0020000000000040, /* a group that nobody knows */
		0x0020000000000010, /* counters without their masks */
		0x01d000000000000f, /* beyond the index */
	};
	uint64_t record[16] = {};

	for (size_t i = 0; i < ARRAY_SIZE(headers); i++) {
		record[0] = headers[i];
		assert_int_equal(pebs_record_size(6, record, sizeof(record)), 0);
	}
	record[0] = 0x0020000000000000;
	assert_int_equal(pebs_record_size(6, record, sizeof(record)), 32);
	assert_int_equal(pebs_record_size(7, record, sizeof(record)), 0);
	assert_int_equal(pebs_record_size(15, record, sizeof(record)), 0);
}

static void test_tsx(void **state)
{
	uint64_t fixed[ARRAY_SIZE(format3)];
	uint64_t adaptive[] = { BASIC(0x00d0000000000003), MEMORY(0), GENERAL };
	struct sample sample;

	memcpy(fixed, format3, sizeof(fixed));
	fixed[0xb8 / 8] = 0x0000003a00000500; /* RTM, asynchronous, retry, conflict; 1280 cycles */
	sample = decode(HASWELL, 0x04c9, fixed, 192);
	assert_int_equal(sample.has, ALWAYS | HAS(REGS) | HAS(TSX) | HAS(TSX_CYCLES));
	assert_int_equal(sample.tsx, 0x3a);
	assert_int_equal(sample.tsx_cycles, 1280);

	fixed[0x10 / 8] = adaptive[0x50 / 8] = 0x7f000001; /* xabort 0x7f */
	fixed[0xb8 / 8] = adaptive[0x38 / 8] = 0x0000000600000010;
	assert_int_equal(decode(HASWELL, 0x04c9, fixed, 192).tsx, 0x7f00000006);
	assert_int_equal(decode(ICE_LAKE, 0x04c9, adaptive, 208).tsx, 0x7f00000006);
	fixed[0xb8 / 8] = 0x0000000500000010; /* HLE has no code */
	assert_int_equal(decode(HASWELL, 0x04c8, fixed, 192).tsx, 0x5);
}

static bool is_of(unsigned int format, uint64_t field, uint64_t bit)
{
	uint64_t record[25] = {};

	record[format < 4 ? 0x90 / 8 : 16 / 8] = field;
	return pebs_record_is_of(format, record, bit);
}

static void test_the_counter_of_a_record(void **state)
{
	assert_true(is_of(0, 0x2, 0x1));
	assert_false(is_of(0, 0x2, 0x2));
	for (unsigned int format = 1; format <= 2; format++)
		assert_true(is_of(format, 0x4000000200000009, 0x8) && is_of(format, 0, 0x8));
	for (unsigned int format = 3; format <= 6; format++) {
		assert_true(is_of(format, 0x10000000b, 0x8) && is_of(format, 0x10000000b, BIT(32)));
		assert_false(is_of(format, 0x10000000b, 0x4) || is_of(format, 0, 0x8));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_format_0),
		cmocka_unit_test(test_format_1),
		cmocka_unit_test(test_formats_2_and_3),
		cmocka_unit_test(test_basic_group),
		cmocka_unit_test(test_latency_is_split_by_model),
		cmocka_unit_test(test_registers_without_memory),
		cmocka_unit_test(test_every_group),
		cmocka_unit_test(test_architectural_pebs),
		cmocka_unit_test(test_each_record_is_sized_from_its_own_header),
		cmocka_unit_test(test_impossible_headers),
		cmocka_unit_test(test_tsx),
		cmocka_unit_test(test_the_counter_of_a_record),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
