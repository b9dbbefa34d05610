// SPDX-License-Identifier: MIT
/* The self-test's workloads, and its judgement of samples that are right and that are wrong. */
#include <sys/mman.h>

#include "base/json.h"
#include "cpus.h"
#include "dsctl/selftest/trial.h"

#define MEMORY UINT64_C(0x7f0000000000)
#define L1_LOAD 0x10268100142
#define L2_LOAD 0x10468100442
#define RAM_LOAD 0x11a68201042
#define L1_STORE 0x1e05080144

static const struct trial *trial_named(const char *name)
{
	const struct trial *trial = trials;

	while (!streq(trial->name, name))
		trial++;
	return trial;
}

static struct record right_record(const struct trial *trial)
{
	const bool far = trial->expects & EXPECT_FAR;
	struct record record = { trial->expects & EXPECT_BRANCH ? RECORD_BRANCH : RECORD_SAMPLE };

	record.sample = (struct sample){
		.has = FIELDS_ALL,
		.pid = 7,
		.ip = (uintptr_t)trial_culprit(trial),
		.exact = true,
		.addr = MEMORY + TRIAL_LINE,
		.mem = trial->expects & EXPECT_STORE ? L1_STORE
		       : far			     ? RAM_LOAD
						     : L1_LOAD,
		.latency = far ? 250 : 6,
		.from = (uintptr_t)trial->loop->jump,
		.to = (uintptr_t)trial->loop->head,
	};
	return record;
}

/* @failures lists the checks that must fail on @n copies of @record. */
static void assert_failures(const struct trial *trial, const struct record *record, uint64_t n,
			    const char *failures)
{
	struct trial_counts counts = { trial, 7, MEMORY, TRIAL_PAGE };
	CLEANUP(json_object_putp)
	struct json_object *end = balance_end(&(struct balance){ n, n }, "exited", NULL);
	CLEANUP(buf_done) struct buf failed = {};
	CLEANUP(json_object_putp) struct json_object *checks = json_object_new_array();

	while (n--)
		trial_count(&counts, record);
	trial_count(&counts, &(struct record){ RECORD_END, .json = end });
	assert_int_equal(trial_judge(&counts, checks, ""), !*failures);
	json_for_each(check, checks)
		if (!streq(json_get_string(check, "verdict"), "passed"))
			buf_printf(&failed, "%s%s", failed.len ? " " : "",
				   json_get_string(check, "check"));
	assert_string_equal(buf_string(&failed), failures);
}

#define ASSERT_WITH(name, n, change, failures)                 \
	do {                                                   \
		const struct trial *trial = trial_named(name); \
		struct record record = right_record(trial);    \
		struct sample *s = &record.sample;             \
                                                               \
		(void)(change);                                \
		assert_failures(trial, &record, n, failures);  \
	} while (0)

static void test_right_samples_pass(void **state)
{
	for (const struct trial *trial = trials; trial->name; trial++) {
		struct record record = right_record(trial);

		assert_failures(trial, &record,
				trial->rounds / trial->period - !!(trial->expects & EXPECT_BRANCH),
				"");
	}
	ASSERT_WITH("chase-near", 50, (s->exact = false, s->ip = (uintptr_t)trial->loop->next), "");
	ASSERT_WITH("ibs-near", 50, s->has &= ~HAS(LATENCY), "");
	ASSERT_WITH("stores", 192, s->pid = 7, "");
}

static void test_wrong_samples_fail(void **state)
{
	ASSERT_WITH("chase-near", 0, s->pid = 7, "samples");
	ASSERT_WITH("chase-near", 50, s->pid = 8, "samples");
	ASSERT_WITH("chase-near", 50, s->ip = (uintptr_t)trial->loop->end, "samples");
	ASSERT_WITH("chase-near", 50, s->ip = (uintptr_t)trial->loop->next, "instruction");
	ASSERT_WITH("chase-near", 50, s->addr += 8, "address");
	ASSERT_WITH("chase-near", 50, s->addr += TRIAL_PAGE, "address");
	ASSERT_WITH("chase-near", 50, s->mem = L2_LOAD, "level");
	ASSERT_WITH("chase-near", 50, s->mem = L1_STORE, "level");
	ASSERT_WITH("chase-near", 50, s->latency = 250, "latency");
	ASSERT_WITH("chase-far", 50, (s->mem = L2_LOAD, s->latency = 14), "level latency");
	ASSERT_WITH("chase-far", 50, s->has = HAS(IP), "address level latency");
	ASSERT_WITH("ibs-near", 50, s->ip = (uintptr_t)trial->loop->next, "instruction");
	ASSERT_WITH("ibs-near", 50, (s->ip = (uintptr_t)trial->loop->next, s->mem = 1), "samples");
	ASSERT_WITH("ibs-near", 50, s->has = HAS(IP), "address level");
	ASSERT_WITH("ibs-far", 50, s->has &= ~HAS(LATENCY), "latency");
	ASSERT_WITH("stores", 199, s->mem = L1_LOAD, "level");
	ASSERT_WITH("stores", 180, s->pid = 7, "count");
	ASSERT_WITH("branches", 220, s->pid = 7, "count");
	ASSERT_WITH("trace", 19998, s->pid = 7, "count");
	ASSERT_WITH("trace", 19999, s->to++, "instruction");
}

static void test_the_workloads_do_what_is_expected_of_them(void **state)
{
	const size_t bytes = 16 * TRIAL_PAGE;
	char *memory =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t steps = 1;

	trial_run(trial_named("faults"), memory, bytes, 15);
	for (size_t page = 0; page < 16; page++)
		assert_int_equal(memory[page * TRIAL_PAGE], page < 15);

	trial_run(trial_named("stores"), memory, bytes, 2 * TRIAL_PAGE);
	for (size_t at = TRIAL_LINE; at < TRIAL_PAGE; at += TRIAL_LINE)
		assert_int_equal(*(uint64_t *)(memory + at), at);

	trial_run(trial_named("chase-far"), memory, bytes, 10);
	for (char *line = *(char **)memory; line != memory; line = *(char **)line)
		assert_in_range(++steps, 2, bytes / TRIAL_LINE);
	assert_int_equal(steps, bytes / TRIAL_LINE);

	assert_memory_equal(trial_named("chase-far")->loop->culprit, "\x48\x8b\x3f", 3);
	assert_int_equal(*trial_culprit(trial_named("trace")), 0x75); /* jnz */
	munmap(memory, bytes);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_right_samples_pass),
		cmocka_unit_test(test_wrong_samples_fail),
		cmocka_unit_test(test_the_workloads_do_what_is_expected_of_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
