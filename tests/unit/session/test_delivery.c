/* SPDX-License-Identifier: MIT */
/* Queues, views and histories. */
#include "script.h"

static uint64_t lost_to_queue(struct json_object *end)
{
	return json_get_uint(json_get(end, "lost", json_type_object), "client");
}

/* Reads a stream to its end. Returns that, and counts the samples and the losses before it. */
static struct json_object *read_to_end(struct client *client, uint64_t *samples, uint64_t *lost)
{
	struct json_object *json;

	for (*samples = *lost = 0; !json_has(json = client_read(client), "delivered");) {
		*samples += json_has(json, "addr");
		*lost += json_get_uint(json, "count");
	}
	return json;
}

static void a_stalled_reader_loses_counted_samples_and_the_other_none(void **state)
{
	struct client *root = client_new(LEVEL_ROOT, 0), *stalled, *prompt;
	uint64_t samples, lost, seen = 0;
	struct json_object *end;

	script.config->limits.queue_size = 64 * KIB;
	client_call(root, "start", CYCLES);
	stalled = client_watch(LEVEL_ROOT, 0, "'name':'s'");
	prompt = client_watch(LEVEL_ROOT, 0, "'name':'s'");
	for (int round = 0; round < 80; round++) {
		for (int i = 0; i < 400; i++)
			script_sample(1, 0);
		script_run(10 * NS_PER_MS);
		for (struct json_object *json; (json = client_poll(prompt));)
			seen += json_has(json, "addr");
	}
	client_call(root, "stop", "'name':'s'");

	assert_int_equal(seen, 32000);
	assert_int_equal(lost_to_queue(read_to_end(prompt, &samples, &lost)), 0);
	end = read_to_end(stalled, &samples, &lost);
	assert_true(samples && lost);
	assert_int_equal(samples + lost, 32000);
	assert_int_equal(json_get_uint(end, "delivered"), samples);
	assert_int_equal(lost_to_queue(end), lost);
}

static void a_watcher_gets_what_passes_its_filter_from_its_request_to_its_duration(void **state)
{
	struct client *root = client_new(LEVEL_ROOT, 0), *watcher;
	struct json_object *end;

	client_call(root, "start", CYCLES);
	script_sample(2, 0);
	watcher = client_watch(LEVEL_ROOT, 0, "'name':'s','where':'addr > 1','duration':600");
	script_sample(1, 0);
	script_sample(3, 599 * NS_PER_S);
	script_sample(4, 602 * NS_PER_S);
	script_run(605 * NS_PER_S);
	assert_string_equal(client_story(watcher, &end), "config:start 0x3 end:duration");
	assert_int_equal(json_get_uint(end, "produced"), 2);
	assert_int_equal(json_get_uint(end, "filtered"), 1);
}

static void a_history_keeps_the_config_of_its_oldest_sample(void **state)
{
	struct client *root = client_new(LEVEL_ROOT, 0), *reader;

	client_call(root, "start", CYCLES ",'keep':60");
	script_sample(1, 0);
	client_call(root, "set", "'name':'s','period':7");
	script_run(100 * NS_PER_S);
	script_sample(2, 0);
	script_lose(5);
	client_call(root, "pause", "'name':'s'");
	client_call(root, "resume", "'name':'s'");
	script_sample(3, 0);

	reader = client_watch(LEVEL_ROOT, 0, "'name':'s','last':3600");
	script_run(NS_PER_S);
	assert_story(reader,
		     "config:set 0x2 lost:5 paused+ paused- config:resume 0x3 end:finished");
}

static void only_root_gets_a_kernel_address(void **state)
{
	struct client *root = client_new(LEVEL_ROOT, 0), *member, *all;
	struct json_object *json;

	client_call(root, "start", CYCLES);
	all = client_watch(LEVEL_ROOT, 0, "'name':'s'");
	member = client_watch(LEVEL_GROUP, 7, "'name':'0/s'");
	script_sample(UINT64_MAX, 0);
	client_call(root, "flush", "'name':'s'");
	assert_story(all, "config:start 0xffffffffffffffff");
	while (!streq(json_get_string(json = client_read(member), "type"), "sample"))
		continue;
	assert_false(json_has(json, "addr"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(
			a_stalled_reader_loses_counted_samples_and_the_other_none, script_begin,
			script_end),
		cmocka_unit_test_setup_teardown(
			a_watcher_gets_what_passes_its_filter_from_its_request_to_its_duration,
			script_begin, script_end),
		cmocka_unit_test_setup_teardown(a_history_keeps_the_config_of_its_oldest_sample,
						script_begin, script_end),
		cmocka_unit_test_setup_teardown(only_root_gets_a_kernel_address, script_begin,
						script_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
