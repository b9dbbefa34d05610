/* SPDX-License-Identifier: MIT */
/* The records that are no samples: tasks, mappings, and the identity that trails each of them. */
#include <sys/mman.h>

#include "decode/perf.h"

int perf_decode_origin(const struct perf_layout *layout, const struct perf_event_header *header,
		       struct perf_origin *ret)
{
	const uint64_t type = layout->attr.sample_id_all ? layout->attr.sample_type : 0;
	const size_t n = (size_t)__builtin_popcountll(type & PERF_ORIGIN_FIELDS);
	const uint64_t *word = (const void *)header;

	if (header->size / 8 <= n)
		return -EBADMSG;

	word += header->size / 8 - n;
	*ret = (struct perf_origin){ 0 };
	if (type & PERF_SAMPLE_TID) {
		ret->pid = (uint32_t)*word;
		ret->tid = (uint32_t)(*word++ >> 32);
	}
	if (type & PERF_SAMPLE_TIME)
		ret->time = *word++;
	if (type & PERF_SAMPLE_ID)
		ret->id = *word++;
	if (type & PERF_SAMPLE_STREAM_ID)
		word++;
	if (type & PERF_SAMPLE_CPU)
		ret->cpu = (uint32_t)*word++;
	if (type & PERF_SAMPLE_IDENTIFIER)
		ret->id = *word;
	return 0;
}

/* The string that follows a body of @size bytes, or NULL if it does not end within the record. */
static const char *string_after(const struct perf_event_header *header, size_t size)
{
	const char *s = (const char *)(header + 1) + size;

	size += sizeof(*header);
	return header->size > size && memchr(s, 0, header->size - size) ? s : NULL;
}

static int decode_comm(const struct perf_event_header *header, uint64_t time, struct record *ret)
{
	const struct comm_body *body = (const void *)(header + 1);
	const char *comm = string_after(header, sizeof(*body));

	if (!comm)
		return -EBADMSG;

	ret->type = RECORD_TASK;
	ret->task = (struct task_record){
		.change = header->misc & PERF_RECORD_MISC_COMM_EXEC ? TASK_EXEC : TASK_RENAME,
		.time = time,
		.pid = body->pid,
		.tid = body->tid,
		.comm = comm,
	};
	return body->pid != UINT32_MAX && body->tid != UINT32_MAX;
}

static int decode_fork(const struct perf_event_header *header, uint64_t time, struct record *ret)
{
	const struct fork_body *body = (const void *)(header + 1);
	enum task_change change = TASK_FORK;

	if (header->size < sizeof(*header) + sizeof(*body))
		return -EBADMSG;

	if (header->type == PERF_RECORD_EXIT)
		change = TASK_EXIT;
	else if (header->misc & PERF_RECORD_MISC_FORK_EXEC)
		change = TASK_PRESENT; /* perf made it up for a task that it found in /proc */

	ret->type = RECORD_TASK;
	ret->task = (struct task_record){
		.change = change,
		.time = time ?: body->time,
		.pid = body->pid,
		.tid = body->tid,
		.ppid = body->ppid,
		.ptid = body->ptid,
	};
	return body->pid != UINT32_MAX && body->tid != UINT32_MAX;
}

static int map_add_details(struct map_record *map, const struct perf_event_header *header)
{
	const struct mmap2_body *body = (const void *)(header + 1);

	/* Before Linux 3.16 both words were 0, which no real mapping has. */
	if (body->prot || body->flags)
		map->prot = MAP_PROT_KNOWN | (body->prot & PROT_READ ? MAP_READ : 0) |
			    (body->prot & PROT_WRITE ? MAP_WRITE : 0) |
			    (body->prot & PROT_EXEC ? MAP_EXEC : 0) |
			    (body->flags & MAP_SHARED ? MAP_IS_SHARED : 0);

	if (header->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
		if (body->build_id_len > BUILD_ID_MAX)
			return -EBADMSG;
		map->id.build_id_len = body->build_id_len;
		memcpy(map->id.build_id, body->build_id, body->build_id_len);
	} else if (body->inode) {
		map->id.inode = body->inode;
		map->id.major = body->major;
		map->id.minor = body->minor;
	}
	return 1;
}

static int decode_mmap(const struct perf_event_header *header, uint64_t time, struct record *ret)
{
	const bool detailed = header->type == PERF_RECORD_MMAP2;
	const unsigned int mode = header->misc & PERF_RECORD_MISC_CPUMODE_MASK;
	const struct mmap_body *body = (const void *)(header + 1);
	const char *path =
		string_after(header, detailed ? sizeof(struct mmap2_body) : sizeof(*body));
	bool anonymous;

	if (!path)
		return -EBADMSG;
	if (mode == MODE_GUEST_KERNEL || mode == MODE_GUEST_USER)
		return 0;

	anonymous = streq(path, "//anon") || !*path;
	ret->type = RECORD_MAP;
	ret->map = (struct map_record){
		.time = time,
		.pid = mode == MODE_KERNEL ? KERNEL_PID : body->pid,
		.start = body->start,
		.end = body->start + MIN(body->len, UINT64_MAX - body->start),
		.offset = anonymous ? 0 : body->offset,
		.path = anonymous ? PATH_ANONYMOUS : path,
	};
	return detailed ? map_add_details(&ret->map, header) : 1;
}

int perf_decode_change(const struct perf_layout *layout, const struct perf_event_header *header,
		       struct perf_scratch *scratch, struct record *ret)
{
	int (*decode)(const struct perf_event_header *header, uint64_t time, struct record *ret);
	struct perf_origin origin;

	if (header->type == PERF_RECORD_COMM)
		decode = decode_comm;
	else if (header->type == PERF_RECORD_FORK || header->type == PERF_RECORD_EXIT)
		decode = decode_fork;
	else if (header->type == PERF_RECORD_MMAP || header->type == PERF_RECORD_MMAP2)
		decode = decode_mmap;
	else
		return 0;

	if (perf_decode_origin(layout, header, &origin) < 0)
		return -EBADMSG;
	return decode(header, origin.time, ret);
}
