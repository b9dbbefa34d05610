/* SPDX-License-Identifier: MIT */
/*
 * The metrics of the meters. Most come twice: as samples, and weighted by their periods. A drain
 * may come between two meters, so every histogram agrees with itself but not always with its
 * weighted form.
 */
#include "metrics/families.h"
#include "delivery/meter.h"

/* One meter's part of one family. */
struct meter_reading {
	struct page *page;
	struct meter *meter;
	bool weighted;
};

#define SESSION(reading) "session", (reading)->meter->name
#define UNIT(reading, of) SESSION(reading), "unit", (of)->unit, "container", (of)->container
#define units_for_each(unit, reading) \
	list_for_each(struct meter_unit, unit, &(reading)->meter->units.all, in_units)
#define PLACE(place)                                                                          \
	"level", (place).level, "hit", (place).hit < 0 ? NULL : truth((place).hit), "remote", \
		(place).level	 ? truth((place).remote)                                      \
		: (place).remote ? "true"                                                     \
				 : NULL

static uint64_t reading_of(const struct meter_reading *reading, struct amount amount)
{
	return reading->weighted ? amount.weighted : amount.samples;
}

static void read_events(const struct meter_reading *reading)
{
	const struct meter *meter = reading->meter;

	for (size_t i = 0; i < meter->n_events; i++)
		page_count(reading->page, LABELS(SESSION(reading), "event", meter->events[i].label),
			   reading_of(reading, meter->events[i].amount));
}

static void read_accesses(const struct meter_reading *reading)
{
	for (size_t op = 0; op < METER_OPS; op++)
		for (size_t i = 0; i < METER_PLACES; i++) {
			const struct amount amount = reading->meter->accesses[op][i];
			const struct memory_place place = meter_place(i);

			if (amount.samples)
				page_count(reading->page,
					   LABELS(SESSION(reading), "op", mem_op_names[op],
						  PLACE(place)),
					   reading_of(reading, amount));
		}
}

static void read_remote(const struct meter_reading *reading)
{
	uint64_t remote = 0;

	for (size_t op = 0; op < METER_OPS; op++)
		for (size_t i = 0; i < METER_PLACES; i++)
			if (meter_place(i).remote)
				remote += reading_of(reading, reading->meter->accesses[op][i]);
	if (reading->meter->knows_remote)
		page_count(reading->page, LABELS(SESSION(reading)), remote);
}

static void read_hitm(const struct meter_reading *reading)
{
	for (size_t remote = 0; reading->meter->knows_snoop && remote < 2; remote++)
		page_count(reading->page, LABELS(SESSION(reading), "remote", truth(remote)),
			   reading_of(reading, reading->meter->hitm[remote]));
}

static void read_tlb_misses(const struct meter_reading *reading)
{
	for (size_t op = 0; op < METER_OPS; op++)
		if (reading->meter->knows_tlb[op])
			page_count(reading->page, LABELS(SESSION(reading), "op", mem_op_names[op]),
				   reading_of(reading, reading->meter->tlb_misses[op]));
}

static void read_branches(const struct meter_reading *reading)
{
	if (reading->meter->branches.samples)
		page_count(reading->page, LABELS(SESSION(reading)),
			   reading_of(reading, reading->meter->branches));
}

static void read_mispredicts(const struct meter_reading *reading)
{
	if (reading->meter->branches.samples)
		page_count(reading->page, LABELS(SESSION(reading)),
			   reading_of(reading, reading->meter->mispredicts));
}

static void read_latencies(const struct meter_reading *reading)
{
	for (size_t i = 0; i < METER_PLACES; i++) {
		const struct latencies *latencies = &reading->meter->latencies[i];
		const struct memory_place place = meter_place(i);
		uint64_t buckets[LATENCY_BUCKETS + 1], samples = 0;

		for (size_t bucket = 0; bucket <= LATENCY_BUCKETS; bucket++) {
			buckets[bucket] = reading_of(reading, latencies->buckets[bucket]);
			samples += latencies->buckets[bucket].samples;
		}
		if (samples)
			page_histogram(
				reading->page, LABELS(SESSION(reading), PLACE(place)),
				&(struct histogram){ LATENCY_BUCKETS, latency_bound, buckets,
						     reading_of(reading, latencies->cycles) });
	}
}

