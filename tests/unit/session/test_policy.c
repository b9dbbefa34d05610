/* SPDX-License-Identifier: MIT */
/* Who may see and change which session: the tables of docs/security.md. */
#include "../seeded.h"
#include "access/policy.h"

static const struct peer root = { .level = LEVEL_ROOT }, member = { 7, 7, .level = LEVEL_GROUP },
			 user = { 8, 8 }, sandboxed = { 8, 8, .user_ns = 1 },
			 former_member = { 7, 7 }, false_root = { 0 };

static void sessions_are_seen_and_changed_by_level_and_owner(void **state)
{
	const struct peer *peers[] = { &root,	   &member,	   &user,
				       &sandboxed, &former_member, &false_root };
	/* For each peer: c to change and watch, w to watch. */
	const struct {
		struct ownership session;
		const char *rights;
	} cases[] = {
		{ { root }, "cw----" },
		{ { root, .configured = true, .wide = true }, "cw----" },
		{ { root, .root_only = true }, "c-----" },
		{ { member, .wide = true }, "cc----" },
		{ { member }, "cc--c-" },
		{ { user }, "cwc---" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char rights[ARRAY_SIZE(peers) + 1] = "";

		for (size_t j = 0; j < ARRAY_SIZE(peers); j++)
			rights[j] = "-w?c"[policy_may_watch(peers[j], &cases[i].session) +
					   2 * policy_may_change(peers[j], &cases[i].session)];
		assert_string_equal(rights, cases[i].rights);
	}
}

static uint64_t secrets(const struct peer *peer, struct ownership session)
{
	session.kernel_start = 1;
	assert_int_equal(policy_view(peer, &session).kernel_start, peer != &root);
	return policy_view(peer, &session).allowed & (HAS(REGS) | HAS(PHYS) | HAS(KERNEL_STACK));
}

static void registers_are_the_owners_and_physical_addresses_roots(void **state)
{
	assert_int_equal(secrets(&root, (struct ownership){ user }),
			 HAS(REGS) | HAS(PHYS) | HAS(KERNEL_STACK));
	assert_int_equal(secrets(&user, (struct ownership){ user }), HAS(REGS));
	assert_int_equal(secrets(&member, (struct ownership){ user }), HAS(KERNEL_STACK));
	assert_int_equal(secrets(&member, (struct ownership){ member }),
			 HAS(REGS) | HAS(KERNEL_STACK));
	assert_int_equal(secrets(&member, (struct ownership){ member, .wide = true }),
			 HAS(KERNEL_STACK));
}

static void a_request_needs_the_level_that_its_options_do(void **state)
{
	const struct config config = { .group = "dsd" };
	const struct peer *peers[] = { &user, &member, &root };
	const struct {
		struct spec spec;
		struct plan plan;
		enum level least;
	} cases[] = {
		{ { .n_pids = 1, .regs = "ax" }, {}, LEVEL_USER },
		{ { .all_cpus = true }, {}, LEVEL_GROUP },
		{ { .cgroup = "a" }, {}, LEVEL_GROUP },
		{ { .n_pids = 1 }, { .raw = true }, LEVEL_GROUP },
		{ { .n_pids = 1, .phys = true }, {}, LEVEL_ROOT },
		{ { .cpus = "0", .regs = "ax" }, {}, LEVEL_ROOT },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		for (enum level level = 0; level < LEVEL_COUNT; level++)
			assert_int_equal(
				policy_check_spec(&config, peers[level], &cases[i].spec, NULL)
					?: policy_check_plan(&config, peers[level], &cases[i].plan,
							     NULL),
				level < cases[i].least ? -EACCES : 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sessions_are_seen_and_changed_by_level_and_owner),
		cmocka_unit_test(registers_are_the_owners_and_physical_addresses_roots),
		cmocka_unit_test(a_request_needs_the_level_that_its_options_do),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
