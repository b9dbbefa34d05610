/* SPDX-License-Identifier: MIT */
/* The perf source's visits to its counters, on 256 CPUs of a scripted kernel with slow calls. */
#include "../seeded.h"
#include "source/perf/perf.h"
#include "tree.h"

#define CPUS 256
#define FIRST_FD (1 << 24)
#define COUNTERS_MAX 4096

static struct {
	uint64_t now, step_began, call_ns;
	unsigned int opens, reads[COUNTERS_MAX], stops[COUNTERS_MAX];
	struct perf_event_mmap_page page;
} kernel;
static bool refuses_precise;

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	*tp = (struct timespec){ (time_t)(kernel.now / NS_PER_S), (long)(kernel.now % NS_PER_S) };
	return 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAP(type, name, ...)            \
	type __wrap_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__)

ssize_t __real_read(int fd, void *data, size_t len);

WRAP(bool, job_has_time, void)
{
	return kernel.now - kernel.step_began < JOB_SLICE;
}

WRAP(int, perf_event_open, const struct perf_event_attr *attr)
{
	if (attr->precise_ip && refuses_precise)
		return -EOPNOTSUPP;
	kernel.now += kernel.call_ns;
	return FIRST_FD + (int)kernel.opens++;
}

WRAP(int, ioctl, int fd, unsigned long request, uint64_t *id)
{
	if (request == PERF_EVENT_IOC_ID)
		*id = (uint64_t)fd;
	if (request == PERF_EVENT_IOC_DISABLE) {
		kernel.stops[fd - FIRST_FD]++;
		kernel.now += kernel.call_ns;
	}
	return 0;
}

