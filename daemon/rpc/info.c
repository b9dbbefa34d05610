/* SPDX-License-Identifier: MIT */
#include "rpc/info.h"

#include <inttypes.h>

#include "base/check.h"
#include "core/privilege.h"
#include "session/saved.h"
#include "session/session.h"
#include "session/status.h"
#include "target/cgroup.h"
#include "source/kmod/kmod.h"
#include "source/perf/perf.h"
#include "source/perf/cgroup_events.h"
#include "source/perf/remap_events.h"
#include "target/cgroup_paths.h"

#define NEEDS_RIGHTS "use the system's dsd, or run this one as root"

/* Whether the kernel lets the daemon open an event, tried on one that counts nothing. */
static int try_open(const struct host *host, bool wide, struct error *err)
{
	struct plan_event event = { .name = "dummy", .attr = perf_dummy_attr(false) };
	const unsigned int cpu = cpuset_next(&host->machine->online, 0);
	CLEANUP(closep) int fd = -1;

	event.attr.disabled = 1;
	fd = perf_event_open(&event.attr, wide ? -1 : 0, (int)cpu, -1, 0);
	return fd < 0 ? plan_explain(&event, &event.attr, cpu, fd, host->machine, err) : 0;
}

static void check_own(struct json_object *checks, const struct host *host, const struct peer *peer)
{
	static const char title[] = "Sample your own processes";
	struct error err;

	if (try_open(host, false, &err) < 0)
		check_add(checks, "own", title, false, NEEDS_RIGHTS, "%s", err.message);
	else if (!host->may_monitor && peer->uid != geteuid())
		check_add(checks, "own", title, false,
			  "use the system's dsd, or start one of your own",
			  "dsd runs as another user, without privileges");
	else
		check_add(checks, "own", title, policy_check_pids(peer, NULL) == 0,
			  "run dsd as root outside all containers, or one in yours", "%s",
			  policy_check_pids(peer, NULL) < 0
				  ? "dsd cannot see into your pid namespace"
			  : host_user_only(host) ? "in user mode only, as dsd has no privileges"
						 : "page faults, clocks and breakpoints work");
}

static void check_wide(struct json_object *checks, const struct sessions *sessions,
		       const struct peer *peer)
{
	static const char title[] = "Sample the whole system";
	char remedy[256] =
		"have root run `groupadd --system dsd`, add you to that group, and reload dsd";
	struct error err;

	if (peer_is_confined(peer))
		snprintf(remedy, sizeof(remedy), "run dsctl outside the container");
	else if (sessions->config->gid != NO_GROUP)
		snprintf(remedy, sizeof(remedy),
			 "have root run `usermod -aG %s USER`, and log in again",
			 sessions->config->group);
	if (try_open(&sessions->poller.host, true, &err) < 0)
		check_add(checks, "system-wide", title, false, NEEDS_RIGHTS, "%s", err.message);
	else
		check_add(checks, "system-wide", title, peer->level != LEVEL_USER, remedy, "%s",
			  peer->level == LEVEL_USER ? "that is for root and the daemon's group"
						    : "also CPUs and cgroups");
}

static void check_kernel(struct json_object *checks, const struct host *host,
			 const struct peer *peer)
{
	const bool user_only = host_user_only(host), root = peer->level == LEVEL_ROOT;
	const bool readable = peer->level != LEVEL_USER && kallsyms_are_readable();

	check_add(checks, "kernel-addresses", "See kernel and physical addresses",
		  root && !user_only, user_only ? "run dsd and dsctl as root" : "run dsctl as root",
		  "%s",
		  user_only ? "dsd has no privileges"
		  : root    ? "you are root"
			    : "that is for root");
	if (peer->level != LEVEL_USER)
		check_add(checks, "kernel-symbols", "Name kernel functions", readable,
			  "give dsd CAP_SYSLOG, and set kernel.kptr_restrict to 0 or 1", "%s",
			  readable ? "with --symbols" : "/proc/kallsyms shows dsd no addresses");
}

static void check_remaps(struct json_object *checks, const struct host *host)
{
	static const char title[] = "Follow buffers that move";
	uint64_t ids[REMAP_EVENTS];
	struct error err;

	if (!host->may_monitor)
		check_add(checks, "remaps", title, false, NEEDS_RIGHTS, "dsd has no privileges");
	else if (remap_events_find(ids, &err) < 0)
		check_add(checks, "remaps", title, false,
			  "run `mount -t tracefs none /sys/kernel/tracing`, and restart dsd", "%s",
			  err.message);
	else
		check_add(checks, "remaps", title, true, NULL, "dsd sees munmap() and mremap()");
}

static void check_threads(struct json_object *checks, const struct sessions *sessions,
			  const struct account *account)
{
	const struct cost left =
		account_allowance(account, session_usage(sessions, account, NULL).cost,
				  session_usage(sessions, NULL, NULL).cost);
	const uint64_t cpus = cpuset_count(&sessions->poller.host.machine->present);
	/* On each CPU, the event and the task records take one for the ring and one for a thread.
	 */
	const uint64_t threads = MAX(left.descriptors / (2 * cpus), 1) - 1;

	check_add(checks, "threads", "Attach to many threads", threads,
		  "stop a session, or have that limit raised",
		  "%" PRIu64 " with one event on %" PRIu64 " CPUs, by %s", threads, cpus,
		  left.descriptor_limit);
}

