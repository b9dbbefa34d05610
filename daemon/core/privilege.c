/* SPDX-License-Identifier: MIT */
#include "core/privilege.h"

#include <sys/capability.h>
#include <sys/prctl.h>

static const struct {
	cap_value_t value;
	const char *name;
} useful[] = {
	{ CAP_PERFMON, "CAP_PERFMON" }, /* events on CPUs, on the kernel and on others' tasks */
	{ CAP_SYS_PTRACE, "CAP_SYS_PTRACE" }, /* their mappings and namespaces in /proc */
	{ CAP_IPC_LOCK, "CAP_IPC_LOCK" }, /* rings */
	{ CAP_SYSLOG, "CAP_SYSLOG" }, /* addresses in /proc/kallsyms */
	{ CAP_SYS_ADMIN, "CAP_SYS_ADMIN" }, /* see needs_admin() */
};

static void cap_freep(cap_t *caps)
{
	if (*caps)
		cap_free(*caps);
}

static bool is_permitted(cap_t caps, cap_value_t value)
{
	cap_flag_value_t flag = CAP_CLEAR;

	cap_get_flag(caps, value, CAP_PERMITTED, &flag);
	return flag == CAP_SET;
}

/* Debian's paranoid level 3 and breakpoints on kernel addresses accept nothing less. */
static bool needs_admin(const struct daemon *daemon, cap_t held)
{
	return daemon->poller.machine->paranoid > 2 || daemon->config->kernel_breakpoints ||
	       !is_permitted(held, CAP_PERFMON);
}

bool privilege_has(const struct daemon *daemon, int capability)
{
	return daemon->capabilities & BIT(capability);
}

/* This takes CAP_SETPCAP. Without it, no_new_privs still keeps what is dropped from returning. */
static void shrink_bounding_set(const struct daemon *daemon)
{
	for (cap_value_t value = 0; value < cap_max_bits(); value++)
		if (!privilege_has(daemon, value))
			cap_drop_bound(value);
	cap_reset_ambient();
}

int privilege_drop(struct daemon *daemon, struct error *err)
{
	CLEANUP(cap_freep) cap_t held = cap_get_proc();
	CLEANUP(cap_freep) cap_t kept = cap_init();

	if (!held || !kept)
		return error_oom(err);

	for (size_t i = 0; i < ARRAY_SIZE(useful); i++) {
		if (!is_permitted(held, useful[i].value) ||
		    (useful[i].value == CAP_SYS_ADMIN && !needs_admin(daemon, held)))
			continue;
		cap_set_flag(kept, CAP_PERMITTED, 1, &useful[i].value, CAP_SET);
		cap_set_flag(kept, CAP_EFFECTIVE, 1, &useful[i].value, CAP_SET);
		daemon->capabilities |= BIT(useful[i].value);
	}

	shrink_bounding_set(daemon);
	if (cap_set_proc(kept) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return error_set(err, -errno, REASON_FAILED, "cannot drop capabilities: %s",
				 strerror(errno));

	daemon->poller.may_monitor =
		privilege_has(daemon, CAP_PERFMON) || privilege_has(daemon, CAP_SYS_ADMIN);
	daemon->poller.may_lock = privilege_has(daemon, CAP_IPC_LOCK);
	return 0;
}

struct json_object *privilege_to_json(const struct daemon *daemon)
{
	struct json_object *names = json_object_new_array();

	for (size_t i = 0; i < ARRAY_SIZE(useful); i++)
		if (privilege_has(daemon, useful[i].value))
			json_append(names, json_string(useful[i].name));
	return names;
}
