/* SPDX-License-Identifier: MIT */
/* The table of tasks against a model, and readers' tables against the one that they hear of. */
#include "../seeded.h"
#include "record/parse.h"
#include "stream/stream.h"

#define PAGES 24
#define IDS 12

static struct tasks *new_tasks(void)
{
	struct tasks *tasks = NULL;

	tasks = tasks_new();
	return tasks;
}

static void apply(struct tasks *tasks, struct record record)
{
	assert_int_equal(tasks_apply(tasks, &record), 0);
}

#define TASK(what, ...) ((struct record){ RECORD_TASK, .task = { TASK_##what, 0, __VA_ARGS__ } })
#define MAP(pid, ...) ((struct record){ RECORD_MAP, .map = { 0, pid, 0, __VA_ARGS__ } })

static struct record sample_of(uint32_t pid, uint32_t tid, uint64_t ip)
{
	return (struct record){ RECORD_SAMPLE, .sample = { HAS(PID) | HAS(TID) | HAS(IP),
							   .pid = pid, .tid = tid, .ip = ip } };
}

struct name {
	char s[64];
};

/* "comm dso+offset", with - for what is unknown. */
static struct name name_sample(struct tasks *tasks, struct sample sample)
{
	struct name name;

	tasks_name(tasks, &sample);
	snprintf(name.s, sizeof(name.s), sample.has & HAS(OFFSET) ? "%s %s+%d" : "%s %s",
		 sample.has & HAS(COMM) ? sample.comm->str : "-",
		 sample.has & HAS(DSO) ? sample.dso->str : "-", (int)sample.offset);
	return name;
}

#define assert_named(tasks, pid, tid, ip, expected) \
	assert_string_equal(name_sample(tasks, sample_of(pid, tid, ip).sample).s, expected)

static void names_follow_fork_exec_and_exit(void **state)
{
	CLEANUP(tasks_freep) struct tasks *tasks = new_tasks();

	apply(tasks, TASK(PRESENT, 1, 1, .comm = "sh"));
	apply(tasks, MAP(1, 100, 200, 7, "/sh"));
	apply(tasks, TASK(FORK, 2, 2, 1, 1));
	apply(tasks, TASK(FORK, 2, 3, 2, 2));
	apply(tasks, TASK(RENAME, 2, 3, .comm = "worker"));
	apply(tasks, MAP(1, 100, 200, 0, "[anon]"));
	assert_named(tasks, 1, 1, 110, "sh [anon]");
	assert_named(tasks, 2, 2, 110, "sh /sh+17");
	assert_named(tasks, 2, 3, 200, "worker -");
	assert_named(tasks, 1, 3, 0, "- -");

	apply(tasks, TASK(EXEC, 2, 2, .comm = "ls"));
	assert_named(tasks, 2, 2, 110, "ls -");
	assert_named(tasks, 2, 3, 110, "- -");
	apply(tasks, MAP(2, 300, 400, 0, "/ls"));
	apply(tasks, TASK(EXIT, 2, 2));
	assert_named(tasks, 2, 2, 301, "ls /ls+1");

	apply(tasks, TASK(FORK, 2, 2, 1, 1));
	assert_named(tasks, 2, 2, 301, "sh -");
}

static void kernel_and_guest_code_is_not_the_processes(void **state)
{
	CLEANUP(tasks_freep) struct tasks *tasks = new_tasks();
	struct sample sample = sample_of(1, 1, 150).sample;

	apply(tasks, MAP(1, 100, 200, 0, "/a"));
	sample.has |= HAS(MODE);
	sample.mode = MODE_KERNEL;
	sample.ip = BIT(63) + 150;
	assert_string_equal(name_sample(tasks, sample).s, "- [kernel]");
	sample.ip = 150; /* user code, and the interrupt skidded into the kernel */
	assert_string_equal(name_sample(tasks, sample).s, "- /a+50");
	apply(tasks, MAP(KERNEL_PID, 140, 160, 0, "/a.ko"));
	assert_string_equal(name_sample(tasks, sample).s, "- /a.ko+10");
	sample.mode = MODE_GUEST_USER;
	assert_string_equal(name_sample(tasks, sample).s, "- -");
}

