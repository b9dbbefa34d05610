/* SPDX-License-Identifier: MIT */
/* The rings of both BTS routes, filled here as the kernel's sources say that it fills them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "source/perf/ring.h"

#define PAGE 4096
#define ID 7
#define IDS (UINT64_C(11) << 32 | 10)

static struct {
	_Alignas(PAGE) char map[2 * PAGE];
	uint64_t aux[PAGE / 8];
	struct sampler sampler;
	struct ring_shared shared;
	struct ring ring;
	struct record got[4];
	size_t n;
} rig;

static void keep(struct sink *sink, struct record *record)
{
	assert_true(rig.n < ARRAY_SIZE(rig.got));
	rig.got[rig.n++] = *record;
}

static int set_up(void **state)
{
	static struct sink sink = { keep };

	memset(&rig, 0, sizeof(rig));
	rig.shared.sampler = &rig.sampler;
	rig.shared.time_word = 4;
	ring_init(&rig.ring, &rig.shared, rig.map, PAGE);
	rig.ring.reader.sink = rig.sampler.sink = &sink;
	rig.ring.bts = true;
	return 0;
}

static void put(uint32_t type, const uint64_t *words, size_t size)
{
	const struct perf_event_header header = { type, 0, (uint16_t)(sizeof(header) + size) };

	memcpy(mempcpy(rig.map + PAGE + rig.ring.page->data_head, &header, sizeof(header)), words,
	       size);
	rig.ring.page->data_head += header.size;
}

#define PUT(type, ...) put(type, (uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }))

static void drain(void)
{
	struct ring_reader *reader = &rig.ring.reader;

	rig.n = 0;
	for (uint64_t time = reader->ops->begin(reader); time != READER_EMPTY;)
		time = reader->ops->step(reader);
	reader->ops->end(reader);
}

static void a_lost_batch_has_no_count(void **state)
{
	PUT(PERF_RECORD_LOST, ID, 1, IDS, 100, ID);
	drain();
	assert_int_equal(rig.n, 1);
	assert_int_equal(rig.got[0].type, RECORD_LOST);
	assert_int_equal(rig.got[0].lost.count, 0);

	rig.ring.bts = false;
	PUT(PERF_RECORD_LOST, ID, 3, IDS, 100, ID);
	drain();
	assert_int_equal(rig.got[0].lost.count, 3);
}

static void the_older_route_knows_the_task_only_if_it_follows_one(void **state)
{
	struct ring_event event = { .layout.bts = true };

	event.layout.attr.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
					PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
	perf_layout_prepare(&event.layout);
	perf_layout_prepare(&event.layout);
	assert_int_equal(table_put(&rig.shared.events, ID, &event), 0);
	for (int per_task = 0; per_task < 2; per_task++) {
		rig.sampler.per_task = per_task;
		PUT(PERF_RECORD_SAMPLE, ID, 0x1000, IDS, 100, 0x2000);
		drain();
		assert_int_equal(rig.n, 1);
		assert_int_equal(rig.got[0].sample.to, 0x2000);
		assert_int_equal(rig.got[0].sample.has & (HAS(PID) | HAS(TID)),
				 per_task ? HAS(PID) | HAS(TID) : 0);
	}
	table_done(&rig.shared.events);
}

/* The tids are no real ones, so nothing is opened on them. */
static void a_batch_of_two_tasks_names_neither(void **state)
{
	const uint64_t first = UINT64_C(5000001) << 32 | 10, second = UINT64_C(5000002) << 32 | 10;

	rig.sampler.per_task = true;
	rig.ring.has_stream_id = rig.ring.trace.through_aux = true;
	rig.ring.aux = (const char *)rig.aux;
	rig.ring.aux_size = sizeof(rig.aux);
	rig.aux[0] = rig.aux[1] = 0x1000;
	for (int swapped = 0; swapped < 3; swapped++) {
		struct perf_event_header *out = (void *)(rig.map + PAGE + rig.ring.page->data_head);

		PUT(PERF_RECORD_SWITCH, first, 100, 1, ID);
		out->misc = PERF_RECORD_MISC_SWITCH_OUT;
		/* In the last round, the first task has taken no branch. */
		if (swapped == 0)
			PUT(PERF_RECORD_AUX, 0, BTS_RECORD_SIZE, 0, first, 100, 1, ID);
		PUT(PERF_RECORD_SWITCH, second, 100, swapped == 1 ? 1 : 2, ID);
		PUT(PERF_RECORD_AUX, 0, BTS_RECORD_SIZE, 0, second, 100, 2, ID);
		drain();
		assert_int_equal(rig.got[rig.n - 1].sample.has & (HAS(PID) | HAS(TID)),
				 swapped == 1 ? HAS(PID) : HAS(PID) | HAS(TID));
	}
	bts_shared_done(&rig.shared.bts);
}

static void a_trace_goes_on_after_its_records_were_lost(void **state)
{
	rig.ring.aux = (const char *)rig.aux;
	rig.ring.aux_size = sizeof(rig.aux);
	rig.aux[0] = 0x1000;
	rig.aux[1] = 0x2000;
	PUT(PERF_RECORD_AUX, 0, BTS_RECORD_SIZE, 0, IDS, 100, ID);
	rig.ring.page->aux_head = BTS_RECORD_SIZE;
	drain();
	assert_int_equal(rig.n, 1);
	assert_int_equal(rig.got[0].sample.from, 0x1000);
	assert_false(rig.ring.aux_stopped);

	rig.ring.page->aux_head = sizeof(rig.aux);
	drain();
	assert_int_equal(rig.ring.page->aux_tail, sizeof(rig.aux));
	ring_tell_lost(&rig.ring, 1);
	assert_true(rig.ring.aux_stopped);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(a_lost_batch_has_no_count, set_up),
		cmocka_unit_test_setup(the_older_route_knows_the_task_only_if_it_follows_one,
				       set_up),
		cmocka_unit_test_setup(a_batch_of_two_tasks_names_neither, set_up),
		cmocka_unit_test_setup(a_trace_goes_on_after_its_records_were_lost, set_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
