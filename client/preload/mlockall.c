// SPDX-License-Identifier: MIT
/*
 * mlockall() would bring the whole log into RAM, or fail because the log exceeds RLIMIT_MEMLOCK.
 * So the program's own mappings are locked one by one, if it could have locked them without the
 * log.
 */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "preload/private.h"

static bool fits_without_log(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	struct rlimit limit = { 0 };
	uint64_t bytes = 0;
	char line[128];

	if (file && fgets(line, sizeof(line), file))
		bytes = strtoull(line, NULL, 10) * (uint64_t)getpagesize();
	if (file)
		fclose(file);
	getrlimit(RLIMIT_MEMLOCK, &limit);
	return bytes - sizeof(struct heap_log) <= limit.rlim_cur;
}

/* Like mlockall(), this ignores mappings whose pages cannot be faulted in. */
static bool lock_all_but(const void *log, int flags)
{
	FILE *file = fopen("/proc/self/maps", "re");
	char *line = NULL, *dash;
	size_t size = 0;

	if (!file)
		return false;
	while (getline(&line, &size, file) > 0) {
		const uintptr_t start = strtoull(line, &dash, 16);

		if (start != (uintptr_t)log)
			syscall(SYS_mlock2, start, strtoull(dash + 1, NULL, 16) - start,
				flags & MCL_ONFAULT ? MLOCK_ONFAULT : 0);
	}
	free(line);
	fclose(file);
	return true;
}

EXPORT int mlockall(int flags)
{
	const void *log = writer_log();
	const int saved = errno;

	if (!log || !(flags & MCL_CURRENT))
		return (int)syscall(SYS_mlockall, flags);
	/* With MCL_ONFAULT, the kernel checks the flags and the rights but touches no page. */
	if (!syscall(SYS_mlockall, flags | MCL_ONFAULT))
		syscall(SYS_munlock, log, sizeof(struct heap_log));
	else if (errno != ENOMEM || !fits_without_log())
		return (int)syscall(SYS_mlockall, flags); /* to fail with the same errno */
	if (!lock_all_but(log, flags))
		return (int)syscall(SYS_mlockall, flags);
	if (flags & MCL_FUTURE)
		syscall(SYS_mlockall, flags & ~MCL_CURRENT);
	errno = saved;
	return 0;
}
