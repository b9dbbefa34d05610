// SPDX-License-Identifier: MIT
/* The verdicts of the sharing report, and the evidence that each needs. */
#include "fixture.h"

#define WATCHED "mem:stats:w"

/* @n times: a load that finds the line modified, and a store. */
static void update(struct fixture *f, size_t n, uint32_t tid, uint64_t offset)
{
	PUT(f, n, tid, DATA + offset, LOAD_HITM);
	PUT(f, n, tid, DATA + offset, STORE);
}

static void alternate(struct fixture *f, size_t n, uint32_t a, uint64_t at_a, uint32_t b,
		      uint64_t at_b)
{
	while (n--) {
		PUT(f, 1, a, DATA + at_a, .event = WATCHED);
		PUT(f, 1, b, DATA + at_b, .event = WATCHED);
	}
}

static void thread_exit(struct fixture *f, uint32_t tid)
{
	put_json(f, "{'type':'task','change':'exit','time':%ju,'pid':%d,'tid':%u}",
		 (uintmax_t)f->time + 1, PID, tid);
}

/* Such as "both: 0 true sharing, 16 false sharing" for the first line; or "". */
static const char *verdicts(struct fixture *f)
{
	struct json_object *offsets;
	static char text[1024];
	int len;

	ask(f, REPORT_SHARING);
	if (json_pointer_get(f->answer, "/lines/0/offsets", &offsets) < 0)
		return "";
	len = sprintf(text, "%s", at(f, "/lines/0/verdict"));
	for (size_t i = 0; i < json_length(offsets); i++) {
		struct json_object *offset = json_object_array_get_idx(offsets, i);

		len += sprintf(text + len, "%s %d %s", i ? "," : ":",
			       (int)json_get_uint(offset, "offset"),
			       json_get_string(offset, "verdict"));
	}
	return text;
}

#define FALSE_PAIR "false sharing: 0 false sharing, 8 false sharing"

static void test_writes_in_phases_do_not_contend(void **state)
{
	struct fixture *f = *state;

	for (uint32_t phase = 0; phase < 4; phase++)
		PUT(f, 100, 101 + phase % 2, DATA + 8 * (uint64_t)(phase % 2), .event = WATCHED);
	for (uint32_t tid = 200; tid < 250; tid++)
		PUT(f, 100, tid, DATA, .event = WATCHED);
	assert_string_equal(verdicts(f), "");
	assert_says(at(f, "/summary"), "No contention");
}

static void test_a_later_writer_does_not_make_it_true_sharing(void **state)
{
	struct fixture *f = *state;

	alternate(f, 50, 101, 0, 102, 8);
	alternate(f, 50, 103, 0, 104, 8);
	assert_string_equal(verdicts(f), FALSE_PAIR);
}

static void test_sampled_threads_contend_only_at_the_same_time(void **state)
{
	struct fixture *f = *state;

	update(f, 50, 101, 0);
	thread_exit(f, 101);
	update(f, 50, 102, 8);
	f->time += NS_PER_S;
	update(f, 50, 103, 0);
	assert_string_equal(verdicts(f), "");
	assert_says(at(f, "/summary"), "no two threads used such a line at the same time");

	update(f, 50, 104, 8);
	assert_string_equal(verdicts(f), FALSE_PAIR);
}

static void test_stray_hitm_earn_no_verdict(void **state)
{
	struct fixture *f = *state;

	update(f, 2, 101, 0);
	update(f, 1, 102, 8);
	assert_string_equal(verdicts(f), "");
	assert_string_equal(at(f, "/summary"),
			    "No verdict: 3 of 3 loads hit a line that another core "
			    "had modified (HitM), but too few in any one line. Run longer, or "
			    "sample more often, as with -c 503.");
	update(f, 5, 102, 8);
	assert_string_equal(verdicts(f), FALSE_PAIR);

	PUT(f, 5000, 101, DATA + 4096, LOAD_L1);
	assert_string_equal(verdicts(f), "");
	update(f, 10, 101, 0);
	update(f, 10, 102, 8);
	assert_string_equal(verdicts(f), FALSE_PAIR);
}

static void test_a_stray_offset_earns_no_verdict(void **state)
{
	struct fixture *f = *state;

	update(f, 100, 101, 0);
	update(f, 1, 103, 16);
	PUT(f, 40, 104, DATA + 24, LOAD_L1);
	update(f, 100, 102, 0);
	assert_string_equal(verdicts(f), "true sharing: 0 true sharing, 16 none, 24 none");
	assert_silent(at(f, "/summary"), "apart");
}

static void test_loads_alone_do_not_tell_who_writes(void **state)
{
	struct fixture *f = *state;

	for (uint32_t tid = 101; tid <= 103; tid++)
		PUT(f, 30, tid, DATA, LOAD_HITM);
	PUT(f, 30, 104, DATA + 8, LOAD_L1);
	assert_string_equal(verdicts(f), "unknown: 0 unknown, 8 none");
	assert_says(limits_of(f, "method"), "No stores were sampled");

	PUT(f, 30, 104, DATA + 8, STORE);
	assert_string_equal(verdicts(f), FALSE_PAIR);
}

static void test_loads_alone_do_not_clear_what_a_lock_guards(void **state)
{
	struct fixture *f = *state;

	for (uint32_t tid = 101; tid <= 102; tid++) {
		PUT(f, 30, tid, DATA, LOCKED_HITM);
		PUT(f, 30, tid, DATA + 48, LOAD_HITM);
	}
	assert_string_equal(verdicts(f), "true sharing: 0 true sharing, 48 unknown");
}

