/* SPDX-License-Identifier: MIT */
/* The reader of mappings, on a /proc whose files answer when the test lets them. */
#include <semaphore.h>

#include "../seeded.h"
#include "core/blocking.h"
#include "target/maps_reader.h"
#include "target/procfs.h"

#define PIDS 16

static struct fake_process {
	uid_t owner;
	uint32_t ppid;
	bool blocks;
	sem_t gate, was_read;
	struct buf maps;
} processes[PIDS];

static struct maps_reader reader;
static size_t n_maps;
static char notice[256];

int procfs_read_maps(uint32_t pid, uint32_t tid, struct buf *text)
{
	if (processes[pid].blocks)
		sem_wait(&processes[pid].gate);
	buf_add(text, processes[pid].maps.data, processes[pid].maps.len);
	sem_post(&processes[pid].was_read);
	return 0;
}

uint32_t procfs_parent(uint32_t pid)
{
	return processes[pid].ppid;
}

int procfs_owner(uint32_t pid, uid_t *ret)
{
	*ret = processes[pid].owner;
	return 0;
}

static void take(struct sink *sink, struct record *record)
{
	if (record->type == RECORD_STATE)
		snprintf(notice, sizeof(notice), "%s", record->state.reason);
	n_maps += record->type == RECORD_MAP;
	assert_int_equal(tasks_apply(reader.tasks, record), 0);
}

static bool admits(struct maps_reader *maps, uint32_t pid, uint32_t tid)
{
	return pid != PIDS - 1;
}

static void observe(struct record record)
{
	assert_int_equal(tasks_apply(reader.tasks, &record), 0);
	maps_reader_observe(&reader, &record);
}

static void add_line(uint32_t pid, unsigned int start, unsigned int end, const char *path)
{
	buf_printf(&processes[pid].maps, "%08x-%08x r-xp 00000000 08:01 12345        %s\n", start,
		   end, path);
}

static void start(uint32_t pid, uid_t owner, bool blocks)
{
	processes[pid].owner = owner;
	processes[pid].blocks = blocks;
	observe((struct record){ RECORD_TASK, .task = { TASK_PRESENT, 0, pid, pid, .comm = "a" } });
	maps_reader_start(&reader, pid, pid);
}

static void run_until_read(uint32_t pid)
{
	while (table_get(&reader.reads, pid))
		assert_int_equal(loop_turn(true), 0);
}

static void release(uint32_t pid)
{
	sem_post(&processes[pid].gate);
	run_until_read(pid);
}

static const char *path_at(uint32_t pid, uint64_t address)
{
	const struct mapping *mapping = process_find(tasks_process(reader.tasks, pid), address);

	return mapping ? mapping->path->str : "-";
}

static void files_that_block_hold_up_no_other_user(void **state)
{
	for (uint32_t pid = 1; pid <= BLOCKING_PER_KEY + 2; pid++) {
		add_line(pid, 0x100, 0x200, "/slow");
		start(pid, 1, true);
	}
	add_line(10, 0x100, 0x200, "/quick");
	start(10, 2, false);
	run_until_read(10);
	assert_string_equal(path_at(10, 0x100), "/quick");
	assert_string_equal(path_at(1, 0x100), "-");
	assert_true(maps_reader_is_busy(&reader, 3600 * NS_PER_S, UINT64_MAX));
	assert_false(maps_reader_is_busy(&reader, 0, UINT64_MAX));

	reader.progress -= 3 * NS_PER_S;
	maps_reader_check(&reader);
	assert_contains(notice, "/proc has not answered yet");
	for (uint32_t pid = 1; pid <= BLOCKING_PER_KEY + 2; pid++) {
		release(pid);
		assert_string_equal(path_at(pid, 0x100), "/slow");
	}
}

static void records_that_come_during_a_read_count_over_its_text(void **state)
{
	add_line(1, 0x100, 0x500, "/old");
	add_line(2, 0x100, 0x500, "/child");
	add_line(3, 0x100, 0x500, "/before-exec");
	start(1, 1, true);
	start(3, 1, false);
	sem_wait(&processes[3].was_read);
	observe((struct record){ RECORD_MAP, .map = { 1, 1, 0, 0x200, 0x300, 0, "/new" } });
	observe((struct record){ RECORD_MAP, .map = { 1, 1, 0, 0x300, 0x400, 0, PATH_UNMAPPED } });
	observe((struct record){ RECORD_TASK, .task = { TASK_FORK, 1, 2, 2, 1, 1 } });
	observe((struct record){ RECORD_TASK, .task = { TASK_EXEC, 1, 3, 3 } });
	release(1);
	run_until_read(2);

	assert_string_equal(path_at(1, 0x1ff), "/old");
	assert_string_equal(path_at(1, 0x200), "/new");
	assert_string_equal(path_at(1, 0x300), "-");
	assert_int_equal(process_find(tasks_process(reader.tasks, 1), 0x400)->offset, 0x300);
	assert_string_equal(path_at(2, 0x100), "/child");
	assert_string_equal(path_at(3, 0x100), "-");
}

