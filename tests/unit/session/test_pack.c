/* SPDX-License-Identifier: MIT */
/* A history gives back all that the source supplied, and holds 15 minutes within its default cap.
 */
#include "../record/random_record.h"
#include "../seeded.h"
#include "delivery/history.h"
#include "record/encode.h"

static void samples_come_back_whole(void **state)
{
	const uint64_t kept = FIELDS_ALL & ~fields_with(BY_TASKS | BY_SYMBOLS | NEVER_KEPT);
	CLEANUP(buf_done) struct buf before = { 0 }, after = { 0 };
	CLEANUP(pack_reader_done) struct pack_reader reader = { 0 };
	struct text_pool names = { 0 };
	struct encoder encoder = { 0 };
	struct packer packer = { 0 };
	struct record back;
	uint64_t seen = 0;

	for (uint64_t round = 0; round < 2000; round++) {
		const struct record *record = random_sample();

		pack_record(&packer, record, round * 1000, &names, &reader.bytes);
		encode_sample(&encoder, record, kept, &before);
	}
	for (uint64_t round = 0; unpack_record(&reader, &back) > 0; round++) {
		assert_int_equal(reader.last.time, round * 1000);
		encode_sample(&encoder, &back, FIELDS_ALL, &after);
		seen |= back.sample.has;
	}
	assert_true(streq(buf_string(&before), buf_string(&after)));
	assert_int_equal(seen, kept);
	text_pool_done(&names);
}

#define CPUS 256
#define PROCESSES 2000
#define THREADS 10
#define MAPPINGS 60
#define STARTS_PER_S 20
#define RATE 2000

struct machine_model {
	struct history *history;
	struct tasks *tasks;
	uint64_t time;
	uint32_t last_pid;
	struct model_process {
		uint32_t pid;
		uint64_t code, heap;
	} processes[PROCESSES];
};

static void model_put(struct machine_model *model, struct record record)
{
	tasks_apply(model->tasks, &record);
	history_control(model->history, model->tasks, &record);
}

/* Replaces @process by one of 50 programs, at random addresses. */
static void model_start(struct machine_model *model, struct model_process *process)
{
	const uint32_t program = random_below(50), old = process->pid;
	char name[16], path[96];

	*process = (struct model_process){ model->last_pid += THREADS + random_below(100),
					   0x7f0000000000 + 4096ull * random_below(1 << 27),
					   0x550000000000 + 4096ull * random_below(1 << 28) };
	snprintf(name, sizeof(name), "program-%u", program);
	snprintf(path, sizeof(path), "/system.slice/%s.service", name);
	for (uint32_t i = 0; i < THREADS; i++) {
		if (old)
			model_put(model,
				  (struct record){ RECORD_TASK, .task = { TASK_EXIT, model->time,
									  old, old + i } });
		model_put(model,
			  (struct record){ RECORD_TASK, .task = { TASK_PRESENT, 0, process->pid,
								  process->pid + i, .comm = name,
								  .cgroup = path } });
	}
	for (uint64_t i = 0; i < MAPPINGS; i++) {
		const uint64_t file = i < MAPPINGS / 2 ? i / 4 : program * MAPPINGS + i / 4;
		struct map_record map = { .pid = process->pid,
					  .prot = 17 + i % 4,
					  .start = process->code + i * MIB,
					  .end = process->code + (i + 1) * MIB,
					  .offset = i % 4 * MIB,
					  .path = path,
					  .id.build_id_len = BUILD_ID_MAX };

		snprintf(path, sizeof(path), "/usr/lib/x86_64-linux-gnu/lib%lx.so.1",
			 (unsigned long)hash_bytes(&file, sizeof(file)));
		for (size_t byte = 0; byte < BUILD_ID_MAX; byte++)
			map.id.build_id[byte] = (uint8_t)hash_bytes((uint64_t[]){ file, byte }, 16);
		model_put(model, (struct record){ RECORD_MAP, .map = map });
	}
}

/* Every sample is of any thread on any CPU, anywhere in 60 MiB of code and 4 GiB of data. */
static void model_sample(struct machine_model *model, const struct text *event)
{
	const struct model_process *process = &model->processes[random_below(PROCESSES)];
	const uint64_t level = random_below(6), latency = 30 + random_below(16 << level);
	const struct record record = {
		RECORD_SAMPLE,
		.sample = { HAS(GEN) | HAS(EVENT) | HAS(TIME) | HAS(CPU) | HAS(PID) | HAS(TID) |
				    HAS(MODE) | HAS(IP) | HAS(EXACT) | HAS(PERIOD) | HAS(ADDR) |
				    HAS(LATENCY) | HAS(INSTR_LATENCY) | HAS(MEM),
			    .gen = 7, .event = event, .time = model->time,
			    .cpu = random_below(CPUS), .pid = process->pid,
			    .tid = process->pid + random_below(THREADS), .mode = MODE_USER,
			    .ip = process->code + random_below(MAPPINGS * MIB), .exact = true,
			    .period = 100003, .addr = process->heap + 8ull * random_below(1 << 29),
			    .latency = latency, .instr_latency = latency + random_below(16),
			    .mem = 0x68100042 | BIT(8 + level) | (level + 1) << 33 },
	};

	history_sample(model->history, model->tasks, tasks_process(model->tasks, process->pid),
		       &record, model->time);
}

static void the_packaged_history_holds_15_minutes_of_a_large_machine(void **state)
{
	const struct limits limits = { .history_size = 64 * MIB };
	struct accounts accounts = { .limits = &limits };
	struct account *account = account_get(&accounts, &(struct peer){ .level = LEVEL_ROOT });
	CLEANUP(freep) struct machine_model *model = calloc(1, sizeof(*model));
	struct text_pool texts = { 0 };
	const struct text *event = text_pool_get(&texts, "mem-loads", strlen("mem-loads"));

	model->history = history_new(account, 900 * NS_PER_S);
	model->tasks = tasks_new();
	model->time = model->history->since;
	for (size_t i = 0; i < PROCESSES; i++)
		model_start(model, &model->processes[i]);
	for (uint32_t i = 0; i < 900 * RATE; i++) {
		model->time += random_below(2 * NS_PER_S / RATE);
		if (i % (RATE / STARTS_PER_S) == 0)
			model_start(model, &model->processes[random_below(PROCESSES)]);
		model_sample(model, event);
	}
	print_message("%.1f MiB\n", (double)model->history->bytes / MIB);
	assert_int_equal(model->history->capped, 0);

	history_unref(model->history);
	tasks_free(model->tasks);
	text_pool_done(&texts);
	account_unref(account);
	table_done_free(&accounts.by_uid);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(samples_come_back_whole),
		cmocka_unit_test(the_packaged_history_holds_15_minutes_of_a_large_machine),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
