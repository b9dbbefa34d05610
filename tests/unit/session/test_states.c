/* SPDX-License-Identifier: MIT */
/* A session's states, and changes that are under way while other things happen. */
#include "script.h"
#include "session/private.h"
#include "session/session.h"

static const char *state_of(struct json_object *status)
{
	return json_get_string(status, "state");
}

static struct json_object *list(struct client *client)
{
	return json_get(client_call(client, "status", ""), "sessions", json_type_array);
}

static void a_pause_gives_the_counters_back_and_is_counted_as_time(void **state)
{
	struct client *root = client_new(LEVEL_ROOT, 0), *watcher;
	struct json_object *status;

	client_call(root, "start", CYCLES);
	watcher = client_watch(LEVEL_ROOT, 0, "'name':'s'");
	script_sample(1, 0);
	assert_string_equal(state_of(client_call(root, "pause", "'name':'s'")), "paused");
	assert_int_equal(script.n_open, 0);
	script_run(3600 * NS_PER_S);
	assert_string_equal(state_of(client_call(root, "set", "'name':'s','period':7")), "paused");
	client_call(root, "resume", "'name':'s'");
	script_sample(2, 0);
	status = client_call(root, "stop", "'name':'s'");

	assert_story(watcher, "config:start 0x1 paused+ paused- config:resume 0x2 end:stopped");
	assert_in_range(json_get_uint(json_get(status, "unsampled_ns", json_type_object), "paused"),
			3600 * NS_PER_S, 3605 * NS_PER_S);
	assert_contains(json_object_to_json_string(json_get(status, "events", json_type_array)),
			"\"period\": 7");
}

static void an_error_stays_until_a_resume(void **state)
{
	struct client *root = client_new(LEVEL_ROOT, 0), *watcher;

	client_call(root, "start", CYCLES);
	watcher = client_watch(LEVEL_ROOT, 0, "'name':'s'");
	script_run(NS_PER_MS); /* so that the request finds it, and not a drain */
	script_fail("no counter");
	assert_contains(client_refusal(root, "set", "'name':'s','period':7"), "no counter");
	script_run(60 * NS_PER_S);
	assert_contains(client_refusal(root, "pause", "'name':'s'"), "stopped by an error");
	assert_story(watcher, "config:start error+");

	script.failing_opens = 1;
	client_refusal(root, "resume", "'name':'s'");
	assert_string_equal(state_of(client_call(root, "resume", "'name':'s'")), "running");
	assert_story(watcher, "error- config:resume");
}

static void a_slow_start_holds_up_no_request_and_no_sample(void **state)
{
	struct client *root = client_new(LEVEL_ROOT, 0), *slow = client_new(LEVEL_GROUP, 7),
		      *watcher;

	client_call(root, "start", CYCLES);
	watcher = client_watch(LEVEL_ROOT, 0, "'name':'s'");
	client_story(watcher, NULL);
	script.open_steps = 1000;
	client_send(slow, "start", LOADS);

	for (int i = 0; i < 20; i++) {
		const uint64_t asked = script.now;

		assert_int_equal(json_length(list(root)), 1);
		assert_in_range(script.now - asked, 0, 10 * NS_PER_MS);
		script_sample(1, 0);
		script_run(15 * NS_PER_MS);
		assert_story(watcher, "0x1");
	}
	assert_null(client_poll(slow));
	assert_contains(client_refusal(client_new(LEVEL_GROUP, 7), "start", LOADS), "exists");
	assert_true(json_has(client_read(slow), "result"));
	assert_int_equal(json_length(list(root)), 2);
}

static void a_recording_whose_client_left_during_its_start_is_gone(void **state)
{
	struct client *client = client_new(LEVEL_ROOT, 0);

	script.open_steps = 50;
	client_send(client, "record", "'event':'cycles'");
	script_run(10 * NS_PER_MS);
	assert_false(list_empty(&script.sessions.all));
	client_hang_up(client);
	script_run(NS_PER_S);
	assert_true(list_empty(&script.sessions.all) && list_empty(&script.connections.all));
	assert_int_equal(script.n_open, 0);
}

