/* SPDX-License-Identifier: MIT */
#include "../record/random_record.h"
#include "../seeded.h"
#include "base/json.h"
#include "stream/balance.h"
#include "filter/view.h"

#define KERNEL "0xffffffff81000000"

static const struct view user_view = {
	.allowed = FIELDS_ALL & ~(HAS(PHYS) | HAS(NODE)),
	.kernel_start = KERNEL_START,
	.fields = FIELDS_ALL,
};

static void expect_seen(const char *members, const char *seen)
{
	CLEANUP(view_scratch_done) struct view_scratch scratch = { 0 };
	const struct record *record;
	char line[512];

	snprintf(line, sizeof(line), "{'type':'sample',%s}", members);
	record = parsed(line);
	assert_ptr_equal(view_sample(&VIEW_ALL, record, &scratch), record);
	snprintf(line, sizeof(line), "{'type':'sample',%s}", seen);
	assert_string_equal(encoded(view_sample(&user_view, record, &scratch)), quoted(line));
}

static void kernel_addresses_go_and_the_rest_stays(void **state)
{
	expect_seen("'mode':'kernel','ip':'" KERNEL
		    "','exact':true,'offset':'0x1','addr':'0x8','regs':{'ax':'0x1'}",
		    "'mode':'kernel','addr':'0x8'");
	expect_seen("'mode':'user','ip':'" KERNEL "','regs':{'ax':'0x1'}", "'mode':'user'");
	expect_seen("'ip':'0x1','addr':'" KERNEL "','phys':'0x2','node':0,'object':'x'",
		    "'ip':'0x1'");
	expect_seen("'pid':1,'regs':{'sp':'" KERNEL "'},'stack':['" KERNEL "']", "'pid':1");
	expect_seen("'pid':1,'user_regs':{'sp':'" KERNEL "'},'user_stack':'AAAA'", "'pid':1");
	expect_seen("'from':'" KERNEL "','to':'0x1'", "'to':'0x1'");
	expect_seen("'regs':{'ax':'0xffffffffffffffff'},'stack':['" KERNEL "','0x1']",
		    "'regs':{'ax':'0xffffffffffffffff'},'stack':['0x1']");
	expect_seen("'lbr':[{'from':'" KERNEL "','to':'0x1'},{'from':'" KERNEL "','to':'" KERNEL
		    "'},{'from':'0x2','to':'" KERNEL "'}]",
		    "'lbr':[{'to':'0x1'},{'from':'0x2'}]");
}

static void no_address_field_shows_the_kernel(void **state)
{
	CLEANUP(view_scratch_done) struct view_scratch scratch = { 0 };

	for (int round = 0; round < 3000; round++) {
		struct record *record = random_sample();
		CLEANUP(freep) char *before = NULL;
		const char *line;

		/* These hold any bits that the program or the hardware chose. */
		record->sample.has &= ~(HAS(REGS) | HAS(USER_REGS) | HAS(MEM) | HAS(TSX));
		before = strdup(encoded(record));
		line = encoded(view_sample(&user_view, record, &scratch));
		for (const char *hex = line; (hex = strstr(hex, "\"0x")); hex++)
			if (strtoull(hex + 1, NULL, 16) >= KERNEL_START)
				fail_msg("%.20s in %s", hex, line);
		assert_string_equal(encoded(record), before);
	}
}

static void a_filter_sees_only_what_its_reader_may(void **state)
{
	CLEANUP(view_scratch_done) struct view_scratch scratch = { 0 };
	CLEANUP(where_freep) struct where *where = NULL;
	struct view user = user_view, root = VIEW_ALL;
	const struct record *record =
		parsed("{'type':'sample','ip':'" KERNEL "','phys':'0x1','stack':['" KERNEL "']}");

	assert_int_equal(where_parse(&where, "ip > 1 or phys or stack > 1", NULL), 0);
	user.where = root.where = where;
	root.fields = HAS(PID);
	assert_null(view_sample(&user, record, &scratch));
	assert_non_null(view_sample(&root, record, &scratch));
}

static void kernel_mappings_and_raw_data_are_withheld(void **state)
{
	struct record map = { RECORD_MAP, .map = { .pid = 1, .start = 1, .end = 2 } };
	struct record raw = { RECORD_RAW };

	assert_true(view_allows(&user_view, &map));
	map.map.end = UINT64_MAX;
	assert_false(view_allows(&user_view, &map));
	map.map = (struct map_record){ .pid = KERNEL_PID, .start = 1, .end = 2 };
	assert_false(view_allows(&user_view, &map));
	assert_true(view_allows(&VIEW_ALL, &map));
	assert_false(view_allows(&VIEW_ALL, &raw));
}

static void the_books_balance(void **state)
{
	struct balance balance = { .produced = 10, .delivered = 7, .filtered = 3 }, back;
	CLEANUP(json_object_putp) struct json_object *end = NULL;

	balance_add_lost(&balance, &(struct lost_record){ .stage = STAGE_KERNEL, .count = 5 });
	assert_true(balance_holds(&balance) && !balance.inexact);
	balance_add_lost(&balance, &(struct lost_record){ .stage = STAGE_HARDWARE });

	end = balance_end(&balance, "stopped", NULL);
	assert_string_equal(
		encoded(&(struct record){ RECORD_END, .json = end }),
		quoted("{'type':'end','reason':'stopped','produced':15,'delivered':7,'filtered':3,"
		       "'lost':{'hardware':0,'kernel':5,'client':0},'exact':false}"));
	back = balance_from_json(end);
	assert_true(balance_holds(&back) && back.inexact && back.lost[STAGE_KERNEL] == 5);
	back.delivered++;
	assert_false(balance_holds(&back));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(kernel_addresses_go_and_the_rest_stays),
		cmocka_unit_test(no_address_field_shows_the_kernel),
		cmocka_unit_test(a_filter_sees_only_what_its_reader_may),
		cmocka_unit_test(kernel_mappings_and_raw_data_are_withheld),
		cmocka_unit_test(the_books_balance),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