static void check_cgroups(struct json_object *checks, const struct host *host,
			  const struct peer *peer)
{
	static const char title[] = "Name cgroups and units";
	CLEANUP(cgroup_paths_done) struct cgroup_paths paths = { 0 };
	const char *remedy =
		host->may_monitor ? "run dsd outside containers, with /sys/kernel/tracing mounted"
				  : NEEDS_RIGHTS;
	struct error err;

	if (peer_is_confined(peer))
		check_add(checks, "units", title, false, "run dsctl outside the container",
			  "they are not shown inside a container");
	else if (!cgroup_root())
		check_add(checks, "units", title, false, "mount cgroup2 at /sys/fs/cgroup",
			  "cgroup2 is not mounted");
	else if (cgroup_events_find(host, &err) >= 0)
		check_add(checks, "units", title, true, NULL, "dsd sees tasks enter cgroups");
	else if (cgroup_paths_trust_perf(&paths))
		check_add(checks, "units", title, true, NULL, "only for software events: %s",
			  err.message);
	else
		check_add(checks, "units", title, false, remedy, "%s", err.message);
}

static void check_event(struct json_object *checks, const struct host *host, const char *id,
			const char *title, const char *event)
{
	struct error err;

	if (kmod_offers(host->machine, event))
		check_add(checks, id, title, true, NULL, "the module offers -e %s", event);
	else if (perf_offers(host, event, &err))
		check_add(checks, id, title, true, NULL, "the kernel offers -e %s", event);
	else
		check_add(checks, id, title, false, "`dsctl events` lists what can be sampled here",
			  "%s", err.message);
}

static struct json_object *checks_new(const struct sessions *sessions, const struct peer *peer,
				      const struct account *account)
{
	const char *unsaved = saved_state_trouble(sessions->saved), *cgroups = cgroup_root();
	const struct host *host = &sessions->poller.host;
	struct json_object *checks = json_object_new_array();
	struct error err;
	const bool perf = perf_source.probe(&err) >= 0;

	check_own(checks, host, peer);
	check_threads(checks, sessions, account);
	check_wide(checks, sessions, peer);
	check_kernel(checks, host, peer);
	check_remaps(checks, host);
	check_cgroups(checks, host, peer);
	check_event(checks, host, "mem-loads", "Sample loads with their latency", "mem-loads");
	check_event(checks, host, "mem-stores", "Sample stores", "mem-stores");
	check_event(checks, host, "precise", "Sample cycles precisely", "cycles:pp");
	check_event(checks, host, "bts", "Trace every branch", "bts");
	kmod_checks(host->machine, checks);
	check_add(checks, "source-perf", "Use the perf source", perf, NULL, "%s",
		  perf ? "it is ready" : err.message);
	check_add(checks, "cgroups", "Sample a cgroup", cgroups, "mount it at /sys/fs/cgroup",
		  "cgroup2 is %smounted", cgroups ? "" : "not ");
	if (!peer_is_confined(peer))
		check_add(checks, "state", "Keep system-wide sessions over a restart", !unsaved,
			  "give dsd a --state-dir that it can write to", "%s",
			  unsaved ?: "they are saved");
	return checks;
}

struct json_object *info_new(const struct sessions *sessions, const struct peer *peer,
			     const struct account *account)
{
	struct json_object *info = json_object_new_object(), *used, *capabilities;
	const struct usage usage = session_usage(sessions, account, NULL);

	json_set_string(info, "version", DSD_VERSION);
	capabilities = json_set(info, "capabilities", json_object_new_array());
	for (const char *const *name = privilege_names; *name; name++)
		json_append(capabilities, json_string(*name));
	status_add_machine(info, sessions->poller.host.machine);
	json_set_int(info, "paranoid", sessions->poller.host.machine->paranoid);
	json_set_string(info, "access", level_names[peer->level]);
	json_set(info, "quotas", limits_to_json(&sessions->config->limits));
	json_set(info, "checks", checks_new(sessions, peer, account));
	/* The usage is the user's, with that from outside a container. */
	if (peer_is_confined(peer))
		return info;

	json_set_int(info, "pid", getpid());
	json_set_uint(info, "uid", geteuid());
	json_set_string(info, "group", sessions->config->group);
	used = json_set(info, "usage", json_object_new_object());
	json_set_uint(used, "connections", account->connections);
	json_set_uint(used, "sessions", usage.sessions);
	json_set_uint(used, "descriptors", usage.cost.descriptors);
	json_set_uint(used, "ring_memory", usage.cost.memory);
	json_set_uint(used, "queue_memory", account->queued);
	json_set_uint(used, "bts_time_ns", account->bts_ns);
	return info;
}
