/* SPDX-License-Identifier: MIT */
/* The metrics of the daemon as a whole. */
#include <fcntl.h>

#include "base/file.h"
#include "metrics/families.h"
#include "core/privilege.h"
#include "session/session.h"
#include "source/kmod/kmod.h"
#include "source/perf/perf.h"

void health_survey(struct health_facts *facts, const struct host *host)
{
	struct error err;

	facts->mem_loads = perf_offers(host, "mem-loads", &err);
	facts->mem_stores = perf_offers(host, "mem-stores", &err);
	facts->precise = perf_offers(host, "cycles:pp", &err);
	facts->bts = perf_offers(host, "bts", &err);
	facts->kmod = kmod_source.probe(&err) >= 0;
}

static void write_info(struct page *page, const struct health_facts *facts)
{
	page_family(page, METRIC_INFO, "dsd_build", "The version of dsd.");
	page_count(page, LABELS("version", DSD_VERSION), 1);

	page_family(page, METRIC_INFO, "dsd_capability",
		    "What perf offers here, and whether the module can be used.");
	page_count(page,
		   LABELS("mem_loads", truth(facts->mem_loads), "mem_stores",
			  truth(facts->mem_stores), "precise", truth(facts->precise), "bts",
			  truth(facts->bts), "kmod", truth(facts->kmod)),
		   1);

	page_family(page, METRIC_INFO, "dsd_privilege",
		    "The Linux capabilities that dsd has kept.");
	for (const char *const *name = privilege_names; *name; name++)
		page_count(page, LABELS("capability", *name), 1);

	page_family(page, METRIC_GAUGE, "dsd_config_last_reload_successful",
		    "0 if the last reload was refused, else 1.");
	page_count(page, NULL, !facts->reload_failed);
}

static void write_counter(struct page *page, const char *name, const char *help, uint64_t value)
{
	page_family(page, METRIC_COUNTER, name, help);
	page_count(page, NULL, value);
}

static void write_durations(struct page *page, const char *name, const char *help,
			    const struct durations *durations)
{
	page_family(page, METRIC_HISTOGRAM, name, help);
	page_histogram(page, NULL,
		       &(struct histogram){ DURATION_BUCKETS, duration_bound, durations->buckets,
					    durations->sum_ns, true });
}

static void write_totals(struct page *page)
{
	write_counter(page, "dsd_samples", "Samples and branches produced, lost ones included.",
		      stats.produced);
	page_family(page, METRIC_COUNTER, "dsd_samples_lost", "Samples and branches lost.");
	for (size_t i = 0; i < STAGE_COUNT; i++)
		page_count(page, LABELS("stage", stage_names[i]), stats.lost[i]);
	write_counter(page, "dsd_possible_losses",
		      "Times that samples may have been lost, in unknown number.",
		      stats.possible_losses);

	page_family(page, METRIC_COUNTER, "dsd_reprograms", "Generations after a session's first.");
	for (size_t i = CAUSE_START + 1; i < CAUSE_COUNT; i++)
		page_count(page, LABELS("cause", cause_names[i]), stats.generations[i]);
	write_durations(page, "dsd_reprogram_gap_seconds",
			"Time without sampling between two generations.", &stats.gaps);
	write_durations(page, "dsd_drain_duration_seconds",
			"Time taken to empty the rings and hand their records on.", &stats.drains);

	page_family(page, METRIC_COUNTER, "dsd_refusals", "Requests and connections refused.");
	for (size_t i = 0; i < REASON_COUNT; i++)
		page_count(page, LABELS("reason", reason_name(i)), stats.refusals[i]);
	write_counter(page, "dsd_broken_invariants", "Sessions ended by a failed internal check.",
		      stats.broken_invariants);
}

static void write_sessions(struct page *page, const struct sessions *sessions)
{
	uint64_t counts[STATE_COUNT];

	page_family(page, METRIC_COUNTER, "dsd_unsampled_seconds",
		    "Time in which sessions could not sample, summed.");
	for (size_t i = 0; i < UNSAMPLED_COUNT; i++)
		page_seconds(page, LABELS("cause", unsampled_names[i]),
			     sessions_unsampled_ns(sessions, i));

	sessions_count(sessions, counts);
	page_family(page, METRIC_GAUGE, "dsd_sessions", "Sessions of all users.");
	for (size_t i = 0; i < STATE_COUNT; i++)
		page_count(page, LABELS("state", session_state_names[i]), counts[i]);

	page_family(page, METRIC_GAUGE, "dsd_clients", "Connections to the socket.");
	page_count(page, NULL, sessions->accounts.connections);
	page_family(page, METRIC_GAUGE, "dsd_watchers", "Connections that carry a stream.");
	page_count(page, NULL, sessions->accounts.watchers);
}

static void write_process(struct page *page, const struct health_facts *facts)
{
	CLEANUP(buf_done) struct buf statm = { 0 };
	const char *resident = NULL;

	page_family(page, METRIC_GAUGE, "process_start_time_seconds",
		    "When dsd started, since the Unix epoch.");
	page_seconds(page, NULL, facts->started);
	page_family(page, METRIC_COUNTER, "process_cpu_seconds",
		    "User and system CPU time of dsd.");
	page_seconds(page, NULL, clock_ns(CLOCK_PROCESS_CPUTIME_ID));

	if (file_read(AT_FDCWD, "/proc/self/statm", KIB, &statm) >= 0)
		resident = strchr(buf_string(&statm), ' ');
	page_family(page, METRIC_GAUGE, "process_resident_memory_bytes", "Resident memory of dsd.");
	if (resident)
		page_count(page, NULL, strtoull(resident, NULL, 10) * (uint64_t)getpagesize());
}

void health_write(struct page *page, const struct sessions *sessions,
		  const struct health_facts *facts)
{
	write_info(page, facts);
	write_totals(page);
	write_sessions(page, sessions);
	write_process(page, facts);
}
