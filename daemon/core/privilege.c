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
	{ CAP_SYS_ADMIN, "CAP_SYS_ADMIN" }, /* only where nothing less will do */
};

static uint64_t kept_bits;
const char *privilege_names[ARRAY_SIZE(useful) + 1];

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

bool privilege_has(int capability)
{
	return kept_bits & BIT(capability);
}

int privilege_drop(bool needs_admin, struct error *err)
{
	CLEANUP(cap_freep) cap_t held = cap_get_proc();
	CLEANUP(cap_freep) cap_t kept = cap_init();

	needs_admin |= !is_permitted(held, CAP_PERFMON);
	for (size_t i = 0, n = 0; i < ARRAY_SIZE(useful); i++) {
		if (!is_permitted(held, useful[i].value) ||
		    (useful[i].value == CAP_SYS_ADMIN && !needs_admin))
			continue;
		cap_set_flag(kept, CAP_PERMITTED, 1, &useful[i].value, CAP_SET);
		cap_set_flag(kept, CAP_EFFECTIVE, 1, &useful[i].value, CAP_SET);
		kept_bits |= BIT(useful[i].value);
		privilege_names[n++] = useful[i].name;
	}

	/* This takes CAP_SETPCAP. Without that, no_new_privs still keeps them from returning. */
	for (cap_value_t value = 0; value < cap_max_bits(); value++)
		if (!privilege_has(value))
			cap_drop_bound(value);
	cap_reset_ambient();
	if (cap_set_proc(kept) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return error_set(err, -errno, REASON_FAILED, "cannot drop capabilities: %s",
				 strerror(errno));
	return 0;
}
