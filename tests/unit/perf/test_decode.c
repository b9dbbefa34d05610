// SPDX-License-Identifier: MIT
/* Records are written from the layouts in the kernel's perf_event.h, and decoded again. */
#include <sys/mman.h>

#include "../seeded.h"
#include "decode/perf.h"

#define PAIR(low, high) ((uint64_t)(low) | (uint64_t)(high) << 32)
#define BRANCH_COUNTERS BIT(19)

struct draft {
	uint64_t words[128];
	size_t n;
};

static struct perf_scratch scratch;
static struct record record;
static struct sample *const sample = &record.sample;
static struct perf_event_header *held;

#define ADD(draft, ...)                                                  \
	do {                                                             \
		const uint64_t more[] = { __VA_ARGS__ };                 \
		memcpy((draft)->words + (draft)->n, more, sizeof(more)); \
		(draft)->n += ARRAY_SIZE(more);                          \
	} while (0)

#define DRAFT(...) \
	(&(struct draft){ { __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }) / sizeof(uint64_t) })

/* In memory of its exact size, so that the sanitizers see any read past its end. */
static const struct perf_event_header *framed(uint32_t type, uint16_t misc,
					      const struct draft *draft)
{
	const uint16_t size = (uint16_t)(8 + 8 * draft->n);

	free(held);
	held = malloc(size);
	assert_non_null(held);
	*held = (struct perf_event_header){ type, misc, size };
	memcpy(held + 1, draft->words, 8 * draft->n);
	return held;
}

static int decode(const struct perf_layout *layout, uint16_t misc, const struct draft *draft)
{
	struct perf_layout prepared = *layout;

	perf_layout_prepare(&prepared);
	memset(&record, 0xa5, sizeof(record));
	return perf_decode_sample(&prepared, framed(PERF_RECORD_SAMPLE, misc, draft), &scratch,
				  &record);
}

#define LAYOUT(...) (&(struct perf_layout){ .attr = { __VA_ARGS__ } })

/* Adds the part for @bit if the event asks for it, and says which fields it gives. */
#define PART(bit, fields, ...)                   \
	do {                                     \
		if (type & PERF_SAMPLE_##bit) {  \
			ADD(draft, __VA_ARGS__); \
			has |= (fields);         \
		}                                \
	} while (0)

static uint64_t write_sample(struct draft *draft, uint64_t type)
{
	uint64_t has = HAS(MODE);

	PART(IDENTIFIER, 0, 90);
	PART(IP, HAS(IP), 1);
	PART(TID, HAS(PID) | HAS(TID), PAIR(2, 3));
	PART(TIME, HAS(TIME), 4);
	PART(ADDR, HAS(ADDR), 5);
	PART(ID, 0, 91);
	PART(STREAM_ID, 0, 92);
	PART(CPU, HAS(CPU), PAIR(6, 93));
	PART(PERIOD, HAS(PERIOD), 7);
	PART(READ, 0, 94);
	PART(CALLCHAIN, HAS(STACK), 3, PERF_CONTEXT_USER, 8, 9);
	PART(RAW, 0, PAIR(12, 95), 96);
	PART(BRANCH_STACK, HAS(LBR), 1, 10, 11, LBR_PREDICTED);
	PART(REGS_USER, HAS(REGS), PERF_SAMPLE_REGS_ABI_64, 12, 13);
	PART(STACK_USER, 0, 16, 97, 98, 16);
	PART(WEIGHT, HAS(LATENCY), 14);
	PART(WEIGHT_STRUCT, HAS(LATENCY) | HAS(INSTR_LATENCY) | HAS(RETIRE_LATENCY),
	     PAIR(14, 15 | 16 << 16));
	PART(DATA_SRC, HAS(MEM), 17);
	PART(TRANSACTION, 0, 0);
	PART(REGS_INTR, HAS(REGS), PERF_SAMPLE_REGS_ABI_64, 12, 13);
	PART(PHYS_ADDR, HAS(PHYS), 18);
	PART(CGROUP, 0, 99);
	PART(DATA_PAGE_SIZE, HAS(PAGE_SIZE), 19);
	PART(CODE_PAGE_SIZE, 0, 100);
	PART(AUX, 0, 8, 101);
	return has;
}