static void read_unit_events(const struct meter_reading *reading)
{
	struct meter *meter = reading->meter;

	meter_units_expire(&meter->units, now_ns());
	units_for_each(unit, reading)
		for (size_t i = 0; i < meter->n_events; i++)
			if (unit->has_events & BIT(i))
				page_count(reading->page,
					   LABELS(UNIT(reading, unit), "event",
						  meter->events[i].label),
					   unit->events[i]);
}

static void read_unit_expired(const struct meter_reading *reading)
{
	const struct meter *meter = reading->meter;

	for (size_t i = 0; i < meter->n_events; i++)
		page_count(reading->page, LABELS(SESSION(reading), "event", meter->events[i].label),
			   meter->units.expired[i]);
}

static void read_unit_accesses(const struct meter_reading *reading)
{
	units_for_each(unit, reading)
		if (unit->has_accesses)
			page_count(reading->page, LABELS(UNIT(reading, unit)), unit->accesses);
}

static void read_unit_remote(const struct meter_reading *reading)
{
	units_for_each(unit, reading)
		if (unit->has_accesses && reading->meter->knows_remote)
			page_count(reading->page, LABELS(UNIT(reading, unit)), unit->remote);
}

static void read_unit_hitm(const struct meter_reading *reading)
{
	units_for_each(unit, reading)
		if (unit->has_accesses && reading->meter->knows_snoop)
			page_count(reading->page, LABELS(UNIT(reading, unit)), unit->hitm);
}

static void read_unit_latencies(const struct meter_reading *reading)
{
	units_for_each(unit, reading)
		if (unit->has_latency)
			page_histogram(reading->page, LABELS(UNIT(reading, unit)),
				       &(struct histogram){ LATENCY_BUCKETS, latency_bound,
							    unit->latencies, unit->cycles });
}

static void read_unsampled(const struct meter_reading *reading)
{
	const struct meter *meter = reading->meter;
	const uint64_t idle = meter->idle_since ? now_ns() - meter->idle_since : 0;

	for (size_t i = 0; i < UNSAMPLED_COUNT; i++)
		page_seconds(reading->page, LABELS(SESSION(reading), "cause", unsampled_names[i]),
			     meter->unsampled_ns[i] + (i == meter->idle_cause ? idle : 0));
}

static void read_unweighted(const struct meter_reading *reading)
{
	page_count(reading->page, LABELS(SESSION(reading)), reading->meter->unweighted);
}

static void read_lost(const struct meter_reading *reading)
{
	for (size_t stage = 0; stage < STAGE_CLIENT; stage++)
		page_count(reading->page, LABELS(SESSION(reading), "stage", stage_names[stage]),
			   reading->meter->lost[stage]);
}

static void read_state(const struct meter_reading *reading)
{
	for (size_t i = 0; reading->meter->state && i < STATE_COUNT; i++)
		page_count(reading->page, LABELS(SESSION(reading), "state", session_state_names[i]),
			   reading->meter->state == session_state_names[i]);
}

static void read_source(const struct meter_reading *reading)
{
	if (reading->meter->source)
		page_count(reading->page,
			   LABELS(SESSION(reading), "source", reading->meter->source), 1);
}

#define BOTH_WAYS(name, what, read)                                                        \
	{ METRIC_COUNTER, false, name "_samples", what ", as sampled.", read },            \
	{                                                                                  \
		METRIC_COUNTER, true, name "_weighted", what ", weighted by period.", read \
	}