WRAP(ssize_t, read, int fd, void *data, size_t len)
{
	if (fd < FIRST_FD)
		return __real_read(fd, data, len);
	kernel.reads[fd - FIRST_FD]++;
	kernel.now += kernel.call_ns;
	memset(data, 0, 40);
	return 40;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* Makes @call until it is done. A step may overrun its slice by four calls of the kernel. */
#define RUN_STEPS(call)                                            \
	for (int r = STEP_MORE; r;) {                              \
		kernel.step_began = kernel.now;                    \
		r = (call);                                        \
		assert_in_range(r, 0, STEP_MORE);                  \
		assert_in_range(kernel.now - kernel.step_began, 0, \
				JOB_SLICE + 4 * kernel.call_ns);   \
	}

/* With @threads, it is attached to so many; otherwise it samples the CPUs. */
static struct sampler *open_sampler(const char *profile, const char *event, uint64_t max_rate,
				    uint32_t threads, uint64_t call_ns)
{
	CLEANUP(machine_freep)
	struct machine *machine =
		tree_machine(profile, "[sys/devices/system/cpu]\npresent = 0-255\nonline = 0-255");
	const struct spec spec = { .events = (char **)&event, .n_events = 1, .max_rate = max_rate };
	static struct machine facts;
	static const struct host host = { &facts };
	const struct sampler_request request = { &spec, machine, &host, .per_task = threads };
	struct sampler *sampler;
	struct plan *plan;

	memset(&kernel, 0, sizeof(kernel));
	kernel.call_ns = call_ns;
	facts.present = machine->present;
	assert_int_equal(plan_new(&plan, &spec, machine,
				  &(struct plan_context){ .per_task = threads }, NULL),
			 0);
	assert_int_equal(perf_sampler_new(&sampler, plan, &request, 4 * KIB, NULL), 0);
	sampler->ops = &perf_source;
	sampler->cgroup_fd = -1;
	sampler->allowance.descriptors = UINT64_MAX;
	for (size_t i = 0; i < sampler->n_readers; i++)
		perf_of(sampler)->rings[i].ring.page = &kernel.page;
	perf_of(sampler)->n_open_rings = sampler->n_readers;

	RUN_STEPS(perf_open(sampler, &request, NULL));
	for (uint32_t tid = 1; tid <= threads; tid++)
		RUN_STEPS(perf_attach(sampler, tid, NULL));
	return sampler;
}

static void close_sampler(struct sampler *sampler)
{
	struct plan *plan = sampler->plan;

	perf_of(sampler)->n_open_rings = 0;
	perf_free(sampler);
	plan_free(plan);
}

static void assert_each(const unsigned int *counts, unsigned int expected)
{
	for (size_t i = 0; i < kernel.opens; i++)
		assert_int_equal(counts[i], expected);
}

static void no_step_grows_with_threads_or_cpus(void **state)
{
	struct sampler *sampler = open_sampler("skylake", "mem-loads", 0, 10, 100 * NS_PER_US);

	assert_int_equal(kernel.opens, 10 * CPUS);
	assert_int_equal(sampler->thread_descriptors, CPUS);
	RUN_STEPS(perf_source.flush(sampler));
	assert_each(kernel.reads, 1);
	RUN_STEPS(sampler_check_step(sampler, 1));
	assert_each(kernel.reads, 2);
	RUN_STEPS(perf_source.stop(sampler));
	assert_each(kernel.reads, 3);
	assert_each(kernel.stops, 1);
	close_sampler(sampler);
}

static void a_check_that_began_too_early_is_followed_by_another(void **state)
{
	struct sampler *sampler = open_sampler("skylake", "mem-loads", 0, 1, 100 * NS_PER_US);
	uint64_t since;

	assert_int_equal(sampler_check_step(sampler, 1), STEP_MORE);
	since = kernel.now;
	RUN_STEPS(sampler_check_step(sampler, since));
	assert_each(kernel.reads, 2);
	close_sampler(sampler);
}

/* A read visits every thread that has inherited the counter, which no descriptor shows. */
static void dearer_reads_are_made_less_often(void **state)
{
	struct sampler *sampler = open_sampler("skylake", "mem-loads", 0, 1, NS_PER_US);

	for (; kernel.call_ns <= 100 * NS_PER_US; kernel.call_ns *= 10) {
		RUN_STEPS(perf_source.flush(sampler));
		RUN_STEPS(perf_source.check(sampler));
		assert_int_equal(sampler->flush_rest, kernel.call_ns * 10 * CPUS);
		assert_int_equal(sampler->check_rest, kernel.call_ns * 20 * CPUS);
	}
	close_sampler(sampler);
}

static void a_session_on_a_budget_reads_a_cpu_at_most_once_a_second(void **state)
{
	struct sampler *sampler = open_sampler("sapphire-rapids", "mem-loads", 2000, 0, NS_PER_US);

	assert_int_equal(kernel.opens, 2 * CPUS);
	RUN_STEPS(perf_source.flush(sampler));
	assert_each(kernel.reads, 0);
	RUN_STEPS(perf_source.check(sampler));
	assert_int_equal(sampler->check_rest, 2 * NS_PER_S);

	/* Each CPU has to leave a deep idle state first. */
	kernel.call_ns = 290 * NS_PER_US;
	RUN_STEPS(perf_source.check(sampler));
	assert_true(kernel.opens * kernel.call_ns < sampler->check_rest / 300);
	close_sampler(sampler);
}

static bool sample_has_exact(bool refused)
{
	struct {
		struct perf_event_header header;
		uint64_t words[32];
	} sample = { { PERF_RECORD_SAMPLE, MODE_USER, sizeof(sample) } };
	CLEANUP(perf_scratch_done) struct perf_scratch scratch = { 0 };
	struct sampler *sampler;
	struct record record;

	refuses_precise = refused;
	sampler = open_sampler("skylake", "cycles:P", 0, 0, NS_PER_US);
	refuses_precise = false;
	assert_int_equal(perf_decode_sample(&perf_of(sampler)->events->layout, &sample.header,
					    &scratch, &record),
			 0);
	close_sampler(sampler);
	return record.sample.has & HAS(EXACT);
}

static void samples_are_decoded_at_the_precision_that_the_kernel_gave(void **state)
{
	assert_true(sample_has_exact(false));
	assert_false(sample_has_exact(true));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_step_grows_with_threads_or_cpus),
		cmocka_unit_test(a_check_that_began_too_early_is_followed_by_another),
		cmocka_unit_test(dearer_reads_are_made_less_often),
		cmocka_unit_test(a_session_on_a_budget_reads_a_cpu_at_most_once_a_second),
		cmocka_unit_test(samples_are_decoded_at_the_precision_that_the_kernel_gave),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