#define EXPECT(id, member, value)                                \
	do {                                                     \
		if (sample->has & HAS(id))                       \
			assert_int_equal(sample->member, value); \
	} while (0)

static void expect_values(void)
{
	EXPECT(IP, ip, 1);
	EXPECT(PID, pid, 2);
	EXPECT(TID, tid, 3);
	EXPECT(TIME, time, 4);
	EXPECT(ADDR, addr, 5);
	EXPECT(CPU, cpu, 6);
	EXPECT(PERIOD, period, 7);
	EXPECT(STACK, stack.n, 2);
	EXPECT(STACK, stack.at[1], 9);
	EXPECT(LBR, lbr.at[0].to, 11);
	EXPECT(REGS, regs.at[1], 13);
	EXPECT(LATENCY, latency, 14);
	EXPECT(INSTR_LATENCY, instr_latency, 15);
	EXPECT(RETIRE_LATENCY, retire_latency, 16);
	EXPECT(MEM, mem, 17);
	EXPECT(PHYS, phys, 18);
	EXPECT(PAGE_SIZE, page_size, 19);
}

static void every_layout_decodes_whole_and_not_when_cut(void **state)
{
	for (int round = 0; round < 5000; round++) {
		uint64_t type = random_word() & (2 * PERF_SAMPLE_WEIGHT_STRUCT - 1);
		struct perf_layout layout = { .attr = { .sample_regs_user = 5,
							.sample_regs_intr = 5 } };
		struct draft draft = { 0 };
		uint64_t has;

		for (int thinner = 0; thinner < round % 3; thinner++)
			type &= random_word();
		if (type & PERF_SAMPLE_WEIGHT_STRUCT)
			type &= ~(uint64_t)PERF_SAMPLE_WEIGHT;
		layout.attr.sample_type = type;
		has = write_sample(&draft, type);
		assert_int_equal(decode(&layout, MODE_USER, &draft), 0);
		assert_int_equal(sample->has, has);
		expect_values();

		if (draft.n) {
			draft.n = random_below((uint32_t)draft.n);
			assert_int_equal(decode(&layout, MODE_USER, &draft), -EBADMSG);
		}
	}
}

static void what_was_not_supplied_is_absent(void **state)
{
	const uint64_t type = PERF_SAMPLE_TID | PERF_SAMPLE_ADDR | PERF_SAMPLE_CALLCHAIN |
			      PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_WEIGHT_STRUCT |
			      PERF_SAMPLE_REGS_INTR | PERF_SAMPLE_PHYS_ADDR;

	assert_int_equal(decode(LAYOUT(.sample_type = type, .sample_regs_intr = 1, .freq = 1,
				       .sample_freq = 99),
				0, DRAFT(UINT64_MAX, 0, 1, PERF_CONTEXT_USER, 1, 0, 0, 0, 0, 0, 0)),
			 0);
	assert_int_equal(sample->has, 0);

	/* But a fault at address 0 is one, and a fixed period is known. */
	assert_int_equal(
		decode(LAYOUT(.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_PAGE_FAULTS,
			      .sample_type = PERF_SAMPLE_ADDR, .sample_period = 99),
		       0, DRAFT(0)),
		0);
	assert_int_equal(sample->has, HAS(ADDR) | HAS(PERIOD));
	assert_int_equal(sample->period, 99);
}

static void user_registers_are_not_those_of_a_kernel_sample(void **state)
{
	const struct perf_layout *layout =
		LAYOUT(.sample_type = PERF_SAMPLE_REGS_USER, .sample_regs_user = 1);

	assert_int_equal(decode(layout, MODE_KERNEL, DRAFT(PERF_SAMPLE_REGS_ABI_64, 7)), 0);
	assert_int_equal(sample->has, HAS(MODE));
}

static void the_weight_of_a_transaction_is_no_latency(void **state)
{
	const struct perf_layout *layout =
		LAYOUT(.sample_type = PERF_SAMPLE_WEIGHT | PERF_SAMPLE_TRANSACTION);

	assert_int_equal(decode(layout, 0, DRAFT(500, PERF_TXN_CONFLICT)), 0);
	assert_int_equal(sample->has, HAS(TSX) | HAS(TSX_CYCLES));
	assert_int_equal(sample->tsx_cycles, 500);
}