static void a_mapping_replaces_what_it_overlaps(void **state)
{
	CLEANUP(tasks_freep) struct tasks *tasks = new_tasks();
	struct name model[PAGES];

	for (int round = 0; round < 3000; round++) {
		uint32_t start = random_below(PAGES), end = start + random_below(PAGES - start + 1);
		uint32_t offset = random_below(100);
		char path[16];

		if (round % 50 == 0) {
			apply(tasks, TASK(EXEC, 1, 1, .comm = "a"));
			for (uint32_t i = 0; i < PAGES; i++)
				model[i] = (struct name){ "a -" };
		}
		snprintf(path, sizeof(path), "/%d", round);
		apply(tasks, MAP(1, start, end, offset, path));
		for (uint32_t i = start; i < end; i++)
			snprintf(model[i].s, sizeof(model[i].s), "a %s+%u", path,
				 offset + i - start);
		for (uint32_t i = 0; i < PAGES; i++)
			assert_named(tasks, 1, 1, (i + end) % PAGES, model[(i + end) % PAGES].s);
	}
}

static void the_dead_are_forgotten(void **state)
{
	CLEANUP(tasks_freep) struct tasks *tasks = new_tasks();

	apply(tasks, MAP(1, 1, 2, 0, "/a"));
	for (uint32_t pid = 2; pid < 20000; pid++) {
		char comm[16];

		snprintf(comm, sizeof(comm), "%u", pid);
		apply(tasks, TASK(FORK, pid, pid, 1, 1, comm));
		apply(tasks, TASK(EXIT, pid, pid));
	}
	assert_in_range(tasks->processes.count, 2, 1000);
	assert_in_range(tasks->texts.texts.count, 2, 5000);
	assert_named(tasks, 19999, 19999, 1, "19999 /a+0");
}

static void map_many(struct tasks *tasks, uint32_t pid, uint64_t n)
{
	apply(tasks, TASK(PRESENT, pid, pid, .comm = "big"));
	for (uint64_t i = n; i; i--)
		apply(tasks, MAP(pid, 4 * i, 4 * i + 4, 0, "/old"));
}

static void forks_share_their_mappings(void **state)
{
	CLEANUP(tasks_freep) struct tasks *tasks = new_tasks();
	size_t alone;

	map_many(tasks, 1, 300000);
	alone = tasks_memory(tasks);
	for (uint32_t pid = 2; pid < 1000; pid++) {
		apply(tasks, TASK(FORK, pid, pid, 1, 1));
		apply(tasks, MAP(pid, 400 * pid + 1, 400 * pid + 2, 0, "/new"));
	}
	assert_in_range(tasks_memory(tasks), alone, alone + alone / 5);
	assert_named(tasks, 999, 999, 400 * 999 + 1, "big /new+0");
	assert_named(tasks, 999, 999, 400 * 999 + 2, "big /old+2");
	assert_named(tasks, 999, 999, 400 * 998 + 1, "big /old+1");
	assert_named(tasks, 1, 1, 400 * 999 + 1, "big /old+1");
}

static void a_dead_process_soon_gives_up_many_mappings(void **state)
{
	CLEANUP(tasks_freep) struct tasks *tasks = new_tasks();

	map_many(tasks, 1, 1000);
	apply(tasks, (struct record){ RECORD_TASK, .task = { TASK_EXIT, NS_PER_S, 1, 1 } });
	apply(tasks, (struct record){ RECORD_TASK, .task = { TASK_RENAME, 2 * NS_PER_S, 2, 2 } });
	assert_named(tasks, 1, 1, 5, "big /old+1");
	apply(tasks, (struct record){ RECORD_TASK, .task = { TASK_RENAME, 4 * NS_PER_S, 2, 2 } });
	assert_named(tasks, 1, 1, 5, "big -");
	assert_int_equal(tasks->usage->bytes, 0);
}

