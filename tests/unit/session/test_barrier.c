/* SPDX-License-Identifier: MIT */
/* Which generation gets a sample, around a reprogram. */
#include "script.h"

static struct client *root, *watcher;

static void start(const char *params)
{
	root = client_new(LEVEL_ROOT, 0);
	client_call(root, "start", params);
	watcher = client_watch(LEVEL_ROOT, 0, "'name':'s'");
}

/* One sample every two microseconds, stamped alike by the old events and the new. */
static void each_sample_is_delivered_once_or_falls_into_the_reported_gap(void **state)
{
	uint64_t made, gen = 1, next = 1, from = 0, cut = UINT64_MAX, last_old = 0, first_new = 0;
	struct json_object *json;

	start(CYCLES);
	script.open_steps = 1;
	script.slow_last_step = true;
	client_send(root, "set", "'name':'s','period':7");
	for (int turns = 0; script.n_open < 2; turns++) {
		assert_in_range(turns, 0, 1000);
		script_run(1);
	}
	assert_null(client_poll(root));
	for (made = 1; made <= 2000; made++)
		script_sample(made, 2 * made * NS_PER_US);
	client_read(root);
	script_run(NS_PER_S);

	while ((json = client_poll(watcher))) {
		const uint64_t time = json_get_uint(json, "time");

		if (json_has(json, "gap_ns")) {
			gen = 2;
			from = time;
			cut = time - json_get_uint(json, "gap_ns");
		} else if (json_has(json, "addr")) {
			const uint64_t addr = strtoull(json_get_string(json, "addr"), NULL, 16);

			assert_int_equal(json_get_uint(json, "gen"), gen);
			assert_int_equal(addr, next + (gen == 2 && !first_new ? 50 : 0));
			next = addr + 1;
			last_old = gen == 1 ? time : last_old;
			first_new = first_new ?: gen == 2 ? time : 0;
		}
	}
	assert_int_equal(next, made);
	assert_int_equal(from - cut, 100 * NS_PER_US);
	assert_in_range(cut - last_old, 1, 2 * NS_PER_US);
	assert_in_range(first_new - from, 0, 2 * NS_PER_US - 1);
}

static void what_is_in_the_rings_comes_before_the_new_config(void **state)
{
	start(CYCLES);
	script_sample(1, 0);
	script_lose(3);
	client_call(root, "set", "'name':'s','period':7");
	assert_story(watcher, "config:start 0x1 lost:3 config:set");
	assert_int_equal(script.n_open, 1);
}

static void events_that_do_not_fit_twice_close_first_and_roll_back(void **state)
{
	struct json_object *config;

	script.room = 1;
	start(CYCLES);
	script.open_steps = 20;
	client_call(root, "set", "'name':'s','period':7");
	assert_string_equal(client_story(watcher, &config), "config:start config:set");
	assert_in_range(json_get_uint(config, "gap_ns"), 20 * NS_PER_MS, 30 * NS_PER_MS);

	script.failing_opens = 1;
	assert_contains(client_refusal(root, "set", "'name':'s','period':9"), "the script says no");
	assert_string_equal(client_story(watcher, &config), "config:rollback");
	assert_contains(json_object_to_json_string(config), "\"period\": 7");

	script.failing_opens = 2;
	assert_contains(client_refusal(root, "set", "'name':'s','period':9"),
			"could not be opened again");
	assert_story(watcher, "error+");
}

static void sessions_that_start_at_once_share_one_sampler(void **state)
{
	struct client *first = client_new(LEVEL_GROUP, 7), *second = client_new(LEVEL_GROUP, 8);

	script.open_steps = 20;
	client_send(first, "start", LOADS);
	client_call(second, "start", LOADS);
	assert_true(json_has(client_read(first), "result"));
	assert_int_equal(script.n_open, 1);

	watcher = client_watch(LEVEL_GROUP, 8, "'name':'s'");
	client_call(first, "stop", "'name':'s'");
	script_sample(1, 0);
	client_call(second, "flush", "'name':'s'");
	assert_story(watcher, "config:start 0x1");
}

static void after_hotplug_all_who_share_scarce_events_move_together(void **state)
{
	struct client *other = client_new(LEVEL_GROUP, 7);

	script.room = 1;
	start(CYCLES);
	client_call(other, "start", CYCLES);
	client_call(other, "watch", "'name':'s'");
	script.cpu_returns = true;
	script_run(NS_PER_S);
	script_sample(1, 0);
	script_run(NS_PER_S);
	assert_story(watcher, "config:start config:hotplug 0x1");
	assert_story(other, "config:start config:hotplug 0x1");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(
			each_sample_is_delivered_once_or_falls_into_the_reported_gap, script_begin,
			script_end),
		cmocka_unit_test_setup_teardown(what_is_in_the_rings_comes_before_the_new_config,
						script_begin, script_end),
		cmocka_unit_test_setup_teardown(
			events_that_do_not_fit_twice_close_first_and_roll_back, script_begin,
			script_end),
		cmocka_unit_test_setup_teardown(sessions_that_start_at_once_share_one_sampler,
						script_begin, script_end),
		cmocka_unit_test_setup_teardown(
			after_hotplug_all_who_share_scarce_events_move_together, script_begin,
			script_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
