// SPDX-License-Identifier: MIT
#include "input/heap/launch.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/xattr.h>

#include "preload/folders.h"
#include "symbols/elf_file.h"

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

/* As execvp() does. */
static bool find_program(const char *name, char path[PATH_MAX])
{
	if (strchr(name, '/'))
		return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX;
	for (const char *folder = getenv("PATH") ?: "/bin:/usr/bin", *end;; folder = end + 1) {
		end = strchrnul(folder, ':');
		snprintf(path, PATH_MAX, "%.*s%s%s", (int)(end - folder), folder,
			 end > folder ? "/" : "", name);
		if (!access(path, X_OK))
			return true;
		if (!*end)
			return false;
	}
}

/* The path of the dynamic linker; NULL if there is none. */
static const char *interpreter(const struct elf_file *file, char path[PATH_MAX])
{
	GElf_Phdr header;

	for (int i = 0; gelf_getphdr(file->elf, i, &header); i++)
		if (header.p_type == PT_INTERP) {
			const ssize_t n =
				pread(file->fd, path, PATH_MAX - 1, (off_t)header.p_offset);

			path[MAX(n, 0)] = '\0';
			return path;
		}
	return NULL;
}

static bool gains_privileges(const struct elf_file *file)
{
	const struct stat *status = &file->stat;

	return ((status->st_mode & S_ISUID) && status->st_uid != getuid()) ||
	       ((status->st_mode & S_ISGID) && status->st_gid != getgid()) ||
	       (getuid() && fgetxattr(file->fd, "security.capability", NULL, 0) > 0);
}

/* Returns whether the program may be given the library. Its children may load it if it does not. */
static bool inspect_program(struct heap_launch *launch, const char *name)
{
	CLEANUP(elf_file_close) struct elf_file file = { .fd = -1 };
	const char *linker;
	char path[PATH_MAX];
	GElf_Shdr header;

	if (!find_program(name, path) || elf_file_open(&file, path) < 0)
		return true;
	linker = interpreter(&file, path);
	if (linker && !strstr(linker, "/ld-linux-x86-64.")) {
		launch->obstacle = "is no 64-bit program for glibc";
		return false;
	}
	if (elf_file_section(&file, ".go.buildinfo", &header))
		launch->obstacle = "is a Go program, whose objects do not come from malloc";
	else if (!linker)
		launch->obstacle = "is linked statically";
	else if (gains_privileges(&file))
		launch->obstacle = "is setuid, setgid or has capabilities";
	return true;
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
	log->use_tsc = use_tsc;
	launch->log = log;
	launch->fd = STEAL_FD(fd);
	return 0;
}

int heap_launch_init(struct heap_launch *launch, const char *name, bool use_tsc, struct error *err)
{
	const char *others = getenv("LD_PRELOAD") ?: "";
	char library[PATH_MAX];
	struct stat status = { 0 };
	int r;

	if (!find_library(library))
		launch->obstacle = "cannot be given " HEAP_LIBRARY
				   ", which is neither beside dsctl nor in " PRELOAD_FOLDER;
	else if (strpbrk(library, " :$"))
		launch->obstacle = "cannot be given " HEAP_LIBRARY
				   ", since LD_PRELOAD takes no path with a space, colon or $";
	else if (is_limited(RLIMIT_AS) || is_limited(RLIMIT_FSIZE))
		launch->obstacle = "runs under ulimit -v or -f, which leaves no room for the log";
	if (launch->obstacle || !inspect_program(launch, name))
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
