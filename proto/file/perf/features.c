// SPDX-License-Identifier: MIT
#include "file/perf/features.h"

#include "base/json.h"

void features_done(struct features *features)
{
	buf_done(&features->event_names);
	buf_done(&features->groups);
	table_done_free(&features->build_ids);
}

bool feature_is_read(uint64_t feature)
{
	const uint64_t read = BIT(FEATURE_BUILD_ID) | BIT(FEATURE_OS_RELEASE) | BIT(FEATURE_ARCH) |
			      BIT(FEATURE_CPU_NAME) | BIT(FEATURE_CPUID) |
			      BIT(FEATURE_EVENT_NAMES) | BIT(FEATURE_GROUPS) | BIT(FEATURE_FOLDER) |
			      BIT(FEATURE_CLOCK);

	return feature < 64 && (read & BIT(feature));
}

/* Before perf 5.11 an id had no length: an MD5 or xxHash id was padded with zeros. */
static uint8_t build_id_len(const char *id, uint16_t misc)
{
	static const char zeros[BUILD_ID_MAX];

	if (misc & MISC_BUILD_ID_SIZE)
		return MIN((uint8_t)id[BUILD_ID_MAX], BUILD_ID_MAX);
	for (uint8_t len = 0; len <= 16; len += 8)
		if (!memcmp(id + len, zeros, BUILD_ID_MAX - len))
			return len;
	return BUILD_ID_MAX;
}

int features_add_build_ids(struct features *features, struct byte_span records)
{
	while (records.len >= sizeof(struct perf_event_header)) {
		const struct perf_event_header header = header_at(records.at);
		const unsigned int mode = header.misc & PERF_RECORD_MISC_CPUMODE_MASK;
		struct byte_span path = bytes_take(&records, header.size), bytes;
		struct file_id id = { 0 };

		bytes_take(&path, sizeof(header) + sizeof(uint32_t));
		bytes = bytes_take(&path, BUILD_ID_ROOM);
		if (path.overrun) {
			features->damaged = true;
			break;
		}
		id.build_id_len = build_id_len(bytes.at, header.misc);
		memcpy(id.build_id, bytes.at, id.build_id_len);
		if (mode != MODE_GUEST_KERNEL && mode != MODE_GUEST_USER &&
		    build_ids_add(&features->build_ids, path.at, strnlen(path.at, path.len), &id,
				  mode == MODE_KERNEL) < 0)
			return -ENOMEM;
	}
	return 0;
}

void features_find_build_id(const struct features *features, const char *path, struct file_id *id)
{
	const struct file_id *known = build_ids_find(&features->build_ids, path);

	if (!id->build_id_len && known) {
		id->build_id_len = known->build_id_len;
		memcpy(id->build_id, known->build_id, known->build_id_len);
	}
}

static int keep_string(struct features *features, char *to, size_t size, struct byte_span data)
{
	struct byte_span string = bytes_string(&data);

	features->damaged |= string.overrun;
	snprintf(to, size, "%.*s", (int)MIN(string.len, size), string.at);
	return 0;
}

static int keep_whole(struct buf *to, struct byte_span data)
{
	to->len = 0;
	buf_add(to, data.at, data.len);
	return to->failed ? -ENOMEM : 0;
}

int features_add(struct features *features, uint64_t feature, struct byte_span data)
{
	if (!data.len)
		return 0;

	switch (feature) {
	case FEATURE_BUILD_ID:
		return features_add_build_ids(features, data);
	case FEATURE_OS_RELEASE:
		return keep_string(features, features->kernel, sizeof(features->kernel), data);
	case FEATURE_ARCH:
		return keep_string(features, features->arch, sizeof(features->arch), data);
	case FEATURE_CPU_NAME:
		return keep_string(features, features->cpu_name, sizeof(features->cpu_name), data);
	case FEATURE_CPUID:
		return keep_string(features, features->cpuid, sizeof(features->cpuid), data);
	case FEATURE_EVENT_NAMES:
		return keep_whole(&features->event_names, data);
	case FEATURE_GROUPS:
		return keep_whole(&features->groups, data);
	case FEATURE_CLOCK:
		features->damaged |= data.len < sizeof(features->clock);
		if (data.len >= sizeof(features->clock))
			memcpy(&features->clock, data.at, sizeof(features->clock));
		return 0;
	case FEATURE_FOLDER:
		features->is_folder = true;
		return 0;
	default:
		return 0;
	}
}