static void an_e_cores_store_is_no_load(void **state)
{
	const uint64_t load = PERF_MEM_S(OP, LOAD) | PERF_MEM_S(LVLNUM, L1);
	struct perf_layout *layout = LAYOUT(.type = 10, .config = 0x06d0, .precise_ip = 2,
					    .sample_type = PERF_SAMPLE_DATA_SRC);

	assert_int_equal(decode(layout, 0, DRAFT(load)), 0);
	assert_int_equal(sample->mem, PERF_MEM_S(OP, STORE) | PERF_MEM_S(LVLNUM, L1));
	layout->attr.config = 0x05d0;
	assert_int_equal(decode(layout, 0, DRAFT(load)), 0);
	assert_int_equal(sample->mem, load);
}

#define EXPECT_STACK(...)                                                      \
	do {                                                                   \
		const uint64_t frames[] = { __VA_ARGS__ };                     \
		assert_int_equal(sample->stack.n, ARRAY_SIZE(frames));         \
		assert_memory_equal(sample->stack.at, frames, sizeof(frames)); \
	} while (0)

static void a_precise_stack_begins_at_the_sample(void **state)
{
	const uint64_t user = PERF_CONTEXT_USER, kernel = PERF_CONTEXT_KERNEL;
	struct perf_layout *layout = LAYOUT(.type = PERF_TYPE_RAW, .precise_ip = 2,
					    .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_CALLCHAIN);

	assert_int_equal(decode(layout, MODE_USER, DRAFT(10, 3, user, 12, 50)), 0);
	EXPECT_STACK(10, 50);
	assert_int_equal(decode(layout, MODE_USER, DRAFT(10, 6, kernel, 90, 91, user, 12, 50)), 0);
	EXPECT_STACK(10, 50);
	assert_int_equal(decode(layout, MODE_KERNEL, DRAFT(89, 5, kernel, 90, 91, user, 12)), 0);
	EXPECT_STACK(89, 91, 12);
	assert_int_equal(decode(layout, MODE_KERNEL, DRAFT(89, 3, user, 12, 50)), 0);
	EXPECT_STACK(89, 12, 50);
	assert_int_equal(decode(layout, MODE_USER, DRAFT(10, 1, user)), 0);
	EXPECT_STACK(10);
	layout->attr.precise_ip = 0;
	assert_int_equal(decode(layout, MODE_USER, DRAFT(10, 3, user, 12, 50)), 0);
	EXPECT_STACK(12, 50);
}

static void branch_stacks_have_optional_parts(void **state)
{
	const struct perf_layout *layout =
		LAYOUT(.sample_type = PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_DATA_SRC,
		       .branch_sample_type = PERF_SAMPLE_BRANCH_HW_INDEX | BRANCH_COUNTERS);

	assert_int_equal(decode(layout, 0, DRAFT(1, 31, 10, 11, LBR_NO_TO | 1, 77, 17)), 0);
	assert_int_equal(sample->lbr.at[0].flags, 1);
	assert_int_equal(sample->mem, 17);
	assert_int_equal(decode(layout, 0, DRAFT(1, 31, 10, 11, 0, 17)), 0);
	assert_int_equal(sample->mem, 17);
	assert_int_equal(decode(layout, 0, DRAFT(0, 17)), 0);
	assert_int_equal(sample->has, HAS(MEM));
	assert_int_equal(decode(layout, 0, DRAFT(UINT64_MAX / 3 + 1, 0, 0, 0, 0)), -EBADMSG);
}

static int change(uint32_t type, uint16_t misc, struct draft *draft)
{
	const struct perf_layout *layout =
		LAYOUT(.sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_CPU, .sample_id_all = 1);

	ADD(draft, 1234, 3);
	return perf_decode_change(layout, framed(type, misc, draft), &scratch, &record);
}