static const struct family {
	enum metric_type type;
	bool weighted;
	const char *name, *help;
	void (*read)(const struct meter_reading *reading);
	/* Misses have families of their own, since their quantiles would pass for all loads'. */
	enum {
		ANY_METER,
		IF_LOADS_TIMED,
		IF_MISSES_TIMED
	} only;
} families[] = {
	{ METRIC_GAUGE, false, "dsd_session_state", "1 for the state that a session is in, else 0.",
	  read_state },
	{ METRIC_INFO, false, "dsd_session", "Where a session's samples come from.", read_source },
	{ METRIC_COUNTER, false, "dsd_session_samples_lost",
	  "Samples lost before they could be counted.", read_lost },
	{ METRIC_COUNTER, false, "dsd_session_samples_unweighted", "Samples that had no period.",
	  read_unweighted },
	{ METRIC_COUNTER, false, "dsd_session_unsampled_seconds",
	  "Time in which a session could not sample.", read_unsampled },
	BOTH_WAYS("dsd_event", "Events", read_events),
	{ METRIC_COUNTER, true, "dsd_unit_event_weighted", "Events by unit, weighted by period.",
	  read_unit_events },
	{ METRIC_COUNTER, true, "dsd_unit_expired_weighted",
	  "Events of the units whose series have expired, weighted by period.", read_unit_expired },
	BOTH_WAYS("dsd_memory", "Memory accesses", read_accesses),
	BOTH_WAYS("dsd_remote", "Accesses that another node served", read_remote),
	BOTH_WAYS("dsd_hitm", "Accesses to a line that another core had modified", read_hitm),
	BOTH_WAYS("dsd_tlb_miss", "Accesses that missed the TLB", read_tlb_misses),
	BOTH_WAYS("dsd_branch", "Branches with a known prediction", read_branches),
	BOTH_WAYS("dsd_mispredict", "Mispredicted branches", read_mispredicts),
	{ METRIC_HISTOGRAM, false, "dsd_load_latency_cycles", "Latency of loads, as sampled.",
	  read_latencies, IF_LOADS_TIMED },
	{ METRIC_HISTOGRAM, true, "dsd_load_latency_weighted_cycles",
	  "Latency of loads, weighted by period.", read_latencies, IF_LOADS_TIMED },
	{ METRIC_HISTOGRAM, false, "dsd_miss_latency_cycles",
	  "Latency of loads that missed L1, where hits have none, as sampled.", read_latencies,
	  IF_MISSES_TIMED },
	{ METRIC_HISTOGRAM, true, "dsd_miss_latency_weighted_cycles",
	  "Latency of loads that missed L1, where hits have none, weighted by period.",
	  read_latencies, IF_MISSES_TIMED },
	{ METRIC_COUNTER, true, "dsd_unit_memory_weighted",
	  "Memory accesses by unit, weighted by period.", read_unit_accesses },
	{ METRIC_COUNTER, true, "dsd_unit_remote_weighted",
	  "Accesses that another node served, by unit, weighted by period.", read_unit_remote },
	{ METRIC_COUNTER, true, "dsd_unit_hitm_weighted",
	  "Accesses to a line that another core had modified, by unit, weighted by period.",
	  read_unit_hitm },
	{ METRIC_HISTOGRAM, true, "dsd_unit_load_latency_weighted_cycles",
	  "Latency of loads by unit, weighted by period.", read_unit_latencies, IF_LOADS_TIMED },
	{ METRIC_HISTOGRAM, true, "dsd_unit_miss_latency_weighted_cycles",
	  "Latency of loads that missed L1, where hits have none, by unit, weighted by period.",
	  read_unit_latencies, IF_MISSES_TIMED },
};

int readings_write_step(struct page *page, const struct list *meters,
			struct readings_cursor *cursor)
{
	for (; cursor->family < ARRAY_SIZE(families); cursor->family++, cursor->meter = 0) {
		const struct family *family = &families[cursor->family];

		if (!cursor->meter)
			page_family(page, family->type, family->name, family->help);
		list_for_each(struct meter, meter, meters, in_meters) {
			if (meter->id <= cursor->meter)
				continue;
			if (family->only !=
			    (meter->times_misses_only ? IF_LOADS_TIMED : IF_MISSES_TIMED))
				family->read(
					&(struct meter_reading){ page, meter, family->weighted });
			cursor->meter = meter->id;
			if (!job_has_time())
				return STEP_MORE;
		}
	}
	return 0;
}