static void features_group_events(struct features *features, struct events *events)
{
	struct byte_span data = { features->groups.data, features->groups.len };

	for (uint32_t n = data.len ? bytes_u32(&data) : 0; n && !data.overrun; n--) {
		size_t leader, members;

		bytes_string(&data);
		leader = bytes_u32(&data);
		members = bytes_u32(&data);
		for (size_t i = leader; members > 1 && i < MIN(leader + members, events->n); i++)
			events->all[i]->group = leader + 1;
	}
	features->damaged |= data.overrun;
}

void features_name_events(struct features *features, struct events *events)
{
	struct byte_span data = { features->event_names.data, features->event_names.len };
	const uint32_t n = data.len ? bytes_u32(&data) : 0;
	const uint32_t attr_size = n ? bytes_u32(&data) : 0;

	for (size_t i = 0; i < n && !data.overrun; i++) {
		struct file_event *event = i < events->n ? events->all[i] : NULL;
		struct byte_span name, ids;
		uint64_t n_ids;

		bytes_take(&data, attr_size);
		n_ids = bytes_u32(&data);
		name = bytes_string(&data);
		ids = bytes_take(&data, n_ids * sizeof(uint64_t));
		if (ids.len)
			event = table_get(&events->by_id, bytes_u64(&ids)) ?: event;
		if (event && !event->given_name)
			event_set_name(event, name);
	}
	features->damaged |= data.overrun;
	features_group_events(features, events);
}

/* On x86 it reads "GenuineIntel,6,85,4", or "GenuineIntel-6-55-4" with the last two in hex. */
static void cpuid_to_json(const char *cpuid, struct json_object *cpu)
{
	static const char *const keys[] = { "family", "model", "stepping" };
	const char *at = cpuid + strcspn(cpuid, ",-");
	const char separator = *at;
	char vendor[32];

	if (!separator)
		return;
	snprintf(vendor, sizeof(vendor), "%.*s", (int)(at - cpuid), cpuid);
	json_set_string(cpu, "vendor", vendor);
	for (size_t i = 0; i < ARRAY_SIZE(keys) && *at == separator; i++) {
		char *end;
		unsigned long value = strtoul(at + 1, &end, i && separator == '-' ? 16 : 10);

		if (end == at + 1 || value > UINT16_MAX)
			break;
		json_set_uint(cpu, keys[i], value);
		at = end;
	}
}

void features_to_header(const struct features *features, struct json_object *header)
{
	const bool has_cpuid = *features->cpuid && features_may_be_x86(features);

	if (*features->cpu_name || has_cpuid) {
		struct json_object *cpu = json_set(header, "cpu", json_object_new_object());

		json_set_string(cpu, "name", *features->cpu_name ? features->cpu_name : NULL);
		if (has_cpuid)
			cpuid_to_json(features->cpuid, cpu);
	}
	json_set_string(header, "kernel", *features->kernel ? features->kernel : NULL);
}

bool features_may_be_x86(const struct features *features)
{
	return !*features->arch || strstr(features->arch, "86");
}

bool features_may_be_intel(const struct features *features)
{
	return features_may_be_x86(features) &&
	       (!*features->cpuid || startswith(features->cpuid, "GenuineIntel"));
}

bool features_are_32_bit(const struct features *features)
{
	return *features->arch && !strstr(features->arch, "64") && !streq(features->arch, "s390x");
}
