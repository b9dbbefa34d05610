// SPDX-License-Identifier: MIT
#include "idle_cpus.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define CPUS 256
#define FIRST_FD (1 << 24) /* past any real one; the CPU is added */
#define WAKE_TIME (290 * NS_PER_US)
#define CPU_FOLDER "/sys/devices/system/cpu/cpu"

static uint64_t *reads;

bool idle_cpus_are_modelled(void)
{
	return getenv("DSD_MODEL_READS");
}

void idle_cpus_add_counters(struct perf_sampler *perf)
{
	CLEANUP(closep) int fd = open(getenv("DSD_MODEL_READS") ?: "", O_RDWR | O_CLOEXEC);

	reads = reads ?: mmap(NULL, CPUS * sizeof(*reads), PROT_WRITE, MAP_SHARED, fd, 0);
	if (reads == MAP_FAILED)
		abort();
	perf->counters = calloc(perf->sampler.n_readers, sizeof(*perf->counters));
	for (struct perf_ring *ring = perf->rings; perf->n_counters < perf->sampler.n_readers;
	     ring++)
		perf->counters[perf->n_counters++] =
			(struct counter){ FIRST_FD + (int)ring->ring.cpu, -1, .cpu = ring->ring.cpu,
					  .ring = &ring->ring };
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
ssize_t __real_read(int fd, void *data, size_t len);
ssize_t __wrap_read(int fd, void *data, size_t len);
int __real_stat64(const char *path, struct stat *st);
int __wrap_stat64(const char *path, struct stat *st);

ssize_t __wrap_read(int fd, void *data, size_t len)
{
	uint64_t now, words[5] = { 0 };

	if (fd < FIRST_FD)
		return __real_read(fd, data, len);
	reads[fd - FIRST_FD]++;
	for (now = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	     clock_ns(CLOCK_THREAD_CPUTIME_ID) < now + WAKE_TIME;)
		continue;
	words[1] = words[2] = now_ns(); /* enabled, and running */
	memcpy(data, words, sizeof(words));
	return sizeof(words);
}

/* The folder of the real CPU 0 stands for those of all. */
int __wrap_stat64(const char *path, struct stat *st)
{
	return __real_stat64(reads && startswith(path, CPU_FOLDER) ? CPU_FOLDER "0/topology" : path,
			     st);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
