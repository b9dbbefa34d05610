/* SPDX-License-Identifier: MIT */
#include "rpc/info.h"

#include "core/check.h"
#include "core/privilege.h"
#include "session/saved.h"
#include "session/status.h"
#include "target/cgroup.h"
#include "source/kmod/kmod.h"
#include "source/perf/perf.h"

/* An error is "what failed and why; what to try". */
static void add_failed_check(struct json_object *checks, const char *id, const char *title,
			     struct error *err)
{
	char *remedy = strstr(err->message, "; ");

	if (remedy)
		*remedy = '\0';
	add_check(checks, id, title, false, err->message, remedy ? remedy + 2 : NULL);
}

/* Whether the kernel lets the daemon open an event, tried on one that counts nothing. */
static int try_open(const struct poller *poller, bool wide, struct error *err)
{
	struct plan_event event = { .name = "dummy", .attr = perf_dummy_attr(false) };
	const unsigned int cpu = cpuset_next(&poller->machine->online, 0);
	CLEANUP(closep) int fd = -1;

	event.attr.disabled = 1;
	fd = perf_event_open(&event.attr, wide ? -1 : 0, (int)cpu, -1, 0);
	return fd < 0 ? plan_explain(&event, &event.attr, cpu, fd, poller->machine, err) : 0;
}

static void check_rights(struct json_object *checks, const struct daemon *daemon,
			 const struct peer *peer)
{
	const char *const own = "Sample your own processes", *const wide =
								     "Sample the whole system";
	char text[256];
	struct error err;

	if (try_open(&daemon->poller, false, &err) < 0)
		add_failed_check(checks, "own", own, &err);
	else if (!daemon->poller.may_monitor && peer->uid != geteuid())
		add_check(checks, "own", own, false, "dsd runs as another user, without privileges",
			  "use the system's dsd, or start one of your own");
	else
		add_check(checks, "own", own, peer->shares_pids,
			  !peer->shares_pids ? "you are in another pid namespace than dsd"
			  : poller_user_only(&daemon->poller)
				  ? "in user mode only, as dsd has no privileges"
				  : "page faults, clocks and breakpoints work",
			  "run dsctl outside the container, or a dsd inside it");

	snprintf(text, sizeof(text), "have root run `usermod -aG %s USER`, and log in again",
		 daemon->config->group);
	if (try_open(&daemon->poller, true, &err) < 0)
		add_failed_check(checks, "system-wide", wide, &err);
	else
		add_check(checks, "system-wide", wide, peer->level != LEVEL_USER,
			  peer->level == LEVEL_USER ? "that is for root and the daemon's group"
						    : "also CPUs and cgroups",
			  daemon->config->gid == NO_GROUP ? "have root run `groupadd --system "
							    "dsd`, add you to that group, and "
							    "reload dsd"
							  : text);

	add_check(checks, "kernel-addresses", "See kernel and physical addresses",
		  peer->level == LEVEL_ROOT && !poller_user_only(&daemon->poller),
		  poller_user_only(&daemon->poller) ? "dsd has no privileges"
		  : peer->level == LEVEL_ROOT	    ? "you are root"
						    : "that is for root",
		  poller_user_only(&daemon->poller) ? "run dsd and dsctl as root"
						    : "run dsctl as root");
	if (peer->level != LEVEL_USER) {
		bool readable = kallsyms_are_readable();

		add_check(checks, "kernel-symbols", "Name kernel functions", readable,
			  readable ? "with --symbols" : "/proc/kallsyms shows dsd no addresses",
			  "give dsd CAP_SYSLOG, and set kernel.kptr_restrict to 0 or 1");
	}
}

static void check_event(struct json_object *checks, const struct daemon *daemon, const char *id,
			const char *title, const char *event)
{
	const struct plan_context context = { .user_only = poller_user_only(&daemon->poller) };
	CLEANUP(plan_freep) struct plan *plan = NULL;
	CLEANUP(spec_done) struct spec spec = { 0 };
	struct error err;

	if (kmod_offers(daemon->poller.machine, event)) {
		error_format(&err, REASON_FAILED, "the module offers -e %s", event);
		add_check(checks, id, title, true, err.message, NULL);
		return;
	}
	if (spec_set(&spec, SPEC_EVENT, event, &err) < 0 ||
	    plan_new(&plan, &spec, daemon->poller.machine, &context, &err) < 0) {
		add_failed_check(checks, id, title, &err);
		return;
	}
	error_format(&err, REASON_FAILED, "the kernel offers -e %s", event);
	add_check(checks, id, title, true, err.message, NULL);
}

static void check_sources(struct json_object *checks, const struct daemon *daemon)
{
	const char *const id = "source-perf", *const title = "Use the perf source";
	struct error err;

	kmod_checks(daemon->poller.machine, checks);
	if (perf_source.probe(&err) < 0)
		add_failed_check(checks, id, title, &err);
	else
		add_check(checks, id, title, true, "it is ready", NULL);
}

static struct json_object *checks_new(const struct daemon *daemon, const struct peer *peer)
{
	struct json_object *checks = json_object_new_array();
	const char *unsaved = saved_state_trouble(daemon->saved), *cgroups = cgroup_root();

	check_rights(checks, daemon, peer);
	check_event(checks, daemon, "mem-loads", "Sample loads with their latency", "mem-loads");
	check_event(checks, daemon, "mem-stores", "Sample stores", "mem-stores");
	check_event(checks, daemon, "precise", "Sample cycles precisely", "cycles:pp");
	check_event(checks, daemon, "bts", "Trace every branch", "bts");
	check_sources(checks, daemon);
	add_check(checks, "cgroups", "Sample a cgroup", cgroups,
		  cgroups ? "cgroup2 is mounted" : "cgroup2 is not mounted",
		  "mount it at /sys/fs/cgroup");
	add_check(checks, "state", "Keep system-wide sessions over a restart", !unsaved,
		  unsaved ?: "they are saved", "give dsd a --state-dir that it can write to");
	return checks;
}

struct json_object *info_new(struct daemon *daemon, const struct peer *peer,
			     const struct account *account)
{
	struct json_object *info = json_object_new_object(), *used;
	const struct usage usage = account_usage(daemon, account, NULL);

	json_set_string(info, "version", DSD_VERSION);
	json_set_int(info, "pid", getpid());
	json_set_uint(info, "uid", geteuid());
	json_set(info, "capabilities", privilege_to_json(daemon));
	status_add_machine(info, daemon->poller.machine);
	json_set_int(info, "paranoid", daemon->poller.machine->paranoid);
	json_set_string(info, "access", level_names[peer->level]);
	json_set_string(info, "group", daemon->config->group);
	json_set(info, "quotas", limits_to_json(&daemon->config->limits));

	used = json_set(info, "usage", json_object_new_object());
	json_set_uint(used, "connections", account->connections);
	json_set_uint(used, "sessions", usage.sessions);
	json_set_uint(used, "descriptors", usage.cost.descriptors);
	json_set_uint(used, "ring_memory", usage.cost.memory);
	json_set_uint(used, "queue_memory", account->queued);
	json_set_uint(used, "bts_time_ns", account->bts_ns);
	json_set(info, "checks", checks_new(daemon, peer));
	return info;
}
