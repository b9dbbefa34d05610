/* SPDX-License-Identifier: MIT */
#include "../seeded.h"
#include "target/table_parts.h"

#define KEYS 4000

/* The even keys stay. The odd ones come and go, and sometimes make the table grow. */
static void what_stays_in_a_table_is_seen_whatever_else_changes(void **state)
{
	for (int round = 0; round < 200; round++) {
		const uint32_t keys = 2 + random_below(KEYS - 2);
		uint64_t all[KEYS];
		bool seen[KEYS] = { 0 };
		struct table_cursor cursor = { 0 };
		struct table table = { 0 }, part;

		for (uint32_t i = 0; i < keys; i++) {
			all[i] = random_word();
			if (i % 2 == 0 || round % 2)
				table_put(&table, all[i], &seen[i]);
		}
		while (table_next_part(&table, &cursor, 4, &part)) {
			assert_in_range(part.mask, 0, 200);
			table_for_each(slot, &part)
				*(bool *)slot->value = true;
			for (int n = 0; n < 20; n++) {
				const uint32_t i = 2 * random_below(keys / 2) + 1;

				if (!table_remove(&table, all[i]))
					table_put(&table, all[i], &seen[i]);
			}
		}
		for (uint32_t i = 0; i < keys; i += 2)
			assert_true(seen[i]);
		table_done(&table);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_stays_in_a_table_is_seen_whatever_else_changes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