static void requests_for_one_session_take_turns_and_all_get_an_answer(void **state)
{
	static const char *const requests[][3] = {
		{ "set", "'name':'s','period':7", "\"gen\": 2" },
		{ "set", "'name':'s','stack':true", "\"period\": 7" },
		{ "stop", "'name':'s'", "\"gen\": 3" },
		{ "pause", "'name':'s'", "not-found" },
	};
	struct client *clients[ARRAY_SIZE(requests)];

	client_call(client_new(LEVEL_ROOT, 0), "start", CYCLES);
	script.open_steps = 50;
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
		clients[i] = client_new(LEVEL_ROOT, 0);
		client_send(clients[i], requests[i][0], requests[i][1]);
		script_run(5 * NS_PER_MS);
	}
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
		const char *reply = json_object_to_json_string(client_read(clients[i]));

		assert_contains(reply, requests[i][2]);
	}
}

static void a_shutdown_cuts_a_start_short(void **state)
{
	struct client *root = client_new(LEVEL_ROOT, 0);
	const char *reply;

	script.open_steps = 1000000;
	client_send(root, "start", CYCLES);
	script_run(10 * NS_PER_MS);
	sessions_shut_down(&script.sessions);
	reply = json_object_to_json_string(client_read(root));
	assert_contains(reply, "shutting down");
}

static void a_user_over_the_rate_is_throttled_until_the_average_holds(void **state)
{
	struct client *user = client_new(LEVEL_GROUP, 7), *watcher;

	script.config->limits.max_sample_rate = 100;
	client_call(user, "start", CYCLES);
	watcher = client_watch(LEVEL_GROUP, 7, "'name':'s','where':'addr == 2'");
	for (int i = 0; i < 1000; i++)
		script_sample(1, 0);
	script_run(9 * NS_PER_S);
	assert_story(watcher, "config:start throttled+");
	assert_contains(client_refusal(user, "resume", "'name':'s'"), "quota");
	script_run(2 * NS_PER_S);
	assert_story(watcher, "throttled- config:quota");
}

static void max_rate_raises_the_period_and_lowers_it_once_the_burst_is_paid(void **state)
{
	struct client *root = client_new(LEVEL_ROOT, 0), *watcher;
	struct json_object *config;

	client_call(root, "start", CYCLES ",'max_rate':100");
	watcher = client_watch(LEVEL_ROOT, 0, "'name':'s','where':'addr == 2'");
	for (int i = 0; i < 1000; i++)
		script_sample(1, 0);
	script_run(8 * NS_PER_S);
	assert_story(watcher, "config:start config:max-rate");
	script_run(10 * NS_PER_S);
	assert_string_equal(client_story(watcher, &config), "config:max-rate config:max-rate");
	assert_contains(json_object_to_json_string(config), "\"period\": 1000 ");
}

static void a_stop_drops_a_rise_of_the_period_that_waits_for_its_turn(void **state)
{
	struct client *root = client_new(LEVEL_ROOT, 0), *slow = client_new(LEVEL_ROOT, 0);

	client_call(root, "start", CYCLES ",'max_rate':100");
	script.open_steps = 3000;
	client_send(slow, "start", "'name':'t','event':'mem-loads'");
	script_run(10 * NS_PER_MS);
	for (int i = 0; i < 1000; i++)
		script_sample(1, 0);
	script_run(2 * NS_PER_S);
	assert_non_null(
		list_first(&script.sessions.all, struct session, in_sessions)->reopening.change);

	client_call(root, "stop", "'name':'s'");
	assert_true(json_has(client_read(slow), "result"));
	assert_int_equal(json_length(list(root)), 1);
	assert_true(list_empty(&script.sessions.changes));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(
			a_pause_gives_the_counters_back_and_is_counted_as_time, script_begin,
			script_end),
		cmocka_unit_test_setup_teardown(an_error_stays_until_a_resume, script_begin,
						script_end),
		cmocka_unit_test_setup_teardown(a_slow_start_holds_up_no_request_and_no_sample,
						script_begin, script_end),
		cmocka_unit_test_setup_teardown(
			a_recording_whose_client_left_during_its_start_is_gone, script_begin,
			script_end),
		cmocka_unit_test_setup_teardown(
			requests_for_one_session_take_turns_and_all_get_an_answer, script_begin,
			script_end),
		cmocka_unit_test_setup_teardown(
			a_stop_drops_a_rise_of_the_period_that_waits_for_its_turn, script_begin,
			script_end),
		cmocka_unit_test_setup_teardown(a_shutdown_cuts_a_start_short, script_begin,
						script_end),
		cmocka_unit_test_setup_teardown(
			a_user_over_the_rate_is_throttled_until_the_average_holds, script_begin,
			script_end),
		cmocka_unit_test_setup_teardown(
			max_rate_raises_the_period_and_lowers_it_once_the_burst_is_paid,
			script_begin, script_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
