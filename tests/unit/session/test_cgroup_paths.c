/* SPDX-License-Identifier: MIT */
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

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(paths_in_use_stay_and_the_others_are_bounded),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
