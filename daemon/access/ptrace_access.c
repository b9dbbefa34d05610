/* SPDX-License-Identifier: MIT */
/* The files under /proc/PID belong to the process's user while it is dumpable, and else to root. */
#include "access/ptrace_access.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/file.h"

#define STATUS_MAX MIB /* it lists up to 65,536 groups */

/* The kernel escapes newlines in the thread's name, so no line can be forged. */
static const char *status_value(const char *status, const char *key)
{
	const char *at = strstr(status, key);

	return at ? at + strlen(key) : NULL;
}

/* The real, effective, saved and file-system id. */
static bool ids_equal(const char *ids, unsigned long id)
{
	char *end;

	for (int i = 0; ids && i < 4; i++, ids = end)
		if (strtoul(ids, &end, 10) != id || end == ids)
			return false;
	return ids;
}

/* 1 if the thread's user namespace is @user_ns or below it, 0 if not, or -errno. */
static int in_user_namespace(int thread, ino_t user_ns)
{
	CLEANUP(closep) int fd = openat(thread, "ns/user", O_RDONLY | O_CLOEXEC);
	struct stat st;

	while (fd >= 0 && fstat(fd, &st) == 0) {
		int parent;

		if (st.st_ino == user_ns)
			return 1;
		parent = ioctl(fd, NS_GET_PARENT);
		if (parent < 0)
			return errno == EPERM ? 0 : -errno;
		close(fd);
		fd = parent;
	}
	return -errno;
}

static int ptrace_access_failed(int code, uint32_t pid, struct error *err)
{
	if (code == -ENOENT || code == -ESRCH)
		return error_set(err, -ESRCH, REASON_NOT_FOUND,
				 "there is no process %u, or it has exited; check the pid", pid);
	if (code == -EACCES || code == -EPERM)
		return error_set(err, -EACCES, REASON_DENIED,
				 "dsd itself may not look at process %u; run dsd as root, or with "
				 "CAP_SYS_PTRACE",
				 pid);
	return error_set(err, code, REASON_FAILED, "cannot look at process %u: %s", pid,
			 strerror(-code));
}

static int ptrace_access_refuse(uint32_t pid, const char *why, struct error *err)
{
	return error_set(err, -EACCES, REASON_DENIED, "process %u %s, so only root may sample it",
			 pid, why);
}

int ptrace_access_check(const struct peer *owner, uint32_t pid, uint32_t tid,
			struct thread_facts *ret, struct error *err)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	CLEANUP(closep) int thread = -1;
	const char *status, *state, *tgid, *capabilities;
	char path[48];
	struct stat st;
	int r;

	snprintf(path, sizeof(path), "/proc/%u/task/%u", pid, tid);
	thread = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (thread < 0 || fstatat(thread, "status", &st, 0) < 0)
		return ptrace_access_failed(-errno, pid, err);
	r = file_read(thread, "status", STATUS_MAX, &text);
	if (r < 0)
		return ptrace_access_failed(r, pid, err);

	status = buf_string(&text);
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
	if (strtoull(capabilities, NULL, 16))
		return ptrace_access_refuse(pid, "holds capabilities", err);
	/* An exiting thread gives up its memory first, and its files then belong to root. */
	if (!status_value(status, "\nVmSize:\t"))
		return ptrace_access_failed(-ESRCH, pid, err);
	if (st.st_uid != owner->uid)
		return ptrace_access_refuse(pid, "is not dumpable", err);

	r = in_user_namespace(thread, owner->user_ns);
	/* For a thread that has just exited, that link gives EACCES and not ENOENT. */
	if (r == -EACCES && tgkill((pid_t)ret->pid, (pid_t)tid, 0) < 0 && errno == ESRCH)
		r = -ESRCH;
	if (r < 0)
		return ptrace_access_failed(r, pid, err);
	return r ? 0 : ptrace_access_refuse(pid, "is outside your user namespace", err);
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
