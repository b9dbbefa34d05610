/* SPDX-License-Identifier: MIT */
/* The metrics of the daemon as a whole. */
#include <fcntl.h>

#include "base/file.h"
#include "base/json.h"
#include "metrics/families.h"
#include "core/privilege.h"
#include "session/session.h"

static bool can_plan(const struct daemon *daemon, const char *event)
{
	const struct plan_context context = { .user_only = poller_user_only(&daemon->poller) };
	CLEANUP(plan_freep) struct plan *plan = NULL;
	CLEANUP(spec_done) struct spec spec = { 0 };
	struct error err;

	return spec_set(&spec, SPEC_EVENT, event, &err) >= 0 &&
	       plan_new(&plan, &spec, daemon->poller.machine, &context, &err) >= 0;
}

void health_survey(struct health_facts *facts, const struct daemon *daemon)
{
	struct error err;

	facts->mem_loads = can_plan(daemon, "mem-loads");
	facts->mem_stores = can_plan(daemon, "mem-stores");
	facts->precise = can_plan(daemon, "cycles:pp");
	facts->bts = can_plan(daemon, "bts");
	for (const struct sampler_ops *const *source = sources; *source; source++)
		if (streq((*source)->name, "kmod"))
			facts->kmod = (*source)->probe(&err) >= 0;
}

static const char *truth(bool value)
{
	return value ? "true" : "false";
}

static void write_info(struct page *page, struct daemon *daemon, const struct health_facts *facts)
{
	struct json_object *held = privilege_to_json(daemon);

	page_family(page, METRIC_INFO, "The version of dsd.", "dsd_build");
	page_count(page, LABELS("version", DSD_VERSION), 1);

	page_family(page, METRIC_INFO, "What perf offers here, and whether the module can be used.",
		    "dsd_capability");
	page_count(page,
		   LABELS("mem_loads", truth(facts->mem_loads), "mem_stores",
			  truth(facts->mem_stores), "precise", truth(facts->precise), "bts",
			  truth(facts->bts), "kmod", truth(facts->kmod)),
		   1);

	page_family(page, METRIC_INFO, "The Linux capabilities that dsd has kept.",
		    "dsd_privilege");
	for (size_t i = 0; held && i < json_object_array_length(held); i++)
		page_count(page,
			   LABELS("capability",
				  json_object_get_string(json_object_array_get_idx(held, i))),
			   1);
	json_object_put(held);

	page_family(page, METRIC_GAUGE, "0 if the last reload was refused, else 1.",
		    "dsd_config_last_reload_successful");
	page_count(page, NULL, !facts->reload_failed);
}

static void write_counter(struct page *page, const char *name, const char *help, uint64_t value)
{
	page_family(page, METRIC_COUNTER, help, "%s", name);
	page_count(page, NULL, value);
}

static void write_durations(struct page *page, const char *name, const char *help,
			    const struct durations *durations)
{
	page_family(page, METRIC_HISTOGRAM, help, "%s", name);
	page_histogram(page, NULL,
		       &(struct histogram){ DURATION_BUCKETS, duration_bound, durations->buckets,
					    durations->sum_ns, true });
}

static void write_totals(struct page *page, const struct stats *stats)
{
	write_counter(page, "dsd_samples", "Samples and branches produced, lost ones included.",
		      stats->produced);
	page_family(page, METRIC_COUNTER, "Samples and branches lost.", "dsd_samples_lost");
	for (size_t i = 0; i < STAGE_COUNT; i++)
		page_count(page, LABELS("stage", stage_names[i]), stats->lost[i]);
	write_counter(page, "dsd_possible_losses",
		      "Times that samples may have been lost, in unknown number.",
		      stats->possible_losses);

	page_family(page, METRIC_COUNTER, "Generations after a session's first.", "dsd_reprograms");
	for (size_t i = CAUSE_START + 1; i < CAUSE_COUNT; i++)
		page_count(page, LABELS("cause", cause_names[i]), stats->generations[i]);
	write_durations(page, "dsd_reprogram_gap_seconds",
			"Time without sampling between two generations.", &stats->gaps);
	write_durations(page, "dsd_drain_duration_seconds",
			"Time taken to empty the rings and hand their records on.", &stats->drains);

	page_family(page, METRIC_COUNTER, "Requests and connections refused.", "dsd_refusals");
	for (size_t i = 0; i < REASON_COUNT; i++)
		page_count(page, LABELS("reason", reason_name(i)), stats->refusals[i]);
	write_counter(page, "dsd_broken_invariants", "Sessions ended by a failed internal check.",
		      stats->broken_invariants);
}

/* A session books its time in a state when it leaves it, which a scrape cannot wait for. */
static uint64_t unsampled_ns(struct daemon *daemon, enum unsampled cause)
{
	const uint64_t now = now_ns();
	uint64_t ns = daemon->stats.unsampled_ns[cause];

	list_for_each(struct session, session, &daemon->sessions, in_daemon)
		if (session->state_since &&
		    streq(session_state_names[session->state], unsampled_names[cause]))
			ns += now - session->state_since;
	return ns;
}

static uint64_t list_length(const struct list *head)
{
	uint64_t length = 0;

	for (const struct list *at = head->next; at != head; at = at->next)
		length++;
	return length;
}

static void write_sessions(struct page *page, struct daemon *daemon)
{
	uint64_t sessions[STATE_COUNT] = { 0 };

	page_family(page, METRIC_COUNTER, "Time in which sessions could not sample, summed.",
		    "dsd_unsampled_seconds");
	for (size_t i = 0; i < UNSAMPLED_COUNT; i++)
		page_seconds(page, LABELS("cause", unsampled_names[i]), unsampled_ns(daemon, i));

	list_for_each(struct session, session, &daemon->sessions, in_daemon)
		sessions[session->state]++;
	page_family(page, METRIC_GAUGE, "Sessions of all users.", "dsd_sessions");
	for (size_t i = 0; i < STATE_COUNT; i++)
		page_count(page, LABELS("state", session_state_names[i]), sessions[i]);

	page_family(page, METRIC_GAUGE, "Connections to the socket.", "dsd_clients");
	page_count(page, NULL, list_length(&daemon->connections));
	page_family(page, METRIC_GAUGE, "Connections that carry a stream.", "dsd_watchers");
	page_count(page, NULL, list_length(&daemon->watchers));
}

static void write_process(struct page *page, const struct health_facts *facts)
{
	CLEANUP(buf_done) struct buf statm = { 0 };
	const char *resident = NULL;

	page_family(page, METRIC_GAUGE, "When dsd started, since the Unix epoch.",
		    "process_start_time_seconds");
	page_seconds(page, NULL, facts->started);
	page_family(page, METRIC_COUNTER, "User and system CPU time of dsd.",
		    "process_cpu_seconds");
	page_seconds(page, NULL, clock_ns(CLOCK_PROCESS_CPUTIME_ID));

	if (file_read(AT_FDCWD, "/proc/self/statm", KIB, &statm) >= 0)
		resident = strchr(buf_string(&statm), ' ');
	page_family(page, METRIC_GAUGE, "Resident memory of dsd.", "process_resident_memory_bytes");
	if (resident)
		page_count(page, NULL, strtoull(resident, NULL, 10) * (uint64_t)getpagesize());
}

void health_write(struct page *page, struct daemon *daemon, const struct health_facts *facts)
{
	write_info(page, daemon, facts);
	write_totals(page, &daemon->stats);
	write_sessions(page, daemon);
	write_process(page, facts);
}
