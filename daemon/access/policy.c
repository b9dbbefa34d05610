/* SPDX-License-Identifier: MIT */
#include "access/policy.h"

#include "core/privilege.h"

static int needs_group(const struct config *config, const struct peer *peer, const char *what,
		       const char *instead, struct error *err)
{
	if (peer_is_confined(peer))
		return error_set(err, -EACCES, REASON_DENIED,
				 "%s is not for containers; %s, or run the client outside", what,
				 instead);
	return error_set(
		err, -EACCES, REASON_DENIED,
		"%s is for root and the group '%s'; %s, or ask to be added to the group and "
		"log in again",
		what, config->group, instead);
}

static int needs_root(const char *what, const char *instead, struct error *err)
{
	return error_set(err, -EACCES, REASON_DENIED, "%s, so that is for root only; %s", what,
			 instead);
}

int policy_check_connect(const struct config *config, const struct peer *peer, struct error *err)
{
	if (config->group_only && peer->level == LEVEL_USER)
		return needs_group(config, peer, "this daemon", "run a dsd of your own", err);
	return 0;
}

int policy_check_spec(const struct config *config, const struct peer *peer, const struct spec *spec,
		      struct error *err)
{
	if (peer->level == LEVEL_ROOT)
		return 0;

	if (spec_is_wide(spec) && peer->level == LEVEL_USER)
		return needs_group(config, peer, "sampling the whole system, CPUs or a cgroup",
				   "sample a command or your own processes with -p", err);
	if (spec->phys)
		return needs_root("--phys shows physical addresses", "leave it out", err);
	if (spec_is_wide(spec) && spec_stack_dump(spec))
		return needs_root("--call-graph dwarf would copy the stacks of other users here",
				  "use --call-graph fp, or sample your own processes", err);
	if (spec_is_wide(spec) && spec->regs)
		return needs_root("--regs would show the registers of other users here",
				  "leave it out, or sample your own processes", err);
	return 0;
}

int policy_check_plan(const struct config *config, const struct peer *peer, const struct plan *plan,
		      struct error *err)
{
	if (plan->kernel_breakpoint && peer->level != LEVEL_ROOT)
		return needs_root("a breakpoint on a kernel address reveals the kernel's layout",
				  "give an address in your process", err);
	if (plan->kernel_breakpoint && !privilege_has(CAP_SYS_ADMIN))
		return error_set(
			err, -EACCES, REASON_DENIED,
			"a breakpoint on a kernel address takes CAP_SYS_ADMIN, which dsd does "
			"not keep; set `kernel-breakpoints = yes` under [daemon] and restart "
			"it");
	if (plan->raw && peer->level == LEVEL_USER)
		return needs_group(config, peer, plan->bts ? "BTS" : "a raw event",
				   "use an event that `dsctl events` names", err);
	return 0;
}

int policy_check_pids(const struct peer *peer, struct error *err)
{
	if (peer->shares_pids || peer->pid_ns)
		return 0;
	return error_set(err, -EOPNOTSUPP, REASON_UNSUPPORTED,
			 "dsd cannot see into the pid namespace of the process that connected, or "
			 "that has exited, so its pids mean nothing here; run dsd as root outside "
			 "all containers, or one in the client's");
}

bool policy_shares_names(const struct peer *a, const struct peer *b)
{
	return a->uid == b->uid && peer_is_confined(a) == peer_is_confined(b) &&
	       (!peer_is_confined(a) || a->pid_ns == b->pid_ns);
}

bool policy_owns(const struct peer *peer, const struct ownership *session)
{
	const struct peer *owner = &session->owner;

	if (session->configured || peer->uid != owner->uid)
		return false;
	/* The same uid may have fewer rights in another login, or in a sandbox. */
	if (peer->level == LEVEL_ROOT || owner->level == LEVEL_ROOT)
		return peer->level == owner->level;
	if (session->wide)
		return peer->level == LEVEL_GROUP;
	return peer->gid == owner->gid && peer->user_ns == owner->user_ns &&
	       policy_shares_names(peer, owner);
}

bool policy_may_watch(const struct peer *peer, const struct ownership *session)
{
	/* A kernel breakpoint's name is a kernel address. */
	if (session->root_only)
		return peer->level == LEVEL_ROOT;
	return peer->level != LEVEL_USER || policy_owns(peer, session);
}

bool policy_may_change(const struct peer *peer, const struct ownership *session)
{
	return peer->level == LEVEL_ROOT || policy_owns(peer, session);
}

struct view policy_view(const struct peer *peer, const struct ownership *session)
{
	struct view view = VIEW_ALL;

	if (peer->level == LEVEL_ROOT)
		return view;

	view.kernel_start = session->kernel_start;
	view.allowed = fields_with(SEE_ANY);
	if (peer_is_confined(peer))
		view.allowed &= ~FIELDS_CGROUP;
	if (peer->level == LEVEL_GROUP)
		view.allowed |= fields_with(SEE_GROUP);
	if (!session->wide && policy_owns(peer, session))
		view.allowed |= fields_with(SEE_OWNER);
	return view;
}

int policy_check_where(const struct view *view, const struct where *where, struct error *err)
{
	uint64_t hidden = where_fields(where) & ~view->allowed & ~FIELDS_SYMBOLIC;

	if (!hidden)
		return 0;
	return error_set(
		err, -EACCES, REASON_DENIED,
		"only root may see the field '%s' of this session, or filter on it; take it "
		"out of --where",
		sample_fields[__builtin_ctzll(hidden)].name);
}
