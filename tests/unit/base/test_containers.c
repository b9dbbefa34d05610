/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <sys/mman.h>

#include "../seeded.h"
#include "base/buf.h"
#include "base/error.h"
#include "base/file.h"
#include "base/list.h"
#include "base/table.h"

static void buf_keeps_its_content_at_every_length(void **state)
{
	CLEANUP(buf_done) struct buf buf = { 0 };
	char expected[2048] = "";

	assert_string_equal(buf_string(&buf), "");
	buf_consume(&buf, 0);
	for (int i = 0; i < 2000; i++) {
		expected[i] = (char)('a' + i % 26);
		if (i % 2)
			buf_add(&buf, &expected[i], 1);
		else
			buf_printf(&buf, "%c", expected[i]);
		assert_string_equal(buf_string(&buf), expected);
	}
	buf_consume(&buf, 777);
	assert_string_equal(buf_string(&buf), expected + 777);
}

static void buf_failure_is_sticky_and_loses_nothing(void **state)
{
	CLEANUP(buf_done) struct buf buf = { 0 };

	buf_puts(&buf, "kept");
	assert_null(buf_reserve(&buf, SIZE_MAX - 2));
	buf_puts(&buf, "!");
	assert_true(buf.failed);
	assert_string_equal(buf_string(&buf), "kept!");
}

static void arrays_grow(void **state)
{
	CLEANUP(freep) size_t *array = NULL;

	for (size_t n = 0; n < 1000; n++) {
		assert_int_equal(array_grow(&array, n), 0);
		array[n] = n;
		assert_int_equal(array[n / 2], n / 2);
	}
}

static bool drop_multiples(uint64_t key, void *value, void *divisor)
{
	return key % *(uint32_t *)divisor == 0;
}

static void table_equals_an_array(void **state)
{
	for (uint32_t keys = 3; keys <= 300; keys *= 10) {
		CLEANUP(table_done) struct table table = { 0 };
		void *model[300] = { NULL };

		for (uintptr_t step = 1; step < 5000; step++) {
			uint32_t key = random_below(keys), divisor = 1 + random_below(5);
			size_t count = 0;

			if (step % 200 == 0) {
				table_prune(&table, drop_multiples, &divisor);
				for (uint32_t i = 0; i < keys; i += divisor)
					model[i] = NULL;
			} else if (random_below(3)) {
				model[key] = (void *)step;
				assert_int_equal(table_put(&table, key, model[key]), 0);
			} else {
				assert_ptr_equal(table_remove(&table, key), STEAL(model[key]));
			}

			for (uint32_t i = 0; i < keys; i++) {
				assert_ptr_equal(table_get(&table, i), model[i]);
				count += model[i] != NULL;
			}
			assert_int_equal(table.count, count);
			table_for_each(slot, &table)
				count--;
			assert_int_equal(count, 0);
		}
	}
}

static void hash_reads_every_byte(void **state)
{
	for (size_t len = 1; len < 40; len++) {
		char bytes[40] = { 0 };
		uint64_t plain = hash_bytes(bytes, len);

		assert_int_not_equal(plain, hash_bytes(bytes, len - 1));
		for (size_t i = 0; i <= len; i++) {
			bytes[i] = 1;
			assert_int_equal(hash_bytes(bytes, len) == plain, i == len);
			bytes[i] = 0;
		}
	}
}

static void list_walk_survives_removal(void **state)
{
	struct item {
		int value;
		struct list link;
	} items[5] = { 0 };
	struct list head;
	int digits = 0;

	list_init(&head);
	list_remove(&items[0].link);
	for (int i = 0; i < 5; i++) {
		items[i].value = i + 1;
		list_append(&head, &items[i].link);
	}
	list_for_each(struct item, item, &head, link)
		if (item->value % 2)
			list_remove(&item->link);
	list_for_each(struct item, item, &head, link)
		digits = digits * 10 + item->value;
	assert_int_equal(digits, 24);
}

static void files_are_read_whole_or_refused(void **state)
{
	CLEANUP(closep) int fd = memfd_create("test", MFD_CLOEXEC);
	CLEANUP(buf_done) struct buf content = { 0 };
	char data[10000], path[32];

	for (size_t i = 0; i < sizeof(data); i++)
		data[i] = (char)random_word();
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	assert_int_equal(file_write_all(fd, data, sizeof(data)), 0);
	assert_int_equal(file_write_all(-1, data, 1), -EBADF);

	assert_int_equal(file_read(AT_FDCWD, path, sizeof(data) - 1, &content), -EFBIG);
	assert_int_equal(file_read(AT_FDCWD, "/", sizeof(data), &content), -EISDIR);
	assert_int_equal(file_read(AT_FDCWD, path, sizeof(data), &content), 0);
	assert_int_equal(content.len, sizeof(data));
	assert_memory_equal(content.data, data, sizeof(data));
}

static void an_error_can_wrap_itself(void **state)
{
	struct error err;

	assert_int_equal(error_set(&err, -EBUSY, REASON_BUSY, "inner"), -EBUSY);
	error_format(&err, err.reason, "outer: %s", err.message);
	assert_string_equal(err.message, "outer: inner");
	for (enum reason reason = 0; reason < REASON_COUNT; reason++)
		assert_int_equal(reason_from_name(reason_name(reason)), reason);
	assert_int_equal(reason_from_name("novel"), REASON_FAILED);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(buf_keeps_its_content_at_every_length),
		cmocka_unit_test(buf_failure_is_sticky_and_loses_nothing),
		cmocka_unit_test(arrays_grow),
		cmocka_unit_test(table_equals_an_array),
		cmocka_unit_test(hash_reads_every_byte),
		cmocka_unit_test(list_walk_survives_removal),
		cmocka_unit_test(files_are_read_whole_or_refused),
		cmocka_unit_test(an_error_can_wrap_itself),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
