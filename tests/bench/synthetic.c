// SPDX-License-Identifier: MIT
/*
 * dsd with a made-up server in place of the kernel: 256 CPUs, 10,000 tasks, 100,000 mappings. All
 * from the rings on is the real daemon. It opens no event, and its streams say `"source":"model"`.
 *
 * A session asks for `-e mem-loads -c NS -C LIST`, and each of those CPUs gives a sample every NS.
 * A child process writes them in real time, and counts what does not fit, as the kernel would.
 * Every CPU runs another task each millisecond, and every sample lies in any of its task's
 * executable mappings, so that there is less to gain from caches than on a real machine.
 */
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "idle_cpus.h"
#include "source/sources.h"
#include "tree.h"

#define SERVER "[sys/devices/system/cpu]\npresent = 0-255\nonline = 0-255"
#define TASKS 10000
#define FIRST_PID 5000000 /* past any real one */
#define MAPPINGS 10 /* of a task; the even ones are executable */
#define MAPPING_SIZE MIB
#define FILES 500
#define SLICE NS_PER_MS
#define EVENT_ID 1
#define SAMPLE_TYPE                                                                     \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
	 PERF_SAMPLE_ADDR | PERF_SAMPLE_WEIGHT_STRUCT | PERF_SAMPLE_DATA_SRC)
#define LOAD(level, number)                                                            \
	(PERF_MEM_S(OP, LOAD) | PERF_MEM_S(LVL, HIT) | PERF_MEM_S(LVL, level) |        \
	 PERF_MEM_S(LVLNUM, number) | PERF_MEM_S(SNOOP, NONE) | PERF_MEM_S(TLB, HIT) | \
	 PERF_MEM_S(TLB, L1) | PERF_MEM_S(TLB, L2))

struct raw_sample {
	struct perf_event_header header;
	uint64_t id, ip;
	uint32_t pid, tid;
	uint64_t time, addr, weight, data_src;
};

/* What the producer keeps of one CPU, in the unused end of its ring's header page. */
struct cpu {
	uint64_t next, slice_end, lost, since_wakeup;
	uint32_t task;
};

static pid_t producer;

static struct cpu *cpu_of(const struct ring *ring)
{
	return (struct cpu *)(void *)ring->data - 1;
}

static uint64_t random_word(void)
{
	static uint64_t state = 88172645463325252;

	state ^= state << 13;
	state ^= state >> 7;
	return state ^= state << 17;
}

static uint64_t mapping_start(uint32_t task, uint64_t index)
{
	return UINT64_C(0x7f0000000000) + (task * UINT64_C(32) + index * 2) * MAPPING_SIZE;
}

static struct raw_sample make_sample(const struct cpu *cpu)
{
	static const uint64_t levels[] = { LOAD(L1, L1),   LOAD(L1, L1),      LOAD(L1, L1),
					   LOAD(LFB, LFB), LOAD(LFB, LFB),    LOAD(L2, L2),
					   LOAD(L3, L3),   LOAD(LOC_RAM, RAM) };
	const uint64_t dice = random_word(), code = (dice >> 48) % (MAPPINGS / 2) * 2;

	return (struct raw_sample){
		.header = { PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER | PERF_RECORD_MISC_EXACT_IP,
			    sizeof(struct raw_sample) },
		.id = EVENT_ID,
		.ip = mapping_start(cpu->task, code) + dice % MAPPING_SIZE,
		.pid = FIRST_PID + cpu->task,
		.tid = FIRST_PID + cpu->task,
		.time = cpu->next,
		.addr = mapping_start(cpu->task, code + 1) + (dice >> 20) % MAPPING_SIZE,
		.weight = 4 + (dice >> 40 & 255),
		.data_src = levels[dice >> 61],
	};
}

/* Returns whether the ring has passed its wake-up mark. */
static bool produce(struct ring *ring, uint64_t period, uint64_t now)
{
	const uint64_t tail = __atomic_load_n(&ring->page->data_tail, __ATOMIC_ACQUIRE);
	uint64_t head = ring->page->data_head;
	struct cpu *cpu = cpu_of(ring);

	for (; cpu->next < now; cpu->next += period / 2 + random_word() % (period | 1)) {
		if (cpu->next >= cpu->slice_end) {
			cpu->task = (uint32_t)(random_word() % TASKS);
			cpu->slice_end = cpu->next + SLICE;
		}
		if (head - tail == ring->size) {
			__atomic_store_n(&cpu->lost, cpu->lost + 1, __ATOMIC_RELAXED);
			continue;
		}
		*(struct raw_sample *)(void *)(ring->data + (head & (ring->size - 1))) =
			make_sample(cpu);
		head += sizeof(struct raw_sample);
		cpu->since_wakeup += sizeof(struct raw_sample);
	}
	__atomic_store_n(&ring->page->data_head, head, __ATOMIC_RELEASE);
	if (cpu->since_wakeup < MIN(ring->size / 4, 256 * KIB))
		return false;
	cpu->since_wakeup = 0;
	return true;
}

static void run_producer(struct perf_sampler *perf)
{
	const uint64_t period = perf->sampler.plan->events[0].attr.sample_period, start = now_ns();

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (size_t i = 0; i < perf->sampler.n_readers; i++)
		cpu_of(&perf->rings[i].ring)->next = start + random_word() % period;
	for (;; usleep(1000)) {
		const uint64_t now = now_ns();

		for (size_t i = 0; i < perf->sampler.n_readers; i++)
			if (produce(&perf->rings[i].ring, period, now))
				eventfd_write(perf->rings[i].anchor, 1);
	}
}

