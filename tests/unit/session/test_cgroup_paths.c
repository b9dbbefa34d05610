/* SPDX-License-Identifier: MIT */
#include <sys/stat.h>

#include "../seeded.h"
#include "target/cgroup_paths.h"

static void paths_in_use_stay_and_the_others_are_bounded(void **state)
{
	struct cgroup_paths paths = { 0 };
	char path[32];

	cgroup_paths_add(&paths, 1, "/db.service");
	for (unsigned int id = 2; id < 200000; id++) {
		snprintf(path, sizeof(path), "/run-%u.scope", id);
		cgroup_paths_add(&paths, id, path);
		if (id % 5000 == 0)
			assert_string_equal(cgroup_paths_get(&paths, 1), "/db.service");
	}
	assert_in_range(paths.newer.count + paths.older.count, 10000, 30000);
	assert_string_equal(cgroup_paths_get(&paths, 190000), "/run-190000.scope");
	assert_string_equal(cgroup_paths_get(&paths, 2), "");
	cgroup_paths_done(&paths);
}

static void a_walk_of_many_cgroups_goes_in_steps_and_finds_all(void **state)
{
	enum {
		GROUPS = 1500
	};
	char root[] = "/tmp/dsd-cgroups-XXXXXX", path[64];
	struct cgroup_paths paths = { 0 };
	struct stat st;

	assert_int_equal(loop_open(NULL), 0);
	assert_non_null(mkdtemp(root));
	for (int i = 0; i < 2 * GROUPS; i++) {
		snprintf(path, sizeof(path), "%s/%d%s", root, i / 2, i % 2 ? "/inner" : "");
		assert_int_equal(mkdir(path, 0700), 0);
	}
	cgroup_paths_walk(&paths, root);
	assert_in_range(paths.newer.count, 1, 2 * GROUPS - 1);
	while (paths.next_walk == UINT64_MAX)
		assert_int_equal(loop_turn(false), 0);

	for (int i = 2 * GROUPS; i--;) {
		snprintf(path, sizeof(path), "%s/%d%s", root, i / 2, i % 2 ? "/inner" : "");
		assert_int_equal(stat(path, &st) ?: rmdir(path), 0);
		assert_string_equal(cgroup_paths_get(&paths, st.st_ino), path + strlen(root));
	}
	rmdir(root);
	cgroup_paths_done(&paths);
	loop_close();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(paths_in_use_stay_and_the_others_are_bounded),
		cmocka_unit_test(a_walk_of_many_cgroups_goes_in_steps_and_finds_all),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
