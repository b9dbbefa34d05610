// SPDX-License-Identifier: MIT
/*
 * In the file, a sample is: header, id, parts, words. Any other record is: header, body, pid and
 * tid, time, CPU. The header's size is that of the record as it lies there.
 */
#include "export/perfdata_tmp.h"

#include <fcntl.h>

#include <limits.h>

#include "base/file.h"

/* perf buffers records to sort them by time. A round's end lets it flush the round before. */
#define ROUND_RECORDS 65536
#define SIDE_TRAILER_WORDS 3
#define NO_DATA_SOURCE                                                                             \
	(PERF_MEM_S(OP, NA) | PERF_MEM_S(LVL, NA) | PERF_MEM_S(SNOOP, NA) | PERF_MEM_S(LOCK, NA) | \
	 PERF_MEM_S(TLB, NA) | PERF_MEM_S(LVLNUM, NA))

/* The parts in the order of a sample. An absent part is written as one word. */
static const struct part {
	uint64_t bits, absent;
	unsigned int entry_words; /* of a list that starts with its length */
} parts_in_order[] = {
	{ PERF_SAMPLE_IP },
	{ PERF_SAMPLE_TID, UINT64_MAX },
	{ PERF_SAMPLE_TIME },
	{ PERF_SAMPLE_ADDR },
	{ PERF_SAMPLE_CPU, UINT32_MAX },
	{ PERF_SAMPLE_PERIOD, 1 },
	{ PERF_SAMPLE_CALLCHAIN, 0, 1 },
	{ PERF_SAMPLE_BRANCH_STACK, 0, 3 },
	{ PERF_SAMPLE_WEIGHT_TYPE },
	{ PERF_SAMPLE_DATA_SRC, NO_DATA_SOURCE },
	{ PERF_SAMPLE_TRANSACTION },
	{ PERF_SAMPLE_REGS_INTR, PERF_SAMPLE_REGS_ABI_NONE },
	{ PERF_SAMPLE_PHYS_ADDR },
	{ PERF_SAMPLE_DATA_PAGE_SIZE },
};

static int perfdata_tmp_error(const struct perfdata_tmp *tmp, struct error *err)
{
	int code = errno ?: EIO;

	return error_set(err, -code, REASON_FAILED,
			 "cannot keep a temporary file in %s: %s; set TMPDIR to a folder with room",
			 tmp->folder, strerror(code));
}

int perfdata_tmp_open(struct perfdata_tmp *tmp, struct error *err)
{
	CLEANUP(closep) int fd = -1;
	const char *folder = getenv("TMPDIR");

	/* /tmp is often in memory. */
	tmp->folder = folder && *folder ? folder : access("/var/tmp", W_OK) ? "/tmp" : "/var/tmp";
	fd = file_open_temporary(tmp->folder);
	if (fd < 0 || !(tmp->file = fdopen(fd, "w+")))
		return perfdata_tmp_error(tmp, err);
	fd = -1;
	return 0;
}

void perfdata_tmp_done(struct perfdata_tmp *tmp)
{
	fclosep(&tmp->file);
	for (size_t i = 0; i < tmp->n_events; i++)
		text_unref(tmp->events[i].name);
	free(tmp->events);
}

static void perfdata_tmp_add(struct perfdata_tmp *tmp, const void *data, size_t size)
{
	fwrite_unlocked(data, 1, size, tmp->file);
	tmp->bytes += size;
}

static void perfdata_tmp_add_header(struct perfdata_tmp *tmp, uint32_t type, uint16_t misc,
				    size_t size)
{
	struct perf_event_header header = { type, misc, (uint16_t)(sizeof(header) + size) };

	perfdata_tmp_add(tmp, &header, sizeof(header));
}

static int perfdata_tmp_end_record(struct perfdata_tmp *tmp, struct error *err)
{
	if (++tmp->records % ROUND_RECORDS == 0)
		perfdata_tmp_add_header(tmp, TOOL_FINISHED_ROUND, 0, 0);
	return ferror_unlocked(tmp->file) ? perfdata_tmp_error(tmp, err) : 0;
}

int perfdata_tmp_sample(struct perfdata_tmp *tmp, struct perfdata_tmp_event *event, uint16_t misc,
			uint64_t parts, const uint64_t *words, size_t n_words, struct error *err)
{
	const uint64_t head[] = { (uint64_t)(event - tmp->events) + 1, parts };
	uint64_t *type = (uint64_t *)&event->attr.sample_type;

	/* A plain weight is also the first member of the three. */
	*type |= parts;
	if (*type & PERF_SAMPLE_WEIGHT_STRUCT)
		*type &= ~(uint64_t)PERF_SAMPLE_WEIGHT;
	event->samples++;
	event->parts += (uint64_t)__builtin_popcountll(parts);
	tmp->untimed |= !(parts & PERF_SAMPLE_TIME);

	perfdata_tmp_add_header(tmp, PERF_RECORD_SAMPLE, misc,
				sizeof(head) + n_words * sizeof(*words));
	perfdata_tmp_add(tmp, head, sizeof(head));
	perfdata_tmp_add(tmp, words, n_words * sizeof(*words));
	return perfdata_tmp_end_record(tmp, err);
}

