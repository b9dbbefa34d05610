/* SPDX-License-Identifier: MIT */
#include <limits.h>
#include <sys/socket.h>

#include "../seeded.h"
#include "base/file.h"
#include "input/read_ahead.h"

#define LINES 500

/* The reader uses the held files while the thread adds to them. */
static void the_stream_is_passed_on_and_its_code_is_held(void **state)
{
	struct held_files *held = held_files_new();
	CLEANUP(buf_done) struct buf line = { 0 };
	char program[PATH_MAX] = "", got[2 * PATH_MAX];
	struct read_ahead *ahead;
	size_t cursor;
	int pair[2], fd;

	assert_true(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
	buf_printf(
		&line,
		"{\"type\":\"map\",\"time\":1,\"pid\":%d,\"start\":\"0x1000\",\"end\":\"0x2000\","
		"\"offset\":\"0x0\",\"prot\":\"r-xp\",\"path\":\"%s\"}\n",
		getpid(), program);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	assert_int_equal(read_ahead_new(&ahead, pair[0], held, false, NULL), 0);

	for (int i = 0; i < LINES; i++) {
		assert_int_equal(file_write_all(pair[1], line.data, line.len), 0);
		held_files_release(held, (uint32_t)getpid());
		cursor = 0;
		fd = held_files_next(held, program, &cursor);
		closep(&fd);
	}
	assert_int_equal(file_write_all(pair[1], line.data, line.len), 0);
	close(pair[1]);
	for (int i = 0; i <= LINES; i++) {
		assert_int_equal(recv(pair[0], got, line.len, MSG_WAITALL), line.len);
		assert_memory_equal(got, line.data, line.len);
	}
	assert_int_equal(recv(pair[0], got, 1, 0), 0);

	/* A program under /usr will stay, and so is not held. */
	cursor = 0;
	fd = held_files_next(held, program, &cursor);
	assert_int_equal(fd >= 0, !startswith(program, "/usr/"));
	closep(&fd);
	read_ahead_free(ahead);
	held_files_free(held);
	close(pair[0]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_stream_is_passed_on_and_its_code_is_held),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
