/* SPDX-License-Identifier: MIT */
/*
 * Linked with all of dsd into dsd_faulty, where the linker's --wrap puts these functions in front
 * of the real ones. A test arms them through the file that $DSD_FAULTS names; see faults.py.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* As in faults.py. */
enum call {
	CALL_PERF_OPEN = 1,
	CALL_MMAP,
	CALL_IOCTL,
	CALL_OPEN,
	CALL_EVENT_ADD,
	CALL_DECODE,
	CALL_RENAME,
	CALL_ALLOC,
	CALL_LARGE_ALLOC,
	CALL_SYNC,
	CALL_LOST_COUNT,
	CALL_USER,
	CALL_MAPS,
};

static volatile struct plan {
	uint64_t call, skip, times, code, failed;
} * plan;

static bool fails(enum call call)
{
	if (!plan || plan->call != call || plan->failed == plan->times)
		return false;
	if (plan->skip) {
		plan->skip--;
		return false;
	}
	plan->failed++;
	errno = (int)plan->code;
	return true;
}

static bool perf_open_fails(const struct perf_event_attr *attr)
{
	const uint64_t format_lost = 1 << 4;

	return fails(CALL_PERF_OPEN) ||
	       ((attr->read_format & format_lost) && fails(CALL_LOST_COUNT));
}

/* For one uid or pid, the call does not fail, but hangs for as long as it is armed. */
static bool hangs(enum call call, uint64_t id)
{
	for (; plan && plan->call == call && plan->code == id; usleep(1000))
		plan->failed = 1;
	return false;
}

static bool open_fails(const char *path)
{
	if (!strncmp(path, "/proc/", 6) && strstr(path, "/maps"))
		hangs(CALL_MAPS, strtoull(path + 6, NULL, 10));
	return fails(CALL_OPEN);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* On x86-64, up to six integers and pointers are passed alike, to variadic functions too. */
#define WRAP(name, condition, failure)                                            \
	long __real_##name(long a, ...);                                          \
	long __wrap_##name(long a, long b, long c, long d, long e, long f);       \
	long __wrap_##name(long a, long b, long c, long d, long e, long f)        \
	{                                                                         \
		return (condition) ? (failure) : __real_##name(a, b, c, d, e, f); \
	}

WRAP(syscall, a == SYS_perf_event_open && perf_open_fails((const void *)b), -1)
WRAP(mmap64, fails(CALL_MMAP), -1)
WRAP(ioctl, fails(CALL_IOCTL), -1)
WRAP(open64, fails(CALL_OPEN), -1)
WRAP(openat64, open_fails((const char *)b), -1)
WRAP(opendir, fails(CALL_OPEN), 0)
WRAP(event_add, !b && fails(CALL_EVENT_ADD), -1) /* of a descriptor, not a timer */
WRAP(perf_decode_sample, fails(CALL_DECODE), -errno)
WRAP(fsync, fails(CALL_SYNC), -1)
WRAP(getpwuid_r, hangs(CALL_USER, (uid_t)a), 0)
WRAP(getgrnam, hangs(CALL_USER, 0), 0)
WRAP(renameat, fails(CALL_RENAME), -1)

WRAP(malloc, a >= 65536 && fails(CALL_LARGE_ALLOC), 0)
WRAP(calloc, a *b >= 65536 && fails(CALL_LARGE_ALLOC), 0)
WRAP(realloc, b >= 65536 && fails(CALL_LARGE_ALLOC), 0)

void *__libc_malloc(size_t size);

static void *failing_malloc(size_t size)
{
	return fails(CALL_ALLOC) ? NULL : __libc_malloc(size);
}

/* Beneath memory.c, so it serves the libraries too. */
WRAP(dlsym, !strcmp((const char *)b, "malloc"), (long)failing_malloc)

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

__attribute__((constructor)) static void map_plan(void)
{
	const int fd = open(getenv("DSD_FAULTS") ?: "", O_RDWR | O_CLOEXEC);
	void *map = mmap(NULL, sizeof(*plan), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (map == MAP_FAILED)
		abort();
	close(fd);
	plan = map;
}
