// SPDX-License-Identifier: MIT
#include "export/perf_file.h"

#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/json.h"

/* perf refuses an attr that is larger than its own. All that is set here fits Linux 3.19's. */
#define ATTR_SIZE PERF_ATTR_SIZE_VER4

struct feature_sections {
	uint64_t present;
	struct buf data[FEATURE_COUNT];
};

static void features_done(struct feature_sections *features)
{
	for (size_t i = 0; i < FEATURE_COUNT; i++)
		buf_done(&features->data[i]);
}

static struct buf *features_add(struct feature_sections *features, enum perf_feature feature)
{
	features->present |= BIT(feature);
	return &features->data[feature];
}

#define ADD(out, type, ...) buf_add(out, (type[]){ __VA_ARGS__ }, sizeof((type[]){ __VA_ARGS__ }))

static size_t padded_size(const char *s)
{
	return (MIN(strlen(s), PATH_MAX - 1) | 7) + 1;
}

static void add_padded(struct buf *out, const char *s)
{
	size_t len = MIN(strlen(s), PATH_MAX - 1);

	buf_add(out, s, len);
	buf_add(out, (char[8]){ 0 }, padded_size(s) - len);
}

static void add_string(struct buf *out, const char *s)
{
	ADD(out, uint32_t, (uint32_t)padded_size(s));
	add_padded(out, s);
}

static void add_header(struct buf *out, uint32_t type, uint16_t misc, size_t size)
{
	struct perf_event_header header = { type, misc, (uint16_t)(sizeof(header) + size) };

	buf_add(out, &header, sizeof(header));
}

static void add_attr(struct buf *out, const struct perfdata_tmp_event *event)
{
	struct perf_event_attr attr = event->attr;

	attr.size = ATTR_SIZE;
	if (attr.sample_type & PERF_SAMPLE_BRANCH_STACK)
		attr.branch_sample_type = PERF_SAMPLE_BRANCH_ANY;
	buf_add(out, &attr, ATTR_SIZE);
}

static void add_build_id(struct buf *out, const struct build_id *known)
{
	const char *path = streq(known->path, "[kernel]") ? PERF_KERNEL_PATH : known->path;
	uint8_t id[BUILD_ID_ROOM] = { [BUILD_ID_MAX] = known->id.build_id_len };

	memcpy(id, known->id.build_id, known->id.build_id_len);
	add_header(out, TOOL_BUILD_ID,
		   MISC_BUILD_ID_SIZE | (known->kernel ? MODE_KERNEL : MODE_USER),
		   sizeof(uint32_t) + sizeof(id) + padded_size(path));
	ADD(out, uint32_t, UINT32_MAX); /* of the host, not a guest */
	buf_add(out, id, sizeof(id));
	add_padded(out, path);
}

static void features_add_machine(struct feature_sections *features, struct json_object *header)
{
	struct json_object *cpu = json_get(header, "cpu", json_type_object);
	const char *kernel = json_get_string(header, "kernel"),
		   *name = json_get_string(cpu, "name");
	const char *vendor = json_get_string(cpu, "vendor");
	char cpuid[128];

	if (kernel)
		add_string(features_add(features, FEATURE_OS_RELEASE), kernel);
	if (name)
		add_string(features_add(features, FEATURE_CPU_NAME), name);
	if (!vendor || !json_has(cpu, "stepping"))
		return;

	/* Only x86 has these. */
	snprintf(cpuid, sizeof(cpuid), "%s,%" PRIu64 ",%" PRIu64 ",%" PRIu64, vendor,
		 json_get_uint(cpu, "family"), json_get_uint(cpu, "model"),
		 json_get_uint(cpu, "stepping"));
	add_string(features_add(features, FEATURE_CPUID), cpuid);
	add_string(features_add(features, FEATURE_ARCH), "x86_64");
}

static void features_fill(struct feature_sections *features, struct export *export,
			  const struct perfdata_tmp *tmp)
{
	struct buf *events = features_add(features, FEATURE_EVENT_NAMES);

	features_add_machine(features, export->header);
	table_for_each(slot, &export->build_ids)
		if (((struct build_id *)slot->value)->id.build_id_len)
			add_build_id(features_add(features, FEATURE_BUILD_ID), slot->value);

	ADD(events, uint32_t, (uint32_t)tmp->n_events, ATTR_SIZE);
	for (size_t i = 0; i < tmp->n_events; i++) {
		add_attr(events, &tmp->events[i]);
		ADD(events, uint32_t, 1);
		add_string(events, tmp->events[i].name->str);
		ADD(events, uint64_t, i + 1);
		if (tmp->events[i].attr.sample_type & PERF_SAMPLE_BRANCH_STACK)
			features_add(features, FEATURE_BRANCH_STACK);
	}
}