static void test_a_store_that_is_marked_as_a_load_writes(void **state)
{
	struct fixture *f = *state;

	PUT(f, 30, 101, DATA, LOAD_HITM);
	PUT(f, 30, 102, DATA, LOAD_HITM);
	PUT(f, 30, 104, DATA + 8, LOAD_L1, .event = "cpu_atom/mem-stores/");
	assert_string_equal(verdicts(f), FALSE_PAIR);
}

static void take_mutex(struct fixture *f, uint32_t tid, uint64_t offset)
{
	PUT(f, 20, tid, DATA + offset, LOCKED_HITM, .sym = "___pthread_mutex_lock");
	PUT(f, 20, tid, DATA + offset + 8, STORE);
	PUT(f, 40, tid, DATA + offset + 16, LOAD_HITM, .sym = "___pthread_mutex_lock");
}

static void test_the_offsets_of_a_lock_are_one_thing(void **state)
{
	struct fixture *f = *state;

	take_mutex(f, 101, 0);
	take_mutex(f, 102, 0);
	assert_string_equal(verdicts(f),
			    "true sharing: 0 true sharing, 8 true sharing, 16 true sharing");
	assert_at(f, "/lines/0/offsets/2/lock", "0");
	assert_says(at(f, "/summary"),
		    "of the lock at [anon:0x10000000]+0x0: threads take the same");
	assert_silent(at(f, "/summary"), "apart");
}

static void test_two_locks_share_a_line_falsely(void **state)
{
	struct fixture *f = *state;

	take_mutex(f, 101, 0);
	take_mutex(f, 102, 40);
	assert_says(verdicts(f), "false sharing: ");
	assert_says(at(f, "/summary"), "+0x0 and the lock at [anon:0x10000000]+0x28: ");
}

static void test_lines_rank_by_their_estimate(void **state)
{
	struct fixture *f = *state;

	for (uint32_t tid = 101; tid <= 102; tid++) {
		PUT(f, 100, tid, DATA, LOCKED_HITM, .period = 1);
		PUT(f, 10, tid, DATA + 64, LOCKED_HITM, .period = 90);
	}
	ask(f, REPORT_SHARING);
	assert_at(f, "/lines/0/hitm", "20");
	assert_at(f, "/lines/0/hitm_estimate", "1800");
	assert_at(f, "/lines/0/hitm_share", "0.9");
}

static void test_an_exiting_thread_is_no_second_thread(void **state)
{
	struct fixture *f = *state;

	update(f, 50, 101, 0);
	update(f, 50, 102, 8);
	update(f, 50, 0, 8);
	assert_string_equal(verdicts(f), FALSE_PAIR);
}

static void put_ibs(struct fixture *f, int model)
{
	put_json(f,
		 "{'type':'header','format':1,'source':'perf','clock':'monotonic',"
		 "'cpu':{'vendor':'AuthenticAMD','family':25,'model':%d}}",
		 model);
	PUT(f, 500, 101, DATA, IBS_L3);
	ask(f, REPORT_SHARING);
}

static void test_zen3_cannot_show_sharing(void **state)
{
	put_ibs(*state, 0x21);
	assert_says(at(*state, "/summary"), "cannot show sharing");
	assert_says(limits_of(*state, "method"), "HitM cannot be seen");
}

static void test_zen4_can_show_that_there_is_none(void **state)
{
	put_ibs(*state, 0x11);
	assert_says(at(*state, "/summary"), "No contention");
}

static void test_a_few_loads_clear_nothing(void **state)
{
	struct fixture *f = *state;

	PUT(f, 499, 101, DATA, LOAD_L1);
	assert_string_equal(verdicts(f), "");
	assert_says(at(f, "/summary"), "No verdict: none of 499 loads");
	PUT(f, 1, 101, DATA, LOAD_L1);
	assert_string_equal(verdicts(f), "");
	assert_says(at(f, "/summary"), "No contention: none of 500 loads");
}

static void test_threads_that_only_store_to_one_line_are_not_cleared(void **state)
{
	struct fixture *f = *state;

	PUT(f, 5000, 101, DATA + 4096, LOAD_L1);
	PUT(f, 10, 101, DATA, STORE);
	PUT(f, 10, 102, DATA + 8, STORE);
	assert_string_equal(verdicts(f), "");
	assert_says(at(f, "/summary"), "No contention");

	PUT(f, 10, 101, DATA, STORE);
	assert_string_equal(verdicts(f), "");
	assert_says(at(f, "/summary"), "No verdict");
	assert_says(at(f, "/summary"), "while another used its line, 0x10000000.");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_writes_in_phases_do_not_contend),
		TEST(test_a_later_writer_does_not_make_it_true_sharing),
		TEST(test_sampled_threads_contend_only_at_the_same_time),
		TEST(test_stray_hitm_earn_no_verdict),
		TEST(test_a_stray_offset_earns_no_verdict),
		TEST(test_loads_alone_do_not_tell_who_writes),
		TEST(test_loads_alone_do_not_clear_what_a_lock_guards),
		TEST(test_a_store_that_is_marked_as_a_load_writes),
		TEST(test_the_offsets_of_a_lock_are_one_thing),
		TEST(test_two_locks_share_a_line_falsely),
		TEST(test_lines_rank_by_their_estimate),
		TEST(test_an_exiting_thread_is_no_second_thread),
		TEST(test_a_few_loads_clear_nothing),
		TEST(test_threads_that_only_store_to_one_line_are_not_cleared),
		TEST(test_zen3_cannot_show_sharing),
		TEST(test_zen4_can_show_that_there_is_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
