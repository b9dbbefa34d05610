/* SPDX-License-Identifier: MIT */
#include "target/owner_check.h"

#include <signal.h>

#include "access/ptrace_access.h"

/* A verdict is one of the first two, or ADMITTED plus the number of the drain that checked it. */
#define DENIED 1
#define DENIED_AND_GONE 2 /* its last records may still be in a ring */
#define ADMITTED 3

static uintptr_t owner_check_verdict(const struct owner_check *owner_check, uint32_t pid)
{
	return (uintptr_t)table_get(&owner_check->verdicts, pid);
}

static bool is_denial(uintptr_t verdict)
{
	return verdict == DENIED || verdict == DENIED_AND_GONE;
}

static void owner_check_deny(struct target *target, uint32_t pid)
{
	target->owner_check.recent_pass = 0;
	if (table_put(&target->owner_check.verdicts, pid, (void *)DENIED) < 0 && target->tracker)
		sampler_fail(target->tracker->sampler, SAMPLER_ERROR,
			     "out of memory for the access checks");
	tasks_forget(target->tasks, pid);
}

void owner_check_detach(struct target *target, uint32_t pid, const char *why)
{
	struct record record = {
		.type = RECORD_STATE,
		.state = { CONDITION_DETACHED, true, .pid = pid, .time = now_ns(), .reason = why },
	};

	target->owner_check.detached = true;
	target->owner_check.detach_pass = target->pass;
	owner_check_deny(target, pid);
	target->owner_check.lost_target = !target_threads(target);
	target_announce(target, &record);
}

int owner_check_any_thread(const struct peer *owner, uint32_t pid, struct thread_facts *ret,
			   struct error *err)
{
	CLEANUP(closep) int folder = procfs_open_threads(pid);
	CLEANUP(id_list_done) struct id_list tids = { 0 };
	int r = -ESRCH;

	for (size_t i = 0; r == -ESRCH; i++) {
		if (i == tids.n)
			procfs_more_ids(folder, &tids);
		if (i == tids.n)
			break;
		r = ptrace_access_check(owner, pid, tids.ids[i], ret, err);
	}
	return r;
}

/* If @tid is gone, any other thread will do. If all are gone, the last verdict stands. */
static int owner_check_look(struct target *target, uint32_t pid, uint32_t tid, struct error *err)
{
	const struct process *process = tasks_process(target->tasks, pid);
	int r = ptrace_access_recheck(&target->owner_check.owner, pid, tid, err);
	struct thread_facts facts;

	if (r == -ESRCH && process && process->alive)
		r = owner_check_any_thread(&target->owner_check.owner, pid, &facts, err);
	return r == -ESRCH ? 0 : r;
}

bool owner_check_admits(struct target *target, uint32_t pid, uint32_t tid)
{
	struct owner_check *owner_check = &target->owner_check;
	uintptr_t verdict = owner_check_verdict(owner_check, pid);
	struct error err;

	if (is_denial(verdict))
		return false;
	if (!owner_check->on)
		return true;

	if (verdict != ADMITTED + target->pass) {
		if (owner_check_look(target, pid, tid, &err) < 0) {
			if (err.reason == REASON_DENIED)
				error_format(&err, REASON_DENIED,
					     "after a setuid exec or a change of its own, %s",
					     err.message);
			owner_check_detach(target, pid, err.message);
			return false;
		}
		table_put(&owner_check->verdicts, pid,
			  (void *)(uintptr_t)(ADMITTED + target->pass));
	}
	owner_check->recent_pid = pid;
	owner_check->recent_pass = target->pass;
	return true;
}

void owner_check_fork(struct target *target, uint32_t parent, uint32_t pid)
{
	if (is_denial(owner_check_verdict(&target->owner_check, parent)))
		owner_check_deny(target, pid);
	else
		table_remove(&target->owner_check.verdicts, pid);
}

static bool is_spent(uint64_t pid, void *verdict, void *context)
{
	return (uintptr_t)verdict != DENIED;
}

void owner_check_prune(struct target *target)
{
	struct owner_check *owner_check = &target->owner_check;
	struct table part = { 0 };

	table_prune(&owner_check->verdicts, is_spent, NULL);
	table_next_part(&owner_check->verdicts, &owner_check->cursor, TABLE_PART, &part);
	table_for_each(slot, &part)
		if (kill((pid_t)slot->key, 0) < 0 && errno == ESRCH)
			slot->value = (void *)DENIED_AND_GONE;
}