static void a_drain_waits_for_each_user_only_so_long(void **state)
{
	for (uint32_t pid = 1; pid <= 3; pid++) {
		add_line(pid, 0x100, 0x200, "/new");
		start(pid, pid < 3 ? 1 : 2, true);
		observe((struct record){ RECORD_MAP,
					 .map = { 1, pid, 0, 0x300, 0x400, 0, "/old" } });
		maps_reader_compare(&reader, pid, pid);
	}
	reader.patience = 3600 * NS_PER_S;
	assert_true(maps_reader_awaits(&reader, 1));
	reader.asked -= reader.patience;
	assert_false(maps_reader_awaits(&reader, 1));
	assert_false(maps_reader_awaits(&reader, 2));
	assert_true(maps_reader_awaits(&reader, 3));
	assert_string_equal(path_at(1, 0x300), "-");
	assert_string_equal(path_at(2, 0x300), "-");
	assert_string_equal(path_at(3, 0x300), "/old");

	/* A file that has been too slow is not waited for in the next drain either. */
	maps_reader_renew_patience(&reader);
	maps_reader_compare(&reader, 1, 1);
	assert_false(maps_reader_awaits(&reader, 1));
	for (uint32_t pid = 1; pid <= 3; pid++) {
		sem_post(&processes[pid].gate);
		release(pid);
		assert_string_equal(path_at(pid, 0x100), "/new");
	}
}

static void a_process_that_its_owner_may_no_longer_see_stays_unread(void **state)
{
	add_line(PIDS - 1, 0x100, 0x200, "/secret");
	start(PIDS - 1, 1, false);
	run_until_read(PIDS - 1);
	assert_int_equal(n_maps, 0);
}

static void a_child_waits_for_its_parent_and_shares_its_table(void **state)
{
	for (unsigned int i = 1; i <= 1000; i++) {
		add_line(1, 16 * i, 16 * i + 8, "/both");
		if (i != 500)
			add_line(2, 16 * i, 16 * i + 8, i == 600 ? "/own" : "/both");
	}
	processes[2].ppid = 1;
	start(2, 1, false);
	while (list_empty(&reader.children))
		assert_int_equal(loop_turn(true), 0);
	start(1, 1, true);
	assert_true(maps_reader_is_busy(&reader, 3600 * NS_PER_S, UINT64_MAX));
	sem_post(&processes[1].gate);
	while (maps_reader_is_busy(&reader, 3600 * NS_PER_S, UINT64_MAX))
		assert_int_equal(loop_turn(true), 0);

	assert_int_equal(n_maps, 1002);
	assert_string_equal(path_at(2, 16 * 499), "/both");
	assert_string_equal(path_at(2, 16 * 500), "-");
	assert_string_equal(path_at(2, 16 * 600), "/own");
	assert_string_equal(path_at(1, 16 * 600), "/both");
}

static int set_up(void **state)
{
	struct error err;

	if (loop_open(&err) < 0 || blocking_open(&err) < 0)
		return -1;
	for (size_t i = 0; i < PIDS; i++) {
		processes[i] = (struct fake_process){ 0 };
		sem_init(&processes[i].gate, 0, 0);
		sem_init(&processes[i].was_read, 0, 0);
	}
	n_maps = 0;
	reader = (struct maps_reader){ { take }, admits, tasks_new() };
	maps_reader_init(&reader);
	return 0;
}

static int tear_down(void **state)
{
	maps_reader_done(&reader);
	tasks_free(reader.tasks);
	blocking_close();
	loop_close();
	for (size_t i = 0; i < PIDS; i++)
		buf_done(&processes[i].maps);
	return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(files_that_block_hold_up_no_other_user),
		TEST(records_that_come_during_a_read_count_over_its_text),
		TEST(a_drain_waits_for_each_user_only_so_long),
		TEST(a_process_that_its_owner_may_no_longer_see_stays_unread),
		TEST(a_child_waits_for_its_parent_and_shares_its_table),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
