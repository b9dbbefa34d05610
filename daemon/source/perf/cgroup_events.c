/* SPDX-License-Identifier: MIT */
#include "source/perf/cgroup_events.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "access/namespace.h"
#include "base/file.h"
#include "pmu/probe.h"
#include "source/perf/remap_events.h"
#include "source/perf/ring.h"

#define TRACED_PATH_MAX 1023 /* the kernel cuts a path to this length */
#define RECORD_MAX (2 * KIB)

enum member {
	MEMBER_ROOT, /* the hierarchy; that of cgroup2 is 0 */
	MEMBER_ID,
	MEMBER_PATH,
	MEMBER_PID,
	MEMBER_FLAGS,
	MEMBER_COUNT,
};

/* Where the members lie depends on the kernel's configuration. An offset of 0 is absent. */
static struct tracepoint {
	const char *name, *members[MEMBER_COUNT];
	uint64_t id;
	size_t offsets[MEMBER_COUNT];
} tracepoints[CGROUP_EVENT_KINDS] = {
	[CGROUP_MOVE] = { "cgroup/cgroup_attach_task",
			  { "dst_root", "dst_id", "dst_path", "pid" } },
	[CGROUP_BIRTH] = { "task/task_newtask", { [MEMBER_PID] = "pid", "clone_flags" } },
	[CGROUP_EXIT] = { "sched/sched_process_exit", { [MEMBER_PID] = "pid" } },
	[CGROUP_MKDIR] = { "cgroup/cgroup_mkdir", { "root", "id", "path" } },
	[CGROUP_RMDIR] = { "cgroup/cgroup_rmdir", { "root", "id", "path" } },
};

/* A sample of TIME, RAW and CGROUP. The id of the cgroup follows the data. */
struct traced {
	struct perf_event_header header;
	uint64_t time;
	uint32_t size;
	char data[RECORD_MAX];
};

static uint64_t number_after(const char *text, const char *key)
{
	const char *at = strstr(text, key);

	return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

static int tracepoint_read(struct tracepoint *tracepoint, const char *folder)
{
	CLEANUP(freep) char *path = strdup_printf("%s/%s/format", folder, tracepoint->name);
	CLEANUP(buf_done) struct buf text = { 0 };
	int r = file_read(AT_FDCWD, path, 64 * KIB, &text);

	if (r < 0)
		return r;
	tracepoint->id = number_after(buf_string(&text), "\nID: ");
	for (size_t i = 0; i < MEMBER_COUNT; i++) {
		char key[32];

		if (!tracepoint->members[i])
			continue;
		snprintf(key, sizeof(key), " %s;\toffset:", tracepoint->members[i]);
		tracepoint->offsets[i] = number_after(buf_string(&text), key);
		if (!tracepoint->offsets[i] || tracepoint->offsets[i] > RECORD_MAX / 2)
			return -ENOENT;
	}
	return tracepoint->id ? 0 : -ENOENT;
}

static const char *find_obstacle(const struct host *host)
{
	if (!host->may_monitor)
		return "dsd has no privileges";
	/* The tracepoints give pids and paths as the first namespaces see them. */
	if (!namespace_sees_all_pids() || !namespace_sees_all_cgroups())
		return "dsd runs in a container";
	for (size_t i = 0; i < CGROUP_EVENT_KINDS; i++) {
		const int r = tracepoint_read(&tracepoints[i], TRACEFS "/events");

		if (r < 0 && tracepoint_read(&tracepoints[i], TRACEFS_COPIES) < 0)
			return r == -ENOENT ? TRACEFS " has no tracepoints of cgroups"
					    : "dsd may not read " TRACEFS;
	}
	return NULL;
}

int cgroup_events_find(const struct host *host, struct error *err)
{
	static const char *obstacle;
	static bool known;

	obstacle = known ? obstacle : find_obstacle(host);
	known = true;
	return obstacle ? error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED, "%s", obstacle) : 0;
}

/* A kernel without CONFIG_CGROUP_PERF refuses the field. */
static uint64_t sample_cgroup(void)
{
	static uint64_t field = UINT64_MAX;

	if (field == UINT64_MAX) {
		struct perf_event_attr attr = perf_dummy_attr(false);
		CLEANUP(closep) int fd = -1;

		attr.sample_type |= PERF_SAMPLE_CGROUP;
		attr.disabled = 1;
		fd = perf_event_open(&attr, 0, -1, -1, 0);
		field = fd == -EINVAL ? 0 : PERF_SAMPLE_CGROUP;
	}
	return field;
}

static int cgroup_ring_map(struct cgroup_ring *ring)
{
	void *map = mmap(NULL, (uint64_t)getpagesize() + ring->size, PROT_READ | PROT_WRITE,
			 MAP_SHARED, ring->fds[0], 0);

	ring->page = map == MAP_FAILED ? NULL : map;
	return ring->page ? 0 : -errno;
}

