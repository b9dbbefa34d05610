/* SPDX-License-Identifier: MIT */
#include "../seeded.h"
#include "access/account_name.h"
#include "core/blocking.h"

static void names_arrive_while_other_accounts_go_away(void **state)
{
	struct accounts all = { 0 };
	struct account *root, *stranger;

	assert_int_equal(loop_open(NULL), 0);
	assert_int_equal(blocking_open(NULL), 0);
	for (uid_t uid = 0; uid < 20; uid++) {
		struct account *brief = account_get(&all, &(struct peer){ .uid = uid % 3 });

		account_name_step(brief);
		account_unref(brief);
	}

	root = account_get(&all, &(struct peer){ .uid = 0 });
	stranger = account_get(&all, &(struct peer){ .uid = 64901 });
	account_name_step(root);
	account_name_step(stranger);
	assert_string_equal(root->name, "0");
	while (!root->lookup->finished || !stranger->lookup->finished)
		assert_int_equal(loop_turn(true), 0);
	assert_int_equal(account_name_step(root), 0);
	assert_string_equal(root->name, "root");
	assert_string_equal(stranger->name, "64901");

	account_unref(root);
	account_unref(stranger);
	table_done(&all.by_uid);
	blocking_close();
	loop_close();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_arrive_while_other_accounts_go_away),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
