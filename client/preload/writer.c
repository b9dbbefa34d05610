// SPDX-License-Identifier: MIT
/* Appends this process's events to the log. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "preload/unwind.h"

static struct heap_log *shared;
static uint64_t image;
static bool use_tsc;

/*
 * The pid, or 0 if this process writes nothing. It is in a page that any kind of fork zeroes, so a
 * child never writes to its parent's chunk.
 */
static uint32_t no_pid, *pid = &no_pid;

static __thread struct {
	struct heap_chunk_head *head;
	uint64_t *start, *at, *last; /* of the chunk; any event fits below `last` */
	uint64_t time;
	uint64_t fork_token; /* during a fork */
	uint32_t tid;
	volatile bool busy; /* a signal handler has interrupted an event */
} self __attribute__((tls_model("initial-exec")));

static void write_event(enum heap_event_kind kind, uint64_t address, uint64_t size);

/*
 * For the calls that follow a fork. A child has to fault in each page of libc again, and dsctl
 * would take a fault there for the program's. This leaves errno alone too.
 */
static ALWAYS_INLINE long own_syscall(long number, long a, const void *b, void *c)
{
	register long d __asm__("r10") = 0;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(d)
			 : "rcx", "r11", "memory");
	return number;
}

/* System calls are made directly: sanitizers and fakeroot replace libc's, and may not be ready. */
static bool in_other_pid_namespace(const struct heap_log *log)
{
	struct stat status = { 0 };

	return !own_syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/ns/pid", &status) &&
	       status.st_ino != log->pid_namespace;
}

static void *map(size_t size, int flags, long fd)
{
	return (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0L);
}

/* The path is in /proc, and after dsctl's exit may lead to another process's file. */
static struct heap_log *open_log(const char *variable)
{
	struct heap_log *log = MAP_FAILED;
	struct stat status = { 0 };
	char *path;
	const uint64_t inode = strtoull(variable, &path, 10);
	long fd = -1;

	if (*path++ == ':' && !syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) &&
	    status.st_ino == inode && status.st_size == sizeof(*log))
		fd = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return NULL;
	log = map(sizeof(*log), MAP_SHARED, fd);
	syscall(SYS_close, fd);
	if (log == MAP_FAILED)
		return NULL;
	if (log->magic != HEAP_LOG_MAGIC || in_other_pid_namespace(log)) {
		syscall(SYS_munmap, log, sizeof(*log));
		return NULL;
	}
	syscall(SYS_madvise, log, sizeof(*log), MADV_DONTDUMP);
	return log;
}

static NOINLINE __attribute__((cold)) uint64_t read_clock(void)
{
	return now_ns();
}

/* The TSC may be read a little early. That can cost an object its site, but gives none a wrong one.
 */
static ALWAYS_INLINE uint64_t stamp(void)
{
	const uint64_t now = likely(use_tsc) ? __builtin_ia32_rdtsc() : read_clock();

	return self.time = MAX(now, self.time + 1);
}

void writer_start(bool own_malloc)
{
	const char *variable = getenv(HEAP_LOG_VARIABLE);
	struct rlimit limit = { 0 };
	uint32_t *page;

	/* Under a limit on address space, the log would take what the program may need. */
	syscall(SYS_getrlimit, RLIMIT_AS, &limit);
	shared = variable && limit.rlim_cur == RLIM_INFINITY ? open_log(variable) : NULL;
	page = shared ? map(sizeof(*page), MAP_PRIVATE | MAP_ANONYMOUS, -1) : MAP_FAILED;
	if (page == MAP_FAILED || syscall(SYS_madvise, page, sizeof(*page), MADV_WIPEONFORK))
		return;
	use_tsc = shared->use_tsc;
	image = stamp();
	*page = (uint32_t)getpid();
	shared_store(&pid, page);
	write_event(HEAP_START, own_malloc ? HEAP_OWN_MALLOC : 0, 0);
}

const struct heap_log *writer_log(void)
{
	return shared;
}

static void before_fork(void)
{
	if (!*pid)
		return;
	self.fork_token = stamp() ^ (uint64_t)*pid << 42;
	write_event(HEAP_FORK, 0, self.fork_token);
}

static void after_fork_in_parent(void)
{
	self.fork_token = 0;
}

/* Also runs early, if another library's handler for the child allocates or frees. */
static NOINLINE void after_fork_in_child(void)
{
	const uint64_t token = self.fork_token;

	self.fork_token = 0;
	if (token && !in_other_pid_namespace(shared)) {
		memset(&self, 0, sizeof(self));
		*pid = (uint32_t)own_syscall(SYS_getpid, 0, NULL, NULL);
		write_event(HEAP_START, 0, token);
	}
}

