// SPDX-License-Identifier: MIT
#include "input/heap/launch.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "arch/arch.h"
#include "base/buf.h"
#include "preload/folders.h"
#include "preload/program.h"

/* The library is beside dsctl in a build folder, and else in the prefix that dsctl is in. */
static bool find_library(char path[PATH_MAX])
{
	static const char *const folders[] = { ".", PRELOAD_FROM_BINDIR };
	CLEANUP(freep) char *own = realpath("/proc/self/exe", NULL);
	char guess[PATH_MAX];

	for (size_t i = 0; own && i < ARRAY_SIZE(folders); i++) {
		snprintf(guess, sizeof(guess), "%.*s/%s/" HEAP_LIBRARY,
			 (int)(strrchr(own, '/') - own), own, folders[i]);
		if (!access(guess, R_OK) && realpath(guess, path))
			return true;
	}
	return realpath(PRELOAD_FOLDER "/" HEAP_LIBRARY, path);
}

static struct file_identity own_linker(void)
{
	struct stat status = { 0 };
	Dl_info info;

	if (dladdr((void *)getauxval(AT_BASE), &info))
		stat(info.dli_fname, &status);
	return (struct file_identity){ status.st_dev, status.st_ino };
}

static bool is_limited(int resource)
{
	struct rlimit limit;

	return !getrlimit(resource, &limit) && limit.rlim_cur != RLIM_INFINITY &&
	       (resource == RLIMIT_AS || limit.rlim_cur < sizeof(struct heap_log));
}

/* The seals keep a program from shrinking the log, which would end dsctl with SIGBUS. */
static int make_log(struct heap_launch *launch, bool use_tsc, struct stat *ret_status)
{
	CLEANUP(closep) int fd = memfd_create(HEAP_LOG_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct stat namespace = { 0 };
	struct heap_log *log;

	if (fd < 0 || ftruncate(fd, sizeof(*log)) < 0 || fstat(fd, ret_status) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
		return -errno;
	log = mmap(NULL, sizeof(*log), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (log == MAP_FAILED)
		return -errno;
	stat("/proc/self/ns/pid", &namespace);
	log->magic = HEAP_LOG_MAGIC;
	log->pid_namespace = namespace.st_ino;
	log->linker = own_linker();
	log->use_tsc = use_tsc;
	launch->log = log;
	launch->fd = STEAL_FD(fd);
	return 0;
}

int heap_launch_init(struct heap_launch *launch, const char *name, bool use_tsc, struct error *err)
{
	const char *others = getenv("LD_PRELOAD") ?: "";
	char library[PATH_MAX], program[PATH_MAX];
	struct stat status = { 0 };
	int r;

	if (!ARCH_IS_X86)
		launch->obstacle = "does not run on x86-64";
	else if (!find_library(library))
		launch->obstacle = "cannot be given " HEAP_LIBRARY
				   ", which is neither beside dsctl nor in " PRELOAD_FOLDER;
	else if (strpbrk(library, " :$"))
		launch->obstacle = "cannot be given " HEAP_LIBRARY
				   ", since LD_PRELOAD takes no path with a space, colon or $";
	else if (is_limited(RLIMIT_AS) || is_limited(RLIMIT_FSIZE))
		launch->obstacle = "runs under ulimit -v or -f, which leaves no room for the log";
	else
		launch->obstacle = program_obstacle(program_find(name, program, sizeof(program)),
						    own_linker());
	if (launch->obstacle)
		return 0;

	r = make_log(launch, use_tsc, &status);
	if (r < 0)
		return error_set(err, r, REASON_FAILED,
				 "cannot make the log of allocations: %s; --heap=no does without",
				 strerror(-r));
	/* The library goes first, and calls on to an allocator among the others. */
	launch->environment[0] =
		strdup_printf("LD_PRELOAD=%s%s%s", library, *others ? ":" : "", others);
	launch->environment[1] = strdup_printf(HEAP_LOG_VARIABLE "=%ju:/proc/%d/fd/%d",
					       (uintmax_t)status.st_ino, getpid(), launch->fd);
	return 0;
}

void heap_launch_prepare(struct heap_launch *launch, size_t n)
{
	for (; launch->n_prepared < MIN(n, HEAP_CHUNKS); launch->n_prepared++)
		madvise(launch->log->chunks[launch->n_prepared], sizeof(*launch->log->chunks),
			MADV_POPULATE_READ);
}

void heap_launch_close(struct heap_launch *launch)
{
	if (!launch->log)
		return;
	shared_store(&launch->log->closed, true);
	/* A process that outlives dsctl keeps the mapping, and need not keep its pages. */
	madvise(launch->log->chunks, sizeof(launch->log->chunks), MADV_REMOVE);
}

void heap_launch_done(struct heap_launch *launch)
{
	heap_launch_close(launch);
	if (launch->log) {
		munmap(launch->log, sizeof(*launch->log));
		close(launch->fd);
	}
	free(launch->environment[0]);
	free(launch->environment[1]);
}
