// SPDX-License-Identifier: MIT
#include <grp.h>
#include <pwd.h>

#include "base/units.h"
#include "dsctl/checks.h"
#include "pmu/probe.h"

/* Whether the user database has the caller in the group that a name or a gid stands for. */
static bool listed_in_group(const char *name, gid_t *ret)
{
	const struct group *group = getgrnam(name);
	const struct passwd *user;
	uint64_t gid;

	if (!group && parse_uint(name, "gid", &gid, NULL) >= 0)
		group = getgrgid((gid_t)gid);
	user = group ? getpwuid(geteuid()) : NULL;
	if (!user)
		return false;
	*ret = group->gr_gid;
	for (char *const *member = group->gr_mem; *member; member++)
		if (streq(*member, user->pw_name))
			return true;
	return user->pw_gid == group->gr_gid;
}

static void check_login(struct json_object *checks, const char *group)
{
	gid_t gid;

	if (geteuid() && listed_in_group(group, &gid) && getegid() != gid && !group_member(gid))
		check_add(checks, "login", "Your login", false,
			  "log in again, or start a shell with newgrp",
			  "you were added to the group %s after this login began, so it does not "
			  "count yet",
			  group);
}

void checks_add_client(struct json_object *checks, struct json_object *info)
{
	const char *version = json_get_string(info, "version") ?: "unknown";
	const char *group = json_get_string(info, "group");

	if (!streq(version, DSD_VERSION))
		check_add(checks, "version", "Versions", false,
			  "after an upgrade, run `systemctl restart dsd`",
			  "dsctl is %s and the daemon is %s, so one may lack options of the other",
			  DSD_VERSION, version);
	if (group)
		check_login(checks, group);
}

/* One check for all the events of a kind: those that are there, or else why the first is not. */
static void check_events(struct json_object *checks, struct json_object *events, const char *kind)
{
	CLEANUP(buf_done) struct buf names = {};
	const char *reason = NULL;
	char id[64], title[64];

	json_for_each(event, events) {
		if (!streq(json_get_string(event, "kind") ?: "", kind))
			continue;
		if (!json_get_bool(event, "available"))
			reason = reason ?: json_get_string(event, "reason");
		else if (names.len < 160)
			buf_printf(&names, "%s%s", names.len ? ", " : "",
				   json_get_string(event, "name") ?: "");
		else if (names.data[names.len - 1] != '.')
			buf_puts(&names, ", ...");
	}
	snprintf(id, sizeof(id), "events-%s", kind);
	snprintf(title, sizeof(title), "Events of kind %s", kind);
	check_add(checks, id, title, names.len, NULL, "%s",
		  names.len ? buf_string(&names) : reason ?: "none");
}

static const char *kind_at(struct json_object *events, size_t i)
{
	return json_get_string(json_object_array_get_idx(events, i), "kind") ?: "";
}

static void check_paranoid(struct json_object *checks, int paranoid)
{
	check_add(checks, "paranoid", "Your own daemon", !geteuid() || paranoid <= 2,
		  "use the system's daemon, or as root: sysctl kernel.perf_event_paranoid=2",
		  "kernel.perf_event_paranoid is %d, so a dsd run by you could sample %s", paranoid,
		  !geteuid() || paranoid <= 0 ? "the whole system"
		  : paranoid == 1	      ? "your own processes"
		  : paranoid == 2	      ? "your own processes, in user mode"
					      : "nothing");
}

void checks_add_machine(struct json_object *checks)
{
	CLEANUP(json_object_putp) struct json_object *events = NULL;
	CLEANUP(machine_freep) struct machine *machine = NULL;
	bool loaded = !access("/dev/dsd", F_OK);
	struct error err;

	if (machine_new_probed(&machine, &(struct machine_probe){ 0 }, &err) < 0) {
		check_add(checks, "cpu", "CPU", false, NULL, "%s", err.message);
		return;
	}
	check_add(checks, "cpu", "CPU", true, NULL, "%s (%s, family %u, model %u)",
		  machine->cpu_name, machine->vendor, machine->family, machine->model);
	events = machine_events_json(machine, NULL);
	for (size_t i = 0, first; i < json_length(events); i++) {
		for (first = 0; !streq(kind_at(events, first), kind_at(events, i));)
			first++;
		if (first == i)
			check_events(checks, events, kind_at(events, i));
	}
	check_paranoid(checks, machine->paranoid);
	check_add(checks, "module", "Kernel module", loaded,
		  "none is needed; to use it on an Intel CPU, run `systemctl start dsd-kmod`",
		  loaded ? "loaded" : "not loaded, so dsd would sample through perf");
}