/* A machine with so few ids that they are reused all the time. */
struct world {
	uint32_t pid_of[IDS]; /* by tid; 0 if no such thread runs */
	int serial;
	char text[16];
};

static bool world_uses(const struct world *world, uint32_t id)
{
	for (uint32_t tid = 1; tid < IDS; tid++)
		if (world->pid_of[tid] && (tid == id || world->pid_of[tid] == id))
			return true;
	return false;
}

static uint32_t world_pick(const struct world *world)
{
	for (;;) {
		uint32_t tid = random_below(IDS);

		if (world->pid_of[tid])
			return tid;
	}
}

static struct record world_step(struct world *world)
{
	uint32_t tid = world_pick(world), pid = world->pid_of[tid];
	uint32_t id = 1 + random_below(IDS - 1), start = random_below(PAGES),
		 what = random_below(10);

	snprintf(world->text, sizeof(world->text), "/%d", world->serial++);
	if (what < 4 && !world_uses(world, id)) {
		world->pid_of[id] = what % 2 ? id : pid;
		if (what == 3)
			return TASK(PRESENT, id, id, .comm = world->text);
		return TASK(FORK, world->pid_of[id], id, pid, tid);
	}
	if (what < 3 || tid == 1 || what == 7)
		return MAP(pid, start, start + 1 + random_below(8), 0, world->text);
	if (what < 7) {
		world->pid_of[tid] = 0;
		return TASK(EXIT, pid, tid);
	}
	if (what == 8 || pid == 1)
		return TASK(RENAME, pid, tid, .comm = world->text);

	for (uint32_t i = 0; i < IDS; i++)
		world->pid_of[i] = i == pid ? pid : world->pid_of[i] == pid ? 0 : world->pid_of[i];
	return TASK(EXEC, pid, pid, .comm = world->text);
}

/* A reader that takes an announcer's records from when it has joined. */
struct reader {
	struct sink sink;
	struct parser *parser;
	struct tasks *tasks;
	uint64_t joined; /* 0 before that */
	unsigned int earlier_forks;
};

struct readers {
	struct task_announcer announcer;
	struct sink all;
	struct reader at[3];
};

static void reader_put(struct sink *sink, struct record *record)
{
	struct reader *reader = container_of(sink, struct reader, sink);
	CLEANUP(buf_done) struct buf line = { 0 };
	struct record parsed;

	encode_control(record, &line);
	assert_int_equal(parser_parse(reader->parser, line.data, line.len - 1, &parsed, NULL), 1);
	apply(reader->tasks, parsed);
	reader->earlier_forks +=
		parsed.type == RECORD_TASK && parsed.task.change == TASK_FORK && !parsed.task.time;
}

static void readers_put(struct sink *sink, struct record *record)
{
	struct readers *readers = container_of(sink, struct readers, all);

	for (size_t i = 0; i < ARRAY_SIZE(readers->at); i++)
		if (readers->at[i].joined)
			reader_put(&readers->at[i].sink, record);
}

static void readers_defer(struct task_announcer *announcer, struct snapshot *snapshot,
			  uint64_t told)
{
	struct readers *readers = container_of(announcer, struct readers, announcer);

	for (size_t i = 0; i < ARRAY_SIZE(readers->at); i++) {
		struct snapshot_cursor cursor = { 0 };

		while (readers->at[i].joined > told &&
		       snapshot_describe(snapshot, &cursor, 3, &readers->at[i].sink))
			continue;
	}
}

