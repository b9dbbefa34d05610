/* SPDX-License-Identifier: MIT */
#include "../seeded.h"
#include "symbols/space.h"

#define BASE UINT64_C(0x7f0000000000)
#define PAGES 200
#define PROT_DATA (MAP_PROT_KNOWN | MAP_READ | MAP_WRITE)

static struct map_record anonymous(uint64_t first, uint64_t end)
{
	return (struct map_record){ 1,
				    1,
				    PROT_DATA,
				    BASE + first * PAGE_BYTES,
				    BASE + end * PAGE_BYTES,
				    .path = PATH_ANONYMOUS };
}

static struct map_record random_map(void)
{
	const uint32_t first = random_below(PAGES), what = random_below(20);
	struct map_record map = anonymous(first, first + 1 + random_below(what < 6 ? 60 : 2));

	if (what == 0)
		map.prot = MAP_PROT_KNOWN;
	else if (what == 6)
		map.path = PATH_UNMAPPED;
	else if (what > 9)
		map.from = map.start;
	return map;
}

static void assert_same_regions(const struct space *a, const struct space *b)
{
	for (uint64_t at = BASE; at < BASE + 2 * PAGES * PAGE_BYTES; at += PAGE_BYTES) {
		const struct region *one = space_region(a, at), *other = space_region(b, at);

		assert_int_equal(!one, !other);
		if (!one || !other)
			continue;
		assert_true(span_equal(one->span, other->span) &&
			    span_equal(one->origin, other->origin));
		assert_true(one->prot == other->prot && one->contradicted == other->contradicted);
	}
}

static void runs_change_no_result(void **state)
{
	CLEANUP(store_done) struct store store = { 0 };
	struct space *with = space_new(&store, &(struct process){ 1, .serial = 1 }, NULL);
	struct space *without = space_new(&store, &(struct process){ 1, .serial = 1 }, NULL);
	unsigned int had_runs = 0;

	for (int i = 0; i < 5000; i++) {
		const struct map_record map = random_map();

		had_runs += with->runs.count > 0;
		span_tree_clear(&without->runs);
		space_observe_map(with, &map);
		space_observe_map(without, &map);
		if (!random_below(20) && space_region(with, map.start)) {
			space_edit(with, map.start)->contradicted = true;
			space_edit(without, map.start)->contradicted = true;
		}
		assert_same_regions(with, without);
	}
	assert_in_range(had_runs, 2500, 5000);
	space_free(with);
	space_free(without);
}

/* Each record covers all the allocations before it. In quadratic time, this would time out. */
static void many_mappings_that_merge_stay_apart(void **state)
{
	const uint64_t n = 200000;
	CLEANUP(store_done) struct store store = { 0 };
	struct space *space = space_new(&store, &(struct process){ 1, .serial = 1 }, NULL);

	for (uint64_t i = n; i; i--) {
		const struct map_record map = anonymous(i - 1, n);

		space_observe_map(space, &map);
	}
	for (uint64_t at = BASE; at < BASE + n * PAGE_BYTES; at += PAGE_BYTES)
		assert_true(span_equal(space_region(space, at)->origin,
				       (struct span){ at, at + PAGE_BYTES }));
	space_free(space);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(runs_change_no_result),
		cmocka_unit_test(many_mappings_that_merge_stay_apart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
