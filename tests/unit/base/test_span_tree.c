/* SPDX-License-Identifier: MIT */
/* Trees that are copied from each other and changed at random, against plain arrays. */
#include "../seeded.h"
#include "base/span_tree.h"

#define ADDRESSES 6000
#define TREES 4

/* Each address has the value of the one before it, plus 1. */
struct item {
	uint64_t start, end, first_value;
};

static int64_t n_references;
static unsigned int n_wakes;

static void item_hold(const void *item)
{
	n_references++;
}

static void item_release(const void *item)
{
	n_references--;
}

static void item_advance(void *item, uint64_t bytes)
{
	((struct item *)item)->first_value += bytes;
}

static const struct span_type type = { sizeof(struct item), item_hold, item_release, item_advance };

static void put(struct span_tree *tree, uint64_t start, uint64_t end, uint64_t value)
{
	n_references++;
	span_tree_put(tree, &(struct item){ start, end, value });
}

/* In @model, 0 is a hole. */
static void assert_matches(const struct span_tree *tree, const uint64_t *model)
{
	const struct item *last = NULL;
	size_t count = 0;

	for (uint64_t at = 0; at < ADDRESSES; at++) {
		const struct item *item = span_tree_find(tree, sizeof(*item), at);

		assert_int_equal(item ? item->first_value + at - item->start : 0, model[at]);
		assert_ptr_equal(span_tree_before(tree, at), last);
		if (item && item != last) {
			assert_ptr_equal(span_tree_next(tree, sizeof(*item), last ? last->end : 0),
					 item);
			last = item;
			count++;
		}
	}
	assert_int_equal(tree->count, count);
}

static void change(struct span_tree *tree, uint64_t *model)
{
	const uint64_t start = random_below(ADDRESSES);
	const uint64_t size = 1 + random_below(random_below(2000) ? 3 : ADDRESSES);
	const uint64_t end = MIN(start + size, ADDRESSES);
	const uint64_t value = random_below(8) ? 1 + random_below(1000000) : 0;
	struct item *item;

	if (model[start] && !random_below(8)) {
		item = span_tree_edit(tree, start);
		item->first_value++;
		for (uint64_t at = item->start; at < item->end; at++)
			model[at]++;
		return;
	}
	if (value)
		put(tree, start, end, value);
	else
		span_tree_cut(tree, start, end);
	for (uint64_t at = start; at < end; at++)
		model[at] = value ? value + at - start : 0;
}

static void copies_change_on_their_own(void **state)
{
	static uint64_t models[TREES][ADDRESSES];
	struct span_usage usage = { 0 };
	struct span_tree trees[TREES];
	uint8_t height = 0;

	for (size_t i = 0; i < TREES; i++)
		trees[i] = (struct span_tree){ .type = &type, .usage = &usage };
	for (int round = 0; round < 300; round++) {
		const uint32_t a = random_below(TREES), b = random_below(TREES);
		const uint64_t at = random_below(ADDRESSES);
		uint64_t until;

		span_tree_copy(&trees[a], &trees[b]);
		memmove(models[a], models[b], sizeof(*models));
		for (uint32_t n = random_below(random_below(2) ? 5 : 1000); n; n--)
			change(&trees[a], models[a]);
		assert_matches(&trees[a], models[a]);
		assert_matches(&trees[b], models[b]);

		until = span_tree_shared_until(&trees[a], &trees[b], at);
		for (uint64_t i = at; i < until; i++)
			assert_int_equal(models[a][i], models[b][i]);
		height = MAX(height, trees[a].root ? trees[a].root->height : 0);
	}
	assert_in_range(height, 2, 3);
	for (size_t i = 0; i < TREES; i++)
		span_tree_clear(&trees[i]);
	assert_int_equal(n_references, 0);
	assert_int_equal(usage.bytes, 0);
}

static void count_wake(void)
{
	n_wakes++;
}

static void a_large_tree_is_freed_in_small_steps(void **state)
{
	struct span_tree tree = { .type = &type };
	int64_t left = 100000;

	for (uint64_t i = 0; i < (uint64_t)left; i++)
		put(&tree, i, i + 1, 1);
	span_trees_free_later(count_wake);
	span_tree_cut(&tree, 10, 50000);
	span_tree_clear(&tree);
	assert_int_equal(n_wakes, 1);
	for (bool more = true; more; left = n_references) {
		more = span_trees_free_some();
		assert_in_range(left - n_references, 0, 2048);
	}
	assert_int_equal(n_references, 0);
	span_trees_free_later(NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(copies_change_on_their_own),
		cmocka_unit_test(a_large_tree_is_freed_in_small_steps),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
