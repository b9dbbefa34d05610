// SPDX-License-Identifier: MIT
#include "file/perf/file.h"

#define ATTR_SIZE_MAX 4096

static int head_cut(const struct perf_file *file, struct error *err)
{
	return error_set(err, -ENODATA, REASON_INVALID,
			 "%s is truncated: it is cut short within its header, before any record; "
			 "copy or record it again",
			 file->in->name);
}

static bool section_is_there(const struct perf_file *file, struct perf_section section)
{
	const uint64_t total = file->in->total;

	return !section.size || (section.offset <= total && section.size <= total - section.offset);
}

static int section_read(const struct perf_file *file, struct perf_section section, struct buf *room,
			struct byte_span *ret, struct error *err)
{
	char *to;

	if (!section_is_there(file, section))
		return head_cut(file, err);
	if (section.size > FEATURE_SIZE_MAX)
		return perf_file_corrupt(file, section.offset,
					 "a section of the header is larger than 64 MiB", err);
	to = buf_reserve(room, section.size);
	if (!to)
		return error_oom(err);
	*ret = (struct byte_span){ to, section.size };
	return byte_reader_read_at(file->in, section.offset, to, section.size, err);
}

static struct perf_section bytes_section(struct byte_span *bytes)
{
	const uint64_t offset = bytes_u64(bytes);

	return (struct perf_section){ offset, bytes_u64(bytes) };
}

static int head_read_events(struct perf_file *file, const struct perf_file_header *head,
			    struct error *err)
{
	CLEANUP(buf_done) struct buf attrs_room = { 0 };
	CLEANUP(buf_done) struct buf ids_room = { 0 };
	struct byte_span attrs = { 0 };
	uint64_t id_bytes = 0;
	int r;

	if (head->attr_size < PERF_ATTR_SIZE_VER0 + sizeof(struct perf_section) ||
	    head->attr_size > ATTR_SIZE_MAX || head->attrs.size < head->attr_size)
		return perf_file_corrupt(file, offsetof(struct perf_file_header, attr_size),
					 "the header lists no events, or gives them a wrong size",
					 err);

	r = section_read(file, head->attrs, &attrs_room, &attrs, err);
	while (r >= 0 && attrs.len >= head->attr_size) {
		const uint64_t offset = head->attrs.offset + head->attrs.size - attrs.len;
		struct byte_span attr =
			bytes_take(&attrs, head->attr_size - sizeof(struct perf_section));
		struct byte_span ids = { 0 };

		r = section_read(file, bytes_section(&attrs), &ids_room, &ids, err);
		id_bytes += ids.len;
		if (r >= 0 && id_bytes > file->in->total)
			r = perf_file_corrupt(file, offset, "the events' ids overlap", err);
		if (r >= 0)
			r = perf_file_add_event(file, offset, attr, ids, err);
	}
	return r;
}

static int head_read_feature(struct perf_file *file, uint64_t feature, struct perf_section entry,
			     struct error *err)
{
	CLEANUP(buf_done) struct buf room = { 0 };
	struct byte_span data = { 0 };
	struct perf_section section = { 0 };
	int r = 0;

	if (section_is_there(file, entry))
		r = byte_reader_read_at(file->in, entry.offset, &section, sizeof(section), err);
	if (r < 0)
		return r;
	if (!section_is_there(file, entry) || !section_is_there(file, section)) {
		file->tail_cut = true;
		return 0;
	}
	if (!feature_is_read(feature))
		return 0;
	if (section.size > FEATURE_SIZE_MAX) {
		file->features.damaged = true;
		return 0;
	}
	r = section_read(file, section, &room, &data, err);
	if (r < 0)
		return r;
	return features_add(&file->features, feature, data) < 0 ? error_oom(err) : 0;
}

static int head_read_features(struct perf_file *file, const struct perf_file_header *head,
			      struct error *err)
{
	struct perf_section entry = { file->data_end, sizeof(entry) };

	for (uint64_t feature = 0; feature < 8 * sizeof(head->features); feature++) {
		int r;

		if (!(head->features[feature / 64] & BIT(feature % 64)))
			continue;
		r = head_read_feature(file, feature, entry, err);
		if (r < 0)
			return r;
		entry.offset += entry.size;
	}
	if (file->features.is_folder)
		return error_set(err, -EBADMSG, REASON_UNSUPPORTED,
				 "%s is part of a folder from `perf record --threads`; read it "
				 "with `perf inject -i FOLDER | dsctl decode`",
				 file->in->name);
	return 0;
}

static int head_read_file(struct perf_file *file, uint64_t size, struct error *err)
{
	struct perf_file_header head = { 0 };
	int r = byte_reader_make_seekable(file->in, err);

	if (r < 0)
		return r;
	size = MIN(size, sizeof(head));
	if (file->in->total < size)
		return head_cut(file, err);
	r = byte_reader_read_at(file->in, 0, &head, size, err);
	if (r < 0)
		return r;
	if (head.data.offset < size || head.data.offset > INT64_MAX || head.data.size > INT64_MAX)
		return perf_file_corrupt(file, offsetof(struct perf_file_header, data),
					 "the header puts the records where none can be", err);
	r = head_read_events(file, &head, err);
	if (r < 0)
		return r;

	byte_reader_seek(file->in, head.data.offset);
	file->unfinished = !head.data.size;
	if (file->unfinished)
		return 0;
	file->data_end = head.data.offset + head.data.size;
	return head_read_features(file, &head, err);
}

int perf_file_read_head(struct perf_file *file, struct error *err)
{
	int r = byte_reader_fill(file->in, PERF_PIPE_HEADER_SIZE, err);
	uint64_t size;

	if (r <= 0)
		return r ?: head_cut(file, err);

	file->data_end = UINT64_MAX;
	size = word_at(byte_reader_data(file->in), 1);
	if (size == PERF_PIPE_HEADER_SIZE) {
		byte_reader_consume(file->in, PERF_PIPE_HEADER_SIZE);
		return 0;
	}
	if (size < offsetof(struct perf_file_header, features) || size > 4 * KIB)
		return perf_file_corrupt(file, offsetof(struct perf_file_header, size),
					 "the header has a wrong size", err);
	return head_read_file(file, size, err);
}
