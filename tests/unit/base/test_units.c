/* SPDX-License-Identifier: MIT */
#include "../seeded.h"
#include "base/cpuset.h"
#include "base/units.h"

static void numbers_are_read_as_typed(void **state)
{
	static const struct {
		int (*parse)(const char *s, const char *what, uint64_t *ret, struct error *err);
		const char *text;
		uint64_t value;
		int result;
	} cases[] = {
		{ parse_uint, "010", 10 },
		{ parse_uint, "0xfF", 255 },
		{ parse_uint, "18446744073709551615", UINT64_MAX },
		{ parse_uint, "18446744073709551616", 0, -ERANGE },
		{ parse_uint, "-1", 0, -EINVAL },
		{ parse_uint, " 1", 0, -EINVAL },
		{ parse_uint, "0x", 0, -EINVAL },
		{ parse_uint, "", 0, -EINVAL },
		{ parse_size, "4096", 4096 },
		{ parse_size, "64k", 64 * KIB },
		{ parse_size, "1.5 MiB", 1536 * KIB },
		{ parse_size, "4294967296G", 0, -ERANGE },
		{ parse_size, "M", 0, -EINVAL },
		{ parse_size, "4X", 0, -EINVAL },
		{ parse_duration, "2", 2 * NS_PER_S },
		{ parse_duration, ".1", 100 * NS_PER_MS },
		{ parse_duration, "250us", 250 * NS_PER_US },
		{ parse_duration, "1d", 86400 * NS_PER_S },
		{ parse_duration, "5 minutes", 300 * NS_PER_S },
		{ parse_duration, "1.5m", 90 * NS_PER_S },
		{ parse_duration, "0.000000001", 1 },
		{ parse_duration, "99999999999999999999h", 0, -ERANGE },
		{ parse_duration, "1.2.3s", 0, -EINVAL },
		{ parse_duration, "-1s", 0, -EINVAL },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint64_t value = 0;
		struct error err;

		assert_int_equal(cases[i].parse(cases[i].text, "limit", &value, &err),
				 cases[i].result);
		assert_int_equal(value, cases[i].value);
		if (cases[i].result < 0) {
			assert_contains(err.message, "limit: '");
			assert_contains(err.message, cases[i].text);
		}
	}
}

static void what_is_printed_reads_back(void **state)
{
	assert_string_equal(format_size(4 * MIB).s, "4M");
	assert_string_equal(format_duration(1500 * NS_PER_MS).s, "1500ms");
	for (int i = 0; i < 10000; i++) {
		uint64_t value = random_number() % BIT(62), back;

		assert_int_equal(parse_size(format_size(value).s, "", &back, NULL), 0);
		assert_int_equal(back, value);
		assert_int_equal(parse_duration(format_duration(value).s, "", &back, NULL), 0);
		assert_int_equal(back, value);
	}
}

static void booleans_take_the_usual_words(void **state)
{
	bool value;

	assert_true(parse_bool("YES", "", &value, NULL) == 0 && value);
	assert_true(parse_bool("off", "", &value, NULL) == 0 && !value);
	assert_int_equal(parse_bool("maybe", "", &value, NULL), -EINVAL);
}

static void cpu_lists_are_the_kernels(void **state)
{
	static const char *const cases[][2] = {
		{ "", "" },
		{ "\n", "" },
		{ "0-3\n", "0-3" },
		{ "5, 0,2 - 4", "0,2-5" },
		{ "63,64,8191", "63-64,8191" },
		{ "0-8191", "0-8191" },
		{ "8192" },
		{ "3-1" },
		{ "1-" },
		{ "-1" },
		{ "1,,2" },
		{ "1 2" },
		{ "x" },
		{ "4294967296" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CLEANUP(buf_done) struct buf out = { 0 };
		struct cpuset set;

		assert_int_equal(cpuset_parse(cases[i][0], &set, NULL), cases[i][1] ? 0 : -EINVAL);
		if (!cases[i][1])
			continue;
		cpuset_format(&set, &out);
		assert_string_equal(buf_string(&out), cases[i][1]);
	}
}

static void cpu_sets_combine(void **state)
{
	struct cpuset a, b, both;
	unsigned int sum = 0;

	cpuset_parse("0-64,200", &a, NULL);
	cpuset_parse("64-200", &b, NULL);
	both = a;
	cpuset_and(&both, &b);
	cpuset_for_each(cpu, &both)
		sum += cpu;
	assert_int_equal(sum, 264);
	cpuset_or(&a, &b);
	cpuset_remove(&a, 100);
	assert_int_equal(cpuset_count(&a), 200);
	assert_false(cpuset_has(&a, 100) || cpuset_has(&a, CPUSET_MAX));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(numbers_are_read_as_typed),
		cmocka_unit_test(what_is_printed_reads_back),
		cmocka_unit_test(booleans_take_the_usual_words),
		cmocka_unit_test(cpu_lists_are_the_kernels),
		cmocka_unit_test(cpu_sets_combine),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
