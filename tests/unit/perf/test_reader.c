// SPDX-License-Identifier: MIT
/* What the daemon needs of the reader, and `dsctl decode` does not show. */
#include <sys/mman.h>

#include "../seeded.h"
#include "base/file.h"
#include "file/byte_reader.h"
#include "file/perf/bytes.h"
#include "file/reader.h"

#define SAMPLES 400000 /* more than the reader keeps in memory */

struct tally {
	struct sink sink;
	size_t records, samples;
};

static void tally_put(struct sink *sink, struct record *record)
{
	struct tally *tally = container_of(sink, struct tally, sink);

	assert_true(tally->records++ || record->type == RECORD_CONFIG);
	if (record_is_sample(record))
		assert_int_equal(record->sample.time, ++tally->samples);
}

static void add_record(struct buf *out, uint32_t type, uint16_t misc, const void *body, size_t len)
{
	buf_add(out, &(struct perf_event_header){ type, misc, (uint16_t)(8 + len) }, 8);
	buf_add(out, body, len);
}

/* A pipe's bytes, in a file. Returns a second descriptor for it in @ret_fd. */
static struct reader *open_capture(uint64_t kernel_text, uint64_t samples, int *ret_fd)
{
	const struct perf_event_attr attr = { .size = sizeof(attr),
					      .sample_type = PERF_SAMPLE_TIME,
					      .sample_id_all = 1 };
	const uint64_t map[] = { UINT32_MAX, kernel_text, MIB, 0, 'k', 0 };
	CLEANUP(buf_done) struct buf data = { 0 };
	struct reader *reader = NULL;

	buf_add(&data, "PERFILE2\20\0\0\0\0\0\0", 16);
	add_record(&data, TOOL_ATTR, 0, &attr, sizeof(attr));
	add_record(&data, PERF_RECORD_MMAP, MODE_KERNEL, map, sizeof(map));
	for (uint64_t time = 1; time <= samples; time++)
		add_record(&data, PERF_RECORD_SAMPLE, MODE_USER, &time, sizeof(time));

	*ret_fd = memfd_create("capture", MFD_CLOEXEC);
	assert_int_equal(file_write_all(*ret_fd, data.data, data.len), 0);
	assert_int_equal(lseek(*ret_fd, 0, SEEK_SET), 0);
	assert_int_equal(reader_new(&reader, dup(*ret_fd), "capture", NULL), 0);
	return reader;
}

static void steps_are_small_and_the_end_is_final(void **state)
{
	CLEANUP(closep) int fd = -1;
	CLEANUP(reader_freep) struct reader *reader = open_capture(BIT(63), SAMPLES, &fd);
	struct tally tally = { { tally_put } };
	uint64_t total;
	int r;

	do {
		const size_t before = tally.records;

		r = reader_step(reader, &tally.sink, NULL);
		assert_in_range(tally.records - before, 0, 1001);
	} while (r > 0);
	assert_int_equal(r, 0);
	assert_int_equal(reader_step(reader, &tally.sink, NULL), 0);
	assert_int_equal(tally.samples, SAMPLES);
	total = reader->in.total;
	assert_int_equal(reader->in.taken, total);
}

static void kernel_addresses_begin_lower_on_32_bit_machines(void **state)
{
	static const uint64_t cases[][2] = {
		{ 0xffffffff81000000, BIT(63) },
		{ 0xc1000000, 0xc0000000 },
		{ 0x81000000, 0x80000000 },
		{ 0xbf000000, 0xbf000000 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CLEANUP(closep) int fd = -1;
		CLEANUP(reader_freep) struct reader *reader = open_capture(cases[i][0], 1, &fd);

		assert_int_equal(reader->facts.kernel_start, cases[i][1]);
	}
}

/* Cuts the file to half its size after the scan, and with @refill grows it again with zeros. */
static void expect_after_change(bool refill, int code, const char *why)
{
	CLEANUP(closep) int fd = -1;
	CLEANUP(reader_freep) struct reader *reader = open_capture(BIT(63), SAMPLES, &fd);
	struct tally tally = { { tally_put } };
	struct error err;
	uint64_t total;
	int r;

	while (!tally.samples)
		assert_int_equal(reader_step(reader, &tally.sink, &err), 1);
	total = reader->in.total;
	assert_int_equal(ftruncate(fd, (off_t)total / 2), 0);
	assert_int_equal(refill ? ftruncate(fd, (off_t)total) : 0, 0);

	while ((r = reader_step(reader, &tally.sink, &err)) > 0)
		;
	assert_int_equal(r, code);
	assert_contains(err.message, why);
}

static void a_file_that_changes_meanwhile_is_an_error(void **state)
{
	expect_after_change(false, -ENODATA, "shrank");
	expect_after_change(true, -EBADMSG, "changed");
}

/* Two events without ids. In a pipe, the reader would use an error of its own. */
static int open_with_faulty_event(struct error *err)
{
	const uint64_t size = PERF_ATTR_SIZE_VER0 + 16;
	const uint64_t header[13] = { 0, sizeof(header), size, sizeof(header), 2 * size, KIB };
	const int fd = memfd_create("capture", MFD_CLOEXEC);
	CLEANUP(reader_freep) struct reader *reader = NULL;

	assert_int_equal(file_write_all(fd, header, sizeof(header)), 0);
	assert_int_equal(pwrite(fd, "PERFILE2", 8, 0), 8);
	assert_int_equal(ftruncate(fd, KIB), 0);
	assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
	return reader_new(&reader, fd, "capture", err);
}

static void a_faulty_event_is_refused_also_without_an_error_to_fill(void **state)
{
	struct error err;

	assert_int_equal(open_with_faulty_event(&err), -EBADMSG);
	assert_contains(err.message, "capture");
	assert_contains(err.message, "its events' samples cannot be told apart");
	assert_int_equal(open_with_faulty_event(NULL), -EBADMSG);
}

static void what_is_unpacked_to_disk_has_a_floor_a_ratio_and_a_ceiling(void **state)
{
	assert_int_equal(unpacked_max(1), 64 * MIB);
	assert_int_equal(unpacked_max(MIB), 1000 * MIB);
	assert_int_equal(unpacked_max(KIB * MIB), 16 * KIB * MIB);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(steps_are_small_and_the_end_is_final),
		cmocka_unit_test(kernel_addresses_begin_lower_on_32_bit_machines),
		cmocka_unit_test(what_is_unpacked_to_disk_has_a_floor_a_ratio_and_a_ceiling),
		cmocka_unit_test(a_file_that_changes_meanwhile_is_an_error),
		cmocka_unit_test(a_faulty_event_is_refused_also_without_an_error_to_fill),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
