/* SPDX-License-Identifier: MIT */
/* What a perf.data says besides its records: the machine, the events' names, the build ids. */
#pragma once

#include "file/build_ids.h"
#include "file/format.h"
#include "file/perf/events.h"

#define FEATURE_SIZE_MAX (64 * MIB)

/* Zeroed is empty. */
struct features {
	char kernel[128], arch[32], cpu_name[128], cpuid[128];
	struct buf event_names, groups; /* kept whole, since in a pipe they precede the events */
	struct table build_ids; /* of struct build_id */
	struct perf_clock_data clock; /* zeroed if the file has none */
	bool is_folder; /* the samples are in other files */
	bool damaged;
};

void features_done(struct features *features);
bool feature_is_read(uint64_t feature);
/* These fail only for lack of memory; what is malformed sets `damaged`. */
int features_add(struct features *features, uint64_t feature, struct byte_span data);
int features_add_build_ids(struct features *features, struct byte_span records);
/* Gives @events their names and groups. */
void features_name_events(struct features *features, struct events *events);

/* Adds `cpu` and `kernel`. */
void features_to_header(const struct features *features, struct json_object *header);
void features_find_build_id(const struct features *features, const char *path, struct file_id *id);
/* True as well if the file does not say. */
bool features_may_be_x86(const struct features *features);
bool features_may_be_intel(const struct features *features);
bool features_are_32_bit(const struct features *features);
