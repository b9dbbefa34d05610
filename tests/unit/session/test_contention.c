/* SPDX-License-Identifier: MIT */
/* When the config's session gives way, and for how long. */
#include "script.h"

#define SLOW_LOADS "'name':'s','event':'mem-loads/ldlat=30/'"
#define MEMORY "'name':'memory'"
#define PROFILER 6000000

static struct client *start_always_on(const char *more)
{
	struct client *watcher;
	char text[128];

	snprintf(text, sizeof(text), "[session memory]\nevent = mem-loads\n%s", more);
	script_load_config(text);
	script_run(NS_PER_S);
	watcher = client_watch(LEVEL_ROOT, 0, MEMORY);
	assert_story(watcher, "config:start");
	return watcher;
}

static void announce(enum task_change change, const char *comm)
{
	target_announce(script.sessions.poller.wide,
			&(struct record){ RECORD_TASK, .task = { change, script.now, PROFILER,
								 PROFILER, .comm = comm } });
}

static void map_ring(uint64_t pages, uint64_t time)
{
	target_announce(
		script.sessions.poller.wide,
		&(struct record){ RECORD_MAP,
				  .map = { time, PROFILER, .start = 4096, .end = 4096 * (1 + pages),
					   .path = "anon_inode:[perf_event]" } });
	script_run(NS_PER_S);
}

static void it_closes_its_events_before_a_rival_opens_any(void **state)
{
	struct client *watcher = start_always_on(""), *user = client_new(LEVEL_GROUP, 7);
	struct client *root = client_new(LEVEL_ROOT, 0);
	struct json_object *status;

	script.room = 1;
	client_call(user, "start", SLOW_LOADS);
	script_run(10 * NS_PER_S);
	assert_story(watcher, "yielded+");
	assert_contains(client_refusal(root, "resume", MEMORY), "one load latency threshold");

	client_call(user, "stop", "'name':'s'");
	script_run(NS_PER_S);
	assert_story(watcher, "yielded- config:resume");
	status = client_call(root, "pause", MEMORY);
	assert_in_range(
		json_get_uint(json_get(status, "unsampled_ns", json_type_object), "yielded"),
		10 * NS_PER_S, 11 * NS_PER_S);
}

static void it_runs_on_beside_the_same_threshold_and_when_pinned(void **state)
{
	struct client *watcher = start_always_on(""), *user = client_new(LEVEL_GROUP, 7);

	client_call(user, "start", LOADS);
	script_run(NS_PER_S);
	assert_story(watcher, "");

	client_call(client_new(LEVEL_ROOT, 0), "set", MEMORY ",'pinned':true");
	client_call(user, "set", SLOW_LOADS);
	announce(TASK_PRESENT, "perf");
	map_ring(129, script.now);
	assert_story(watcher, "config:set");
}

static void it_gives_way_to_perf_until_that_exits(void **state)
{
	struct client *watcher = start_always_on("");

	announce(TASK_PRESENT, "perf");
	map_ring(1, script.now);
	assert_story(watcher, "");
	map_ring(129, 0);
	script_run(3600 * NS_PER_S);
	assert_story(watcher, "yielded+");
	announce(TASK_EXIT, NULL);
	script_run(NS_PER_S);
	assert_story(watcher, "yielded- config:resume");
}

static void another_program_gets_a_minute_unless_it_was_there_before(void **state)
{
	struct client *watcher = start_always_on("");

	announce(TASK_PRESENT, "agent");
	map_ring(9, 0);
	assert_story(watcher, "");
	map_ring(9, script.now);
	script_run(55 * NS_PER_S);
	assert_story(watcher, "yielded+");
	script_run(10 * NS_PER_S);
	map_ring(9, script.now);
	assert_story(watcher, "yielded- config:resume");
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, script_begin, script_end)
	const struct CMUnitTest tests[] = {
		TEST(it_closes_its_events_before_a_rival_opens_any),
		TEST(it_runs_on_beside_the_same_threshold_and_when_pinned),
		TEST(it_gives_way_to_perf_until_that_exits),
		TEST(another_program_gets_a_minute_unless_it_was_there_before),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
