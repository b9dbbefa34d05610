/* SPDX-License-Identifier: MIT */
#include "target/owner_check.h"

#include <signal.h>

#include "access/ptrace_access.h"

/* A verdict is one of these, or ADMITTED plus the drain in which the process passed. */
#define DENIED 1
#define DENIED_AND_GONE 2 /* its last records may still be in a ring */
#define ADMITTED 3

static uintptr_t guard_verdict(const struct guard *guard, uint32_t pid)
{
	return (uintptr_t)table_get(&guard->verdicts, pid);
}

static bool is_denial(uintptr_t verdict)
{
	return verdict == DENIED || verdict == DENIED_AND_GONE;
}

static void guard_deny(struct scope *scope, uint32_t pid)
{
	scope->guard.recent_pass = 0;
	if (table_put(&scope->guard.verdicts, pid, (void *)DENIED) < 0 && scope->tracker)
		tap_fail(scope->tracker, TAP_ERROR, "out of memory for the access checks");
	tasks_forget(scope->tasks, pid);
}

void guard_detach(struct scope *scope, uint32_t pid, const char *why)
{
	struct json_object *state = record_state_new("detached", true, now_ns(), why);

	json_set_uint(state, "pid", pid);
	scope->guard.detached = true;
	scope->guard.detach_pass = scope->pass;
	guard_deny(scope, pid);
	scope->guard.lost_target = scope->tasks->threads.count == scope->tasks->n_exited;
	scope_announce_state(scope, state);
}

/* If @tid is gone, any other thread will do. If all are, the process was the owner's last. */
static int guard_look(struct scope *scope, uint32_t pid, uint32_t tid, struct error *err)
{
	const struct process *process = tasks_process(scope->tasks, pid);
	int r = own_recheck(&scope->guard.owner, pid, tid, err);

	if (r != -ESRCH)
		return r;
	if (process)
		list_for_each(struct thread, thread, &process->threads, in_process)
			if (r == -ESRCH && !thread->exited && thread->tid != tid)
				r = own_recheck(&scope->guard.owner, pid, thread->tid, err);
	return r == -ESRCH ? 0 : r;
}

bool guard_admits(struct scope *scope, uint32_t pid, uint32_t tid)
{
	struct guard *guard = &scope->guard;
	uintptr_t verdict = guard_verdict(guard, pid);
	struct error err;

	if (is_denial(verdict))
		return false;
	if (!guard->on)
		return true;

	if (verdict != ADMITTED + scope->pass) {
		if (guard_look(scope, pid, tid, &err) < 0) {
			if (err.reason == REASON_DENIED)
				error_format(&err, REASON_DENIED,
					     "after a setuid exec or a change of its own, %s",
					     err.message);
			guard_detach(scope, pid, err.message);
			return false;
		}
		table_put(&guard->verdicts, pid, (void *)(uintptr_t)(ADMITTED + scope->pass));
	}
	guard->recent_pid = pid;
	guard->recent_pass = scope->pass;
	return true;
}

void guard_fork(struct scope *scope, uint32_t parent, uint32_t pid)
{
	if (is_denial(guard_verdict(&scope->guard, parent)))
		guard_deny(scope, pid);
	else
		table_remove(&scope->guard.verdicts, pid);
}

static bool is_spent(uint64_t pid, void *verdict, void *context)
{
	return (uintptr_t)verdict != DENIED;
}

void guard_prune(struct scope *scope)
{
	table_prune(&scope->guard.verdicts, is_spent, NULL);
	table_for_each(slot, &scope->guard.verdicts)
		if (kill((pid_t)slot->key, 0) < 0 && errno == ESRCH)
			slot->value = (void *)DENIED_AND_GONE;
}
