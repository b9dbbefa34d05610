// SPDX-License-Identifier: MIT
#include "file/perf/file.h"

#include <inttypes.h>

#include "base/json.h"

#define SCANS_PER_STEP 64

int perf_file_corrupt(const struct perf_file *file, uint64_t offset, const char *why,
		      struct error *err)
{
	return error_set(err, -EBADMSG, REASON_INVALID,
			 "%s is corrupt at byte %" PRIu64 ": %s; copy or record it again",
			 file->in->name, offset, why);
}

int perf_file_add_event(struct perf_file *file, uint64_t offset, struct byte_span attr,
			struct byte_span ids, struct error *err)
{
	const int r = events_add(&file->events, attr, ids, err);

	return r == -EBADMSG && err ? perf_file_corrupt(file, offset, err->message, err) : r;
}

static bool perf_file_claims(const char *data, size_t len)
{
	return !memcmp(data, PERF_MAGIC, len);
}

static void perf_file_free(void *state)
{
	struct perf_file *file = state;

	order_done(&file->order);
	trace_done(&file->trace);
	features_done(&file->features);
	events_done(&file->events);
	unpacker_free(file->unpacker);
	buf_done(&file->unpacked);
	json_object_put(file->config);
	perf_scratch_done(&file->scratch);
	perf_cgroups_done(&file->cgroups);
	table_done(&file->throttled);
	table_done_free(&file->deferred);
	free(file);
}

DEFINE_CLEANUP(struct perf_file, perf_file_free)

/* Scans once, and keeps a fault for later. */
static void perf_file_advance(struct perf_file *file)
{
	file->fault_code = perf_file_scan(file, &file->fault);
	file->scanned |= file->fault_code < 0;
	if (file->scanned)
		order_end(&file->order);
}

/* A pipe may describe further events at any time; each such change is a generation. */
static int perf_file_configure(struct perf_file *file, struct error *err)
{
	const struct features *features = &file->features;

	json_object_put(file->config);
	file->config = format_config_new(++file->gen);
	features_name_events(&file->features, &file->events);
	if (events_describe(&file->events, features_may_be_x86(features),
			    features_may_be_intel(features),
			    json_get(file->config, "events", json_type_array)) < 0)
		return error_oom(err);
	return 0;
}

static const char *clock_name(const struct perf_event_attr *attr)
{
	static const char *const names[] = {
		[CLOCK_REALTIME] = "realtime",
		[CLOCK_MONOTONIC] = "monotonic",
		[CLOCK_MONOTONIC_RAW] = "monotonic-raw",
		[CLOCK_BOOTTIME] = "boottime",
		[CLOCK_TAI] = "tai",
	};
	const size_t id = (size_t)attr->clockid;

	if (!attr->use_clockid)
		return "perf";
	return id < ARRAY_SIZE(names) && names[id] ? names[id] : "unknown";
}

static void clock_to_header(const struct perf_event_attr *attr, const struct perf_clock_data *clock,
			    struct json_object *header)
{
	json_set_string(header, "clock", clock_name(attr));
	if (attr->use_clockid && attr->clockid == CLOCK_REALTIME)
		json_set_long(header, "realtime_offset_ns", 0);
	else if (attr->use_clockid && clock->version == 1 && (int)clock->clockid == attr->clockid)
		json_set_long(header, "realtime_offset_ns",
			      (int64_t)(clock->realtime - clock->time));
}

/* A 32-bit kernel owns at least the top GiB, and its data begins a little below its code. */
static uint64_t perf_file_kernel_start(const struct perf_file *file)
{
	const uint64_t lowest = file->lowest_kernel_address, grain = 16 * MIB;

	if (lowest >= BIT(30) && lowest < BIT(32)) {
		const uint64_t start = MIN(lowest, 3 * BIT(30)) / grain * grain;

		return start % (8 * grain) == grain ? start - grain : start;
	}
	return features_are_32_bit(&file->features) ? BIT(31) : BIT(63);
}

static void perf_file_describe(struct perf_file *file)
{
	struct format_facts *facts = file->facts;
	bool unnamed = false, foreign_regs = false;

	for (size_t i = 0; i < file->events.n; i++) {
		const struct file_event *event = file->events.all[i];

		unnamed |= !event->given_name;
		foreign_regs |= event->layout.foreign_regs &&
				(event->layout.attr.sample_type &
				 (PERF_SAMPLE_REGS_USER | PERF_SAMPLE_REGS_INTR));
	}

	facts->kernel_start = perf_file_kernel_start(file);
	clock_to_header(&file->events.all[0]->layout.attr, &file->features.clock, facts->header);
	features_to_header(&file->features, facts->header);
	json_set(facts->header, "events",
		 json_object_get(json_get(file->config, "events", json_type_array)));

	if (file->tail_cut || file->unfinished || file->features.damaged)
		json_add_notice(facts->header,
				"The file's description of the machine, the events and the "
				"build ids is missing or damaged.");
	if (unnamed)
		json_add_notice(facts->header,
				"The file does not name all its events, so names were made "
				"from their attributes.");
	if (foreign_regs)
		json_add_notice(facts->header,
				"The registers of %s are left out: dsd names only those of x86.",
				file->features.arch);
}

static int perf_file_open(void **ret, struct byte_reader *in, struct format_facts *facts,
			  struct error *err)
{
	CLEANUP(perf_file_freep) struct perf_file *file = calloc(1, sizeof(*file));
	int r;

	file->in = in;
	file->facts = facts;
	file->order = (struct order){ .events = &file->events, .in = in };

	r = perf_file_read_head(file, err);
	if (r < 0)
		return r;
	/* In a pipe, the header comes as records, in no fixed order. */
	while (!file->begun && !file->scanned && !order_is_full(&file->order))
		perf_file_advance(file);
	if (!file->events.n && file->fault_code < 0)
		return error_set(err, file->fault_code, file->fault.reason, "%s",
				 file->fault.message);
	if (!file->events.n)
		return error_set(err, -ENODATA, REASON_INVALID,
				 "%s is truncated: it is cut short before its first event; check "
				 "the perf command that wrote it",
				 in->name);

	r = perf_file_configure(file, err);
	if (r < 0)
		return r;
	perf_file_describe(file);
	*ret = STEAL(file);
	return 0;
}

static int perf_file_finish(struct perf_file *file, struct error *err)
{
	char why[128];

	perf_file_send_totals(file);
	if (!file->malformed) {
		*err = file->fault;
		return file->fault_code;
	}

	snprintf(why, sizeof(why), "a record does not fit its layout (%" PRIu64 " left out in all)",
		 file->malformed);
	if (file->fault_code < 0)
		format_notice(file->sink, 0, "%s", file->fault.message);
	return perf_file_corrupt(file, file->malformed_offset, why, err);
}

static int perf_file_step(void *state, struct sink *sink, struct error *err)
{
	struct perf_file *file = state;
	int r = 0;

	for (int i = 0;
	     i < SCANS_PER_STEP && !file->config && !file->scanned && !order_has_work(&file->order);
	     i++)
		perf_file_advance(file);

	file->sink = sink;
	if (file->events.n_described < file->events.n)
		r = perf_file_configure(file, err);
	if (r < 0)
		return r;
	sink_put_json(sink, RECORD_CONFIG, STEAL(file->config));

	r = perf_file_send(file, err);
	if (r < 0)
		return r;
	return file->scanned && !file->order.n ? perf_file_finish(file, err) : 1;
}

const struct format format_perf = {
	perf_file_claims,
	perf_file_open,
	perf_file_step,
	perf_file_free,
};
