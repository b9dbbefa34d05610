/* SPDX-License-Identifier: MIT */
/* A history gives back every field that the source supplied, whatever the field table holds. */
#include "../record/random_record.h"
#include "../seeded.h"
#include "delivery/pack.h"
#include "record/encode.h"

static void samples_come_back_whole(void **state)
{
	const uint64_t kept = FIELDS_ALL & ~fields_with(BY_TASKS | BY_SYMBOLS | NEVER_KEPT);
	struct text_pool names = { 0 };
	struct encoder encoder = { 0 };
	uint64_t seen = 0;

	for (int round = 0; round < 2000; round++) {
		CLEANUP(buf_done) struct buf packed = { 0 }, before = { 0 }, after = { 0 };
		const struct record *record = random_sample();
		struct record back;

		pack_record(record, 1, &names, &packed);
		unpack_record((void *)packed.data, &back);
		encode_sample(&encoder, record, kept, &before);
		encode_sample(&encoder, &back, FIELDS_ALL, &after);
		assert_string_equal(buf_string(&before), buf_string(&after));
		seen |= back.sample.has;
	}
	assert_int_equal(seen, kept);
	text_pool_done(&names);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(samples_come_back_whole) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