static void tasks_are_decoded(void **state)
{
	assert_int_equal(
		change(PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, DRAFT(PAIR(7, 8), 'a')), 1);
	assert_int_equal(record.task.change, TASK_EXEC);
	assert_int_equal(record.task.time, 1234);
	assert_string_equal(record.task.comm, "a");

	assert_int_equal(change(PERF_RECORD_FORK, 0, DRAFT(PAIR(7, 1), PAIR(8, 2), 5)), 1);
	assert_int_equal(record.task.change, TASK_FORK);
	assert_int_equal(PAIR(record.task.pid, record.task.tid), PAIR(7, 8));
	assert_int_equal(PAIR(record.task.ppid, record.task.ptid), PAIR(1, 2));

	assert_int_equal(change(PERF_RECORD_EXIT, 0, DRAFT(UINT64_MAX, UINT64_MAX, 5)), 0);
	assert_int_equal(change(PERF_RECORD_FORK, 0, &(struct draft){ 0 }), -EBADMSG);
	assert_int_equal(change(PERF_RECORD_SWITCH, 0, &(struct draft){ 0 }), 0);
}

static void mappings_are_decoded(void **state)
{
	const uint64_t ids = PAIR(7, 8), prot = PAIR(PROT_READ | PROT_EXEC, MAP_SHARED);

	assert_int_equal(change(PERF_RECORD_MMAP2, MODE_USER,
				DRAFT(ids, 0x1000, 0x2000, 0x30, PAIR(8, 1), 99, 0, prot, '/')),
			 1);
	assert_int_equal(record.map.end, 0x3000);
	assert_int_equal(record.map.prot, MAP_PROT_KNOWN | MAP_READ | MAP_EXEC | MAP_IS_SHARED);
	assert_int_equal(record.map.id.inode, 99);

	assert_int_equal(change(PERF_RECORD_MMAP2, MODE_USER | PERF_RECORD_MISC_MMAP_BUILD_ID,
				DRAFT(ids, 0x1000, 0x2000, 0x30, PAIR(2, 0xcdab), 0, 0, prot, '/')),
			 1);
	assert_int_equal(record.map.id.build_id_len, 2);
	assert_memory_equal(record.map.id.build_id, "\xab\xcd", 2);
	assert_int_equal(change(PERF_RECORD_MMAP2, MODE_USER | PERF_RECORD_MISC_MMAP_BUILD_ID,
				DRAFT(ids, 0x1000, 0x2000, 0x30, 21, 0, 0, prot, '/')),
			 -EBADMSG);

	assert_int_equal(change(PERF_RECORD_MMAP, MODE_KERNEL, DRAFT(ids, BIT(63), ~0UL, 0, 'k')),
			 1);
	assert_int_equal(record.map.pid, KERNEL_PID);
	assert_int_equal(record.map.end, UINT64_MAX);
	assert_int_equal(change(PERF_RECORD_MMAP, MODE_GUEST_KERNEL, DRAFT(ids, 1, 1, 0, 'k')), 0);
}

static void noise_is_decoded_or_refused(void **state)
{
	for (int round = 0; round < 50000; round++) {
		const struct perf_layout *layout =
			LAYOUT(.sample_type = random_word() & random_word(),
			       .read_format = random_word(), .branch_sample_type = random_word(),
			       .sample_regs_user = random_number(),
			       .sample_regs_intr = random_number(), .sample_id_all = round % 2);
		struct draft draft = { .n = random_below(40) };
		int r;

		for (size_t i = 0; i < draft.n; i++)
			draft.words[i] = random_below(4) ? random_below(4) : random_number();
		r = decode(layout, (uint16_t)random_word(), &draft);
		assert_true(r == 0 || r == -EBADMSG);
		held->type = random_below(12);
		r = perf_decode_change(layout, held, &scratch, &record);
		assert_true(r == 0 || r == 1 || r == -EBADMSG);
	}
}

static int release(void **state)
{
	perf_scratch_done(&scratch);
	free(held);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_layout_decodes_whole_and_not_when_cut),
		cmocka_unit_test(what_was_not_supplied_is_absent),
		cmocka_unit_test(user_registers_are_not_those_of_a_kernel_sample),
		cmocka_unit_test(the_weight_of_a_transaction_is_no_latency),
		cmocka_unit_test(an_e_cores_store_is_no_load),
		cmocka_unit_test(a_precise_stack_begins_at_the_sample),
		cmocka_unit_test(branch_stacks_have_optional_parts),
		cmocka_unit_test(tasks_are_decoded),
		cmocka_unit_test(mappings_are_decoded),
		cmocka_unit_test(noise_is_decoded_or_refused),
	};

	return cmocka_run_group_tests(tests, NULL, release);
}