static void announce_task(struct sink *sink, uint32_t task)
{
	const uint32_t pid = FIRST_PID + task;
	char name[64];

	snprintf(name, sizeof(name), "worker-%u", task);
	sink->put(sink, &(struct record){ .type = RECORD_TASK,
					  .task = { .pid = pid, .tid = pid, .comm = name } });
	for (uint32_t i = 0; i < MAPPINGS; i++) {
		const uint64_t file = random_word() % FILES;
		struct map_record map = {
			.pid = pid,
			.prot = MAP_PROT_KNOWN | MAP_READ | (i % 2 ? MAP_WRITE : MAP_EXEC),
			.start = mapping_start(task, i),
			.end = mapping_start(task, i) + MAPPING_SIZE,
			.path = i % 2 ? PATH_ANONYMOUS : name,
		};

		snprintf(name, sizeof(name), "/usr/lib/x86_64-linux-gnu/libmodel%u.so",
			 (unsigned int)file);
		map.id.build_id_len = i % 2 ? 0 : BUILD_ID_MAX;
		memcpy(map.id.build_id, &file, sizeof(file));
		sink->put(sink, &(struct record){ .type = RECORD_MAP, .map = map });
	}
}

/* The rings have the sizes that the perf source would choose on a machine with that many CPUs. */
static int model_new(struct sampler **ret, const struct sampler_request *request, struct error *err)
{
	CLEANUP(machine_freep) struct machine *machine = tree_machine("skylake", SERVER);
	struct sampler_request modelled = *request;
	CLEANUP(plan_freep) struct plan *plan = NULL;
	uint64_t size = 4 * MIB;
	int r = plan_new(&plan, request->spec, machine,
			 &(struct plan_context){ .no_perf_clock = true }, err);

	if (r < 0)
		return r;
	if (producer || request->per_task || plan->n_events != 1 ||
	    plan->events[0].attr.sample_type != SAMPLE_TYPE)
		return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
				 "the model serves one session of -e mem-loads -c NS -C LIST");

	while (size * cpuset_count(&plan->events[0].cpus) > 64 * MIB)
		size /= 2;
	modelled.machine = machine;
	r = perf_sampler_new(ret, STEAL(plan), &modelled, size, err);
	if (r >= 0)
		(*ret)->source = "model";
	return r;
}

static int model_map_rings(struct sampler *sampler, struct error *err)
{
	struct perf_sampler *perf = perf_of(sampler);

	for (size_t i = 0; i < sampler->n_readers; i++) {
		struct perf_ring *ring = &perf->rings[i];
		void *map = mmap(NULL, (uint64_t)getpagesize() + perf->ring_size,
				 PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE,
				 -1, 0);

		if (map == MAP_FAILED)
			return error_oom(err);
		ring_init(&ring->ring, &perf->shared, map, perf->ring_size);
		perf->n_open_rings++;
		ring->anchor = ring->ring.reader.fd = eventfd(0, EFD_CLOEXEC);
	}
	if (idle_cpus_are_modelled())
		idle_cpus_add_counters(perf);
	return 0;
}

static int model_open(struct sampler *sampler, const struct sampler_request *request,
		      struct error *err)
{
	struct perf_sampler *perf = perf_of(sampler);

	if (model_map_rings(sampler, err) < 0 ||
	    table_put(&perf->shared.events, EVENT_ID, &perf->events[0]) < 0)
		return error_oom(err);
	for (uint32_t task = 0; task < TASKS; task++)
		announce_task(sampler->sink, task);

	producer = fork();
	if (!producer)
		run_producer(perf);
	if (producer > 0)
		return 0;
	producer = 0;
	return error_set(err, -errno, REASON_FAILED, "cannot fork: %s", strerror(errno));
}

static int model_check(struct sampler *sampler)
{
	if (idle_cpus_are_modelled())
		return perf_source.check(sampler);
	for (size_t i = 0; i < sampler->n_readers; i++) {
		struct ring *ring = &perf_of(sampler)->rings[i].ring;

		ring_tell_lost(ring, __atomic_load_n(&cpu_of(ring)->lost, __ATOMIC_RELAXED));
	}
	return 0;
}

static int model_flush(struct sampler *sampler)
{
	return perf_source.flush(sampler);
}

static int model_stop(struct sampler *sampler)
{
	if (producer && sampler->n_readers && perf_of(sampler)->rings[0].ring.page) {
		kill(producer, SIGKILL);
		waitpid(producer, NULL, 0);
		producer = 0;
	}
	return 0;
}

static void model_free(struct sampler *sampler)
{
	model_stop(sampler);
	perf_free(sampler);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
extern const struct sampler_ops __real_perf_tracker;

static int tracker_new(struct sampler **ret, const struct sampler_request *request,
		       struct error *err)
{
	CLEANUP(machine_freep) struct machine *machine = tree_machine("skylake", SERVER);
	struct sampler_request modelled = *request;

	modelled.machine = machine;
	modelled.remaps = false;
	return __real_perf_tracker.new(ret, &modelled, err);
}

/* The real machine's tasks are none of the benchmark's business, nor are its profilers. */
int __wrap_procfs_processes(void);
int __wrap_procfs_processes(void)
{
	return 0;
}

static int tracker_open(struct sampler *sampler, const struct sampler_request *request,
			struct error *err)
{
	if (idle_cpus_are_modelled())
		return model_map_rings(sampler, err);
	sampler->n_readers = 0;
	return 0;
}

static const struct sampler_ops model = { "perf",
					  .new = model_new,
					  .open = model_open,
					  .flush = model_flush,
					  .check = model_check,
					  .stop = model_stop,
					  .free = model_free };

const struct sampler_ops *const sources[] = { &model, NULL };
const struct sampler_ops __wrap_perf_tracker = { "tracker", .new = tracker_new,
						 .open = tracker_open, .check = model_check,
						 .free = perf_free };
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