/* Returns where the records end. */
static uint64_t add_file_head(struct buf *out, const struct perfdata_tmp *tmp,
			      const struct feature_sections *features)
{
	const uint64_t n = tmp->n_events, entry = ATTR_SIZE + sizeof(struct perf_section);
	const uint64_t attrs = sizeof(struct perf_file_header) + n * sizeof(uint64_t);
	const struct perf_file_header header = {
		.magic = PERF_MAGIC,
		.size = sizeof(header),
		.attr_size = entry,
		.attrs = { attrs, n * entry },
		.data = { attrs + n * entry, perfdata_tmp_size(tmp) },
		.features = { features->present },
	};

	buf_add(out, &header, sizeof(header));
	for (size_t i = 0; i < n; i++)
		ADD(out, uint64_t, i + 1);
	for (size_t i = 0; i < n; i++) {
		add_attr(out, &tmp->events[i]);
		ADD(out, uint64_t, sizeof(header) + i * sizeof(uint64_t), sizeof(uint64_t));
	}
	return header.data.offset + header.data.size;
}

static void add_file_tail(struct buf *out, const struct feature_sections *features, uint64_t at)
{
	at += (uint64_t)__builtin_popcountll(features->present) * 2 * sizeof(uint64_t);
	for (size_t i = 0; i < FEATURE_COUNT; at += features->data[i++].len)
		if (features->present & BIT(i))
			ADD(out, uint64_t, at, features->data[i].len);
	for (size_t i = 0; i < FEATURE_COUNT; i++)
		buf_add(out, features->data[i].data, features->data[i].len);
}

/* A record holds 64 KiB, so the two features that are lists go as a record for each entry. */
static void add_pipe_head(struct buf *out, const struct perfdata_tmp *tmp,
			  const struct feature_sections *features)
{
	buf_puts(out, PERF_MAGIC);
	ADD(out, uint64_t, PERF_PIPE_HEADER_SIZE);
	for (size_t i = 0; i < tmp->n_events; i++) {
		add_header(out, TOOL_ATTR, 0, ATTR_SIZE + sizeof(uint64_t));
		add_attr(out, &tmp->events[i]);
		ADD(out, uint64_t, i + 1);
	}
	for (size_t i = 0; i < tmp->n_events; i++) {
		const char *name = tmp->events[i].name->str;

		add_header(out, TOOL_EVENT_UPDATE, 0, 2 * sizeof(uint64_t) + padded_size(name));
		ADD(out, uint64_t, EVENT_UPDATE_NAME, i + 1);
		add_padded(out, name);
	}

	for (size_t i = 0; i < FEATURE_COUNT; i++) {
		const struct buf *data = &features->data[i];

		if (!(features->present & BIT(i)) || i == FEATURE_EVENT_NAMES)
			continue;
		if (i != FEATURE_BUILD_ID) {
			add_header(out, TOOL_FEATURE, 0,
				   sizeof(uint64_t) + (data->len + 7) / 8 * 8);
			ADD(out, uint64_t, i);
		}
		buf_add(out, data->data, data->len);
		if (i != FEATURE_BUILD_ID)
			buf_add(out, (char[8]){ 0 }, -data->len % 8);
	}
}

int perf_file_write(struct export *export, struct perfdata_tmp *tmp, struct error *err)
{
	CLEANUP(features_done) struct feature_sections features = { 0 };
	struct stat file;
	bool piped = !fstat(export->output->fd, &file) &&
		     (S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode));
	uint64_t end = 0;
	int r = perfdata_tmp_rewind(tmp, err);

	if (r < 0)
		return r;
	features_fill(&features, export, tmp);

	if (piped)
		add_pipe_head(&export->out, tmp, &features);
	else
		end = add_file_head(&export->out, tmp, &features);

	while ((r = perfdata_tmp_next(tmp, &export->out, err)) > 0)
		if ((r = export_drain(export, err)) < 0)
			break;
	if (!piped)
		add_file_tail(&export->out, &features, end);
	return r;
}