__attribute__((constructor)) static void writer_load(void)
{
	hooks_start();
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static ssize_t take_free_chunk(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(shared->taken); i++)
		for (uint64_t taken = shared_load(&shared->taken[i]); ~taken;) {
			const int bit = __builtin_ctzll(~taken);

			taken = __atomic_fetch_or(&shared->taken[i], BIT(bit), __ATOMIC_ACQUIRE);
			if (!(taken & BIT(bit)))
				return (ssize_t)i * 64 + bit;
		}
	return -1;
}

static NOINLINE bool next_chunk(void)
{
	ssize_t index;

	if (self.head)
		shared_store(&self.head->full, true);
	self.head = NULL;
	if (shared_load(&shared->closed)) {
		*pid = 0;
		return false;
	}
	index = take_free_chunk();
	if (index < 0) {
		__atomic_fetch_add(&shared->lost, 1, __ATOMIC_SEQ_CST);
		return false;
	}
	self.tid = self.tid ?: (uint32_t)own_syscall(SYS_gettid, 0, NULL, NULL);
	self.head = &shared->heads[index];
	self.head->image = image;
	self.head->pid = *pid;
	self.head->tid = self.tid;
	self.start = self.at = shared->chunks[index];
	self.last = self.start + HEAP_CHUNK_WORDS - HEAP_EVENT_WORDS_MAX;
	/* A read maps 16 pages with one fault, and a write only one. */
	(void)(shared_load(self.start) + shared_load(self.last));
	return true;
}

/* Whether an event may be written at self.at at once. */
static ALWAYS_INLINE bool is_ready(void)
{
	return likely(*pid && !self.busy && self.at < self.last);
}

/* Makes that so if it can, and marks the thread as busy. */
static NOINLINE bool begin(void)
{
	if (!*pid && self.fork_token)
		after_fork_in_child();
	if (!*pid)
		return false;
	if (self.busy) {
		__atomic_fetch_add(&shared->lost, 1, __ATOMIC_SEQ_CST);
		return false;
	}
	self.busy = true;
	return self.busy = self.at < self.last || next_chunk();
}

/* @sum is that of the words after the first two. */
static ALWAYS_INLINE void publish(uint64_t tag, uint64_t sum, size_t words)
{
	uint64_t *event = self.at;
	const uint64_t time = stamp();

	event[0] = time;
	event[1] = tag | heap_checksum(time + tag + sum) << HEAP_CHECK_SHIFT;
	self.at = event + words;
	__builtin_prefetch(event + 64, 1);
	shared_store(&self.head->used, (uint32_t)(self.at - self.start));
	self.busy = false;
}

static void write_event(enum heap_event_kind kind, uint64_t address, uint64_t size)
{
	if (!begin())
		return;
	self.at[2] = size;
	publish(address | (uint64_t)kind << HEAP_KIND_SHIFT, size, 3);
}

static ALWAYS_INLINE bool fits_tag(const void *object)
{
	return (uintptr_t)object - 1 < BIT(HEAP_ADDRESS_BITS) - 1;
}

bool writer_is_stop(uintptr_t address)
{
	return heap_is_stop(shared, address, image);
}

static NOINLINE void learn_stop(const uint64_t *frames, size_t n)
{
	for (size_t i = 0; i + 1 < n; i++)
		if (heap_is_stop(shared, frames[i], image))
			cache_rule(frames[i], 0);
}

static ALWAYS_INLINE void write_allocation(void *object, size_t size, struct caller_frame frame)
{
	uint64_t *frames, n, sum = size;

	if (!is_ready() && !begin())
		return;
	self.busy = true;
	self.at[2] = size;
	frames = self.at + 3;
	n = unwind_callers(frame, frames, HEAP_FRAMES_MAX);
	/* A look at `stops` misses the cache, so only one long walk in four takes it. */
	if (unlikely(n > 2) && !heap_hash(self.time, 2))
		learn_stop(frames, n);
	for (size_t i = 0; i < n; i++)
		sum += frames[i];
	publish((uintptr_t)object | (uint64_t)HEAP_ALLOCATE << HEAP_KIND_SHIFT |
			n << HEAP_FRAMES_SHIFT,
		sum, 3 + n);
}

void writer_allocating(struct caller_frame frame)
{
	write_allocation(NULL, 0, frame);
}

void *writer_allocated(void *object, size_t size, struct caller_frame frame)
{
	if (likely(fits_tag(object)))
		write_allocation(object, size, frame);
	else if (size >= LARGE_BYTES)
		writer_freeing((void *)1);
	return object;
}

void writer_freeing(const void *object)
{
	if (!fits_tag(object) || (!is_ready() && !begin()))
		return;
	self.busy = true;
	publish((uintptr_t)object | (uint64_t)HEAP_FREE << HEAP_KIND_SHIFT, 0, 2);
}