int cgroup_ring_open(struct cgroup_ring *ring, const struct host *host, unsigned int cpu)
{
	struct perf_event_attr attr = perf_dummy_attr(false);

	ring->size = host->may_lock && cpuset_count(&host->machine->present) <= 32 ? 256 * KIB
										   : 64 * KIB;
	attr.type = PERF_TYPE_TRACEPOINT;
	attr.sample_period = 1;
	attr.sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_RAW | sample_cgroup();
	attr.exclude_kernel = 0;
	attr.watermark = 1;
	attr.wakeup_watermark = (uint32_t)(ring->size / 4);
	for (size_t i = 0; i < CGROUP_EVENT_KINDS; i++) {
		int fd;

		attr.config = tracepoints[i].id;
		fd = perf_event_open(&attr, -1, (int)cpu, -1, 0);
		if (fd < 0)
			return fd;
		ring->fds[ring->n_fds++] = fd;
		if (i ? ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fds[0]) < 0
		      : cgroup_ring_map(ring) < 0)
			return -errno;
	}
	return 0;
}

void cgroup_ring_close(struct cgroup_ring *ring)
{
	if (ring->page)
		munmap(STEAL(ring->page), (uint64_t)getpagesize() + ring->size);
	while (ring->n_fds)
		close(ring->fds[--ring->n_fds]);
}

static uint64_t traced_number(const struct traced *traced, size_t offset, size_t size)
{
	uint64_t number = 0;

	if (offset)
		memcpy(&number, traced->data + offset, size);
	return number;
}

/* A string has its offset in the low half of a word, and its size in the high half. */
static const char *traced_path(const struct traced *traced, size_t offset)
{
	const uint64_t where = traced_number(traced, offset, 4), start = where & 0xffff;
	const uint64_t size = where >> 16;

	return size && size <= TRACED_PATH_MAX && start + size <= traced->size &&
			       traced->data[start] == '/' && !traced->data[start + size - 1]
		       ? traced->data + start
		       : NULL;
}

/* Returns whether it is of interest. */
static bool traced_decode(const struct traced *traced, struct cgroup_event *ret,
			  const char **ret_path)
{
	enum cgroup_event_kind kind = 0;
	const size_t *at;
	uint16_t type;

	memcpy(&type, traced->data, sizeof(type));
	while (kind < CGROUP_EVENT_KINDS && tracepoints[kind].id != type)
		kind++;
	if (kind == CGROUP_EVENT_KINDS || traced->size > RECORD_MAX - 8)
		return false;

	at = tracepoints[kind].offsets;
	*ret = (struct cgroup_event){
		.time = traced->time,
		.id = traced_number(
			traced,
			kind == CGROUP_EXIT && sample_cgroup() ? traced->size : at[MEMBER_ID], 8),
		.tid = (uint32_t)traced_number(traced, at[MEMBER_PID], 4),
		.kind = kind,
	};
	*ret_path = traced_path(traced, at[MEMBER_PATH]);
	return kind == CGROUP_BIRTH ? traced_number(traced, at[MEMBER_FLAGS], 8) & CLONE_INTO_CGROUP
				    : !traced_number(traced, at[MEMBER_ROOT], 4);
}

static void cgroup_ring_copy(const struct cgroup_ring *ring, uint64_t from, void *to, size_t len)
{
	const char *data = (const char *)ring->page + getpagesize();
	const size_t start = from & (ring->size - 1), first = MIN(len, ring->size - start);

	memcpy(mempcpy(to, data + start, first), data, len - first);
}

bool cgroup_ring_read(struct cgroup_ring *ring, uint64_t horizon,
		      void (*take)(void *context, const struct cgroup_event *event,
				   const char *path),
		      void *context)
{
	const uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
	const uint64_t was = ring->page->data_tail;
	struct traced traced;
	uint64_t tail = was;

	if (head == was)
		return true;
	for (; tail < head; tail += traced.header.size) {
		struct cgroup_event event;
		const char *path;

		cgroup_ring_copy(ring, tail, &traced.header, sizeof(traced.header));
		cgroup_ring_copy(ring, tail, &traced, MIN(traced.header.size, sizeof(traced)));
		if (traced.header.type != PERF_RECORD_SAMPLE)
			continue;
		if (traced.time >= horizon)
			break;
		if (traced_decode(&traced, &event, &path))
			take(context, &event, path);
	}
	__atomic_store_n(&ring->page->data_tail, tail, __ATOMIC_SEQ_CST);
	/* A LOST record would come only with the next event, which may be long after. */
	return __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE) - was + RECORD_MAX <
	       ring->size;
}

void cgroup_ids_plan(struct plan *plan, const struct host *host)
{
	for (size_t i = 0; i < plan->n_events; i++)
		if (plan->events[i].hardware || plan->bts)
			return;
	if (cgroup_events_find(host, NULL) < 0)
		for (size_t i = 0; i < plan->n_events; i++)
			plan->events[i].attr.sample_type |= sample_cgroup();
}

bool cgroup_ids_are_planned(const struct plan *plan)
{
	return plan && plan->n_events && (plan->events->attr.sample_type & PERF_SAMPLE_CGROUP);
}