int perfdata_tmp_side(struct perfdata_tmp *tmp, const struct side_record *record, struct error *err)
{
	static const char zeros[8];
	const uint64_t trailer[SIDE_TRAILER_WORDS] = { record->pid | (uint64_t)record->tid << 32,
						       record->time, record->cpu };
	size_t len = record->text ? strnlen(record->text, PATH_MAX - 1) : 0;
	size_t padding = record->text ? 8 - len % 8 : 0;

	tmp->side_records++;
	perfdata_tmp_add_header(tmp, record->type, record->misc,
				record->size + len + padding + sizeof(trailer));
	perfdata_tmp_add(tmp, record->body, record->size);
	perfdata_tmp_add(tmp, record->text ?: "", len);
	perfdata_tmp_add(tmp, zeros, padding);
	perfdata_tmp_add(tmp, trailer, sizeof(trailer));
	return perfdata_tmp_end_record(tmp, err);
}

/* Records that are no samples belong to the first event. */
static bool perfdata_tmp_sides_have_cpu(const struct perfdata_tmp *tmp)
{
	return tmp->events[0].attr.sample_type & PERF_SAMPLE_CPU;
}

uint64_t perfdata_tmp_size(const struct perfdata_tmp *tmp)
{
	uint64_t words =
		tmp->bytes / 8 + (perfdata_tmp_sides_have_cpu(tmp) ? tmp->side_records : 0);

	/*
	 * A completed sample has a word more for each absent part. Of its sample_type, the
	 * identifier is there already, and the word that listed its parts goes away: hence the 2.
	 */
	for (const struct perfdata_tmp_event *event = tmp->events;
	     event < tmp->events + tmp->n_events; event++)
		words += event->samples *
				 ((uint64_t)__builtin_popcountll(event->attr.sample_type) - 2) -
			 event->parts;
	return words * 8;
}

int perfdata_tmp_rewind(struct perfdata_tmp *tmp, struct error *err)
{
	/* This also gives an empty file a record, without which perf takes it for a broken one. */
	perfdata_tmp_add_header(tmp, TOOL_FINISHED_ROUND, 0, 0);
	return fflush(tmp->file) || fseeko(tmp->file, 0, SEEK_SET) ? perfdata_tmp_error(tmp, err)
								   : 0;
}

static uint64_t *complete_sample(const struct perfdata_tmp *tmp, const uint64_t *from, uint64_t *to)
{
	const struct perf_event_attr *attr = &tmp->events[from[0] - 1].attr;
	const uint64_t parts = from[1];

	*to++ = from[0];
	from += 2;
	for (const struct part *part = parts_in_order;
	     part < parts_in_order + ARRAY_SIZE(parts_in_order); part++) {
		size_t n = 1;

		if (!(parts & part->bits)) {
			if (attr->sample_type & part->bits)
				*to++ = part->absent;
			continue;
		}
		n += part->bits == PERF_SAMPLE_REGS_INTR
			     ? (size_t)__builtin_popcountll(attr->sample_regs_intr)
			     : part->entry_words * *from;
		to = mempcpy(to, from, n * sizeof(*to));
		from += n;
	}
	return to;
}

static uint64_t *complete_side(const struct perfdata_tmp *tmp, const uint64_t *from, size_t n,
			       uint64_t *to)
{
	to = mempcpy(to, from, n * sizeof(*to));
	if (tmp->untimed)
		to[-2] = 0;
	to -= !perfdata_tmp_sides_have_cpu(tmp);
	*to++ = 1;
	return to;
}

int perfdata_tmp_next(struct perfdata_tmp *tmp, struct buf *out, struct error *err)
{
	uint64_t *start = (void *)buf_reserve(out, UINT16_MAX), *end,
		 words[PERFDATA_TMP_RECORD_WORDS];
	struct perf_event_header header;
	size_t n;

	errno = 0;
	if (fread_unlocked(&header, sizeof(header), 1, tmp->file) != 1)
		return ferror_unlocked(tmp->file) ? perfdata_tmp_error(tmp, err) : 0;
	n = header.size / 8 - 1;
	if (fread_unlocked(words, sizeof(*words), n, tmp->file) != n)
		return perfdata_tmp_error(tmp, err);

	if (header.type == PERF_RECORD_SAMPLE)
		end = complete_sample(tmp, words, start + 1);
	else
		end = n ? complete_side(tmp, words, n, start + 1) : start + 1;
	header.size = (uint16_t)((end - start) * 8);
	memcpy(start, &header, sizeof(header));
	buf_commit(out, (char *)end);
	return 1;
}
