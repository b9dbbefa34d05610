/* SPDX-License-Identifier: MIT */
/* The files under /proc/PID belong to the process's user while it is dumpable, and else to root. */
#include "access/ptrace_access.h"

#include <signal.h>
#include <sys/stat.h>

#include "access/namespace.h"

/* The real, effective, saved and file-system id. */
static bool ids_equal(const char *ids, unsigned long id)
{
	char *end;

	for (int i = 0; ids && i < 4; i++, ids = end)
		if (strtoul(ids, &end, 10) != id || end == ids)
			return false;
	return ids;
}

/* A process in a message. Its pid is that of the owner's namespace, or is left out. */
struct process_name {
	char s[24];
};

static struct process_name process_name(uint32_t pid)
{
	struct process_name name = { "the process" };

	if (pid)
		snprintf(name.s, sizeof(name.s), "process %u", pid);
	return name;
}

static int ptrace_access_failed(int code, uint32_t pid, struct error *err)
{
	if (code == -ENOENT || code == -ESRCH)
		return error_set(err, -ESRCH, REASON_NOT_FOUND,
				 "there is no %s, or it has exited; check the pid",
				 pid ? process_name(pid).s : "such process");
	if (code == -EACCES || code == -EPERM)
		return error_set(err, -EACCES, REASON_DENIED,
				 "dsd itself may not look at %s; run dsd as root, or with "
				 "CAP_SYS_PTRACE",
				 process_name(pid).s);
	return error_set(err, code, REASON_FAILED, "cannot look at %s: %s", process_name(pid).s,
			 strerror(-code));
}

static int ptrace_access_refuse(uint32_t pid, const char *why, struct error *err)
{
	return error_set(err, -EACCES, REASON_DENIED, "%s %s, so only root may sample it",
			 process_name(pid).s, why);
}

int ptrace_access_check(const struct peer *owner, uint32_t pid, uint32_t tid,
			struct thread_facts *ret, struct error *err)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	CLEANUP(closep) int thread = -1;
	const char *status, *state, *tgid, *capabilities;
	uid_t file_owner = 0;
	int r;

	thread = task_open(pid, tid, &text, &file_owner);
	status = buf_string(&text);
	if (owner && owner->pid_depth)
		pid = status_id(status, "\nNStgid:", owner->pid_depth);
	if (thread < 0)
		return ptrace_access_failed(thread, pid, err);

	state = status_value(status, "\nState:\t");
	tgid = status_value(status, "\nTgid:\t");
	capabilities = status_value(status, "\nCapPrm:\t");
	if (!state || !tgid || !capabilities)
		return ptrace_access_failed(-EBADMSG, pid, err);
	*ret = (struct thread_facts){ (uint32_t)strtoul(tgid, NULL, 10), strchr("RD", *state) };
	if (strchr("ZX", *state))
		return ptrace_access_failed(-ESRCH, pid, err);
	if (!owner)
		return 0;

	if (!ids_equal(status_value(status, "\nUid:\t"), owner->uid))
		return ptrace_access_refuse(pid, "belongs to another user", err);
	if (!ids_equal(status_value(status, "\nGid:\t"), owner->gid))
		return ptrace_access_refuse(pid, "runs with another group id than yours", err);
	if (strtoull(capabilities, NULL, 16) & ~owner->capabilities)
		return ptrace_access_refuse(pid, "holds capabilities", err);
	/* An exiting thread gives up its memory first, and its files then belong to root. */
	if (!status_value(status, "\nVmSize:\t"))
		return ptrace_access_failed(-ESRCH, pid, err);
	if (file_owner != owner->uid)
		return ptrace_access_refuse(pid, "is not dumpable", err);

	r = namespace_is_within(thread, "ns/user", owner->user_ns);
	/* For a thread that has just exited, that link gives EACCES and not ENOENT. */
	if (r == -EACCES && tgkill((pid_t)ret->pid, (pid_t)tid, 0) < 0 && errno == ESRCH)
		r = -ESRCH;
	if (r < 0)
		return ptrace_access_failed(r, pid, err);
	if (!r)
		return ptrace_access_refuse(pid, "is outside your user namespace", err);
	if (owner->pid_depth && !namespace_is_within(thread, "ns/pid", owner->pid_ns))
		return ptrace_access_refuse(0, "is outside your pid namespace", err);
	return 0;
}

int ptrace_access_recheck(const struct peer *owner, uint32_t pid, uint32_t tid, struct error *err)
{
	struct thread_facts facts;
	char path[64];
	struct stat st;

	snprintf(path, sizeof(path), "/proc/%u/task/%u/status", pid, tid);
	if (owner->uid && stat(path, &st) == 0 && st.st_uid == owner->uid)
		return 0;
	return ptrace_access_check(owner, pid, tid, &facts, err);
}
