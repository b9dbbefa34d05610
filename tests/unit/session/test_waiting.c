/* SPDX-License-Identifier: MIT */
/* A session of the config whose cgroup goes or comes while something else happens to it. */
#include <fcntl.h>

#include "script.h"
#include "target/cgroup.h"

#define DB "'name':'db'"
#define RIVAL "'name':'s','event':'mem-loads/ldlat=30/'"

static bool exists;
static unsigned int opens_left; /* it is removed right after the last of them; 0 for never */

__typeof__(cgroup_open) __wrap_cgroup_open;
__typeof__(cgroup_is_removed) __wrap_cgroup_is_removed;
__typeof__(cgroup_is_missing) __wrap_cgroup_is_missing;

int __wrap_cgroup_open(const char *name, struct error *err)
{
	if (!exists)
		return error_set(err, -ENOENT, REASON_NOT_FOUND, "there is no cgroup");
	exists = !opens_left || --opens_left;
	return open("/dev/null", O_RDONLY | O_CLOEXEC);
}

bool __wrap_cgroup_is_removed(int fd)
{
	return !exists;
}

bool __wrap_cgroup_is_missing(const char *name)
{
	return !exists;
}

static void set_cgroup(bool there)
{
	exists = there;
	script_run(NS_PER_S);
}

static struct client *start_waiting(void)
{
	char text[] = "[session db]\nevent = mem-loads\ncgroup = db\n";
	struct client *watcher;

	script_load_config(text);
	set_cgroup(false);
	watcher = client_watch(LEVEL_ROOT, 0, DB);
	assert_story(watcher, "waiting+");
	return watcher;
}

static void a_cgroup_that_goes_while_its_events_are_opened_is_no_error(void **state)
{
	struct client *watcher = start_waiting();

	opens_left = script.failing_opens = 1;
	set_cgroup(true);
	assert_story(watcher, "waiting- waiting+");
	set_cgroup(true);
	assert_story(watcher, "waiting- config:start");
}

static void it_waits_if_the_cgroup_goes_between_two_generations(void **state)
{
	struct client *watcher = start_waiting(), *root = client_new(LEVEL_ROOT, 0);
	struct json_object *status;

	set_cgroup(true);
	assert_story(watcher, "waiting- config:start");
	opens_left = script.room = 1;
	status = client_call(root, "set", DB ",'period':5003");
	assert_string_equal(json_get_string(status, "state"), "waiting");
	assert_int_equal(json_get_uint(json_get(status, "spec", json_type_object), "period"), 5003);
	set_cgroup(true);
	assert_story(watcher, "waiting+ waiting- config:resume");
}

static void it_takes_no_counters_from_a_rival_when_its_cgroup_comes(void **state)
{
	struct client *watcher = start_waiting(), *user = client_new(LEVEL_GROUP, 7);

	client_call(user, "start", RIVAL);
	set_cgroup(true);
	assert_story(watcher, "waiting- yielded+");
	set_cgroup(false);
	client_call(user, "stop", "'name':'s'");
	script_run(NS_PER_S);
	assert_story(watcher, "yielded- waiting+");
	set_cgroup(true);
	assert_story(watcher, "waiting- config:start");
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, script_begin, script_end)
	const struct CMUnitTest tests[] = {
		TEST(a_cgroup_that_goes_while_its_events_are_opened_is_no_error),
		TEST(it_waits_if_the_cgroup_goes_between_two_generations),
		TEST(it_takes_no_counters_from_a_rival_when_its_cgroup_comes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