/* Returns how many processes were told of as forks after the fact. */
static unsigned int follow_a_world(struct parser *parser, bool eager, uint64_t n_mappings)
{
	CLEANUP(tasks_freep) struct tasks *tasks = new_tasks();
	struct readers readers = { { &readers.all, readers_defer, eager }, { readers_put } };
	struct world world = { .pid_of[1] = 1 };
	size_t n_readers = 0;
	unsigned int forks = 0;

	map_many(tasks, 1, n_mappings);
	for (uint64_t step = 1; step <= 200; step++) {
		struct record record = world_step(&world);
		uint32_t tid = world_pick(&world), pid = world.pid_of[tid];

		if (n_readers < ARRAY_SIZE(readers.at) && !random_below(30)) {
			readers.at[n_readers++] =
				(struct reader){ { reader_put },
						 parser,
						 new_tasks(),
						 announcer_join(&readers.announcer) };
			if (random_below(2))
				announcer_greet(&readers.announcer, tasks);
		}
		*(record.type == RECORD_TASK ? &record.task.time : &record.map.time) = step;
		if (record.type == RECORD_MAP && !random_below(4))
			record.map.path = PATH_UNMAPPED;
		assert_int_equal(tasks_apply(tasks, &record), 0);
		if (n_readers)
			announcer_change(&readers.announcer, tasks, &record);
		if (!n_readers || random_below(4))
			continue;

		record = sample_of(pid, tid, 0);
		announcer_sample(&readers.announcer, tasks, tasks_name(tasks, &record.sample));
		for (uint64_t ip = 0; ip < 2 * PAGES; ip++) {
			struct name name = name_sample(tasks, sample_of(pid, tid, ip).sample);

			for (size_t i = 0; i < n_readers; i++)
				assert_named(readers.at[i].tasks, pid, tid, ip, name.s);
		}
	}
	for (size_t i = 0; i < n_readers; i++) {
		forks += readers.at[i].earlier_forks;
		tasks_free(readers.at[i].tasks);
	}
	announcer_done(&readers.announcer);
	return forks;
}

static void readers_know_a_process_before_its_sample(void **state)
{
	CLEANUP(parser_freep) struct parser *parser = NULL;
	unsigned int forks = 0;

	assert_int_equal(parser_new(&parser), 0);
	for (int round = 0; round < 400; round++)
		forks += follow_a_world(parser, round % 2, round % 4 < 2 ? 0 : MANY_MAPPINGS + 20);
	assert_in_range(forks, 100, UINT32_MAX);
}

static void a_reader_hears_only_of_what_it_has_samples_of(void **state)
{
	CLEANUP(tasks_freep) struct tasks *tasks = new_tasks();
	CLEANUP(where_freep) struct where *where = NULL;
	CLEANUP(stream_done) struct stream stream;
	struct view view = VIEW_ALL;

	assert_int_equal(where_parse(&where, "pid == 2", NULL), 0);
	view.where = where;
	view.fields = HAS(PID);
	stream_init(&stream, &view, false);
	for (uint32_t i = 0; i < 4; i++) {
		struct record record =
			i < 2 ? TASK(PRESENT, i + 1, i + 1) : sample_of(i - 1, i - 1, 0);

		assert_int_equal(tasks_apply(tasks, &record), 0);
		if (i < 2)
			stream_control(&stream, tasks, &record);
		else
			stream_sample(&stream, tasks, tasks_name(tasks, &record.sample), &record);
	}
	assert_string_equal(buf_string(&stream.out),
			    "{\"type\":\"task\",\"change\":\"present\",\"pid\":2,\"tid\":2}\n"
			    "{\"type\":\"sample\",\"pid\":2}\n");
	assert_true(stream.passed == 1 && stream.filtered == 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_follow_fork_exec_and_exit),
		cmocka_unit_test(kernel_and_guest_code_is_not_the_processes),
		cmocka_unit_test(a_mapping_replaces_what_it_overlaps),
		cmocka_unit_test(the_dead_are_forgotten),
		cmocka_unit_test(forks_share_their_mappings),
		cmocka_unit_test(a_dead_process_soon_gives_up_many_mappings),
		cmocka_unit_test(readers_know_a_process_before_its_sample),
		cmocka_unit_test(a_reader_hears_only_of_what_it_has_samples_of),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
