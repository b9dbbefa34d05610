/* SPDX-License-Identifier: MIT */
#include "input/exec_stop.h"

#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "arch/arch.h"
#include "base/file.h"

static int ptrace_error(struct error *err)
{
	return error_set(
		err, -errno, REASON_FAILED,
		"cannot hold the command to look up a breakpoint's name: ptrace: %s; start "
		"it yourself and use -p",
		strerror(errno));
}

int exec_stop_attach(struct exec_stop *stop, pid_t pid, struct error *err)
{
	if (ptrace(PTRACE_SEIZE, pid, 0, PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL) < 0)
		return ptrace_error(err);
	*stop = (struct exec_stop){ .pid = pid };
	return 0;
}

/* Runs to the next exec or SIGTRAP, passing other signals on. Returns the ptrace event, if any. */
static int exec_stop_run(struct exec_stop *stop, struct error *err)
{
	int status, event;

	for (long number = 0;; number = event ? 0 : WSTOPSIG(status)) {
		if (stop->stopped && ptrace(PTRACE_CONT, stop->pid, 0, number) < 0 &&
		    errno != ESRCH)
			return ptrace_error(err);
		if (TEMP_FAILURE_RETRY(waitpid(stop->pid, &status, __WALL)) < 0 ||
		    !WIFSTOPPED(status)) {
			*stop = (struct exec_stop){ 0 };
			return error_set(err, -ECHILD, REASON_FAILED,
					 "the command ended before its program began");
		}

		stop->stopped = true;
		event = status >> 16;
		if (event == PTRACE_EVENT_EXEC || (!event && WSTOPSIG(status) == SIGTRAP))
			return event;
	}
}

int exec_stop_await_exec(struct exec_stop *stop, struct error *err)
{
	int r;

	while ((r = exec_stop_run(stop, err)) == 0)
		;
	return MIN(r, 0);
}

/* 0 if unknown. */
static uint64_t entry_point(pid_t pid, size_t word_size)
{
	CLEANUP(buf_done) struct buf auxv = { 0 };
	uint64_t key = 0, value = 0;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/auxv", pid);
	if (file_read(AT_FDCWD, path, 64 * KIB, &auxv) < 0)
		return 0;
	for (size_t at = 0; key != AT_ENTRY && at + 2 * word_size <= auxv.len;
	     at += 2 * word_size) {
		memcpy(&key, auxv.data + at, word_size);
		memcpy(&value, auxv.data + at + word_size, word_size);
	}
	return key == AT_ENTRY ? value : 0;
}

/* With a trap instruction, since a debug register that ptrace has used stays taken. */
int exec_stop_await_entry(struct exec_stop *stop, struct error *err)
{
	pid_t pid = stop->pid;
	uint64_t entry;
	long word;
	int r = arch_word_size(pid);

	if (r < 0)
		return ptrace_error(err);
	entry = entry_point(pid, r);
	errno = 0;
	word = ptrace(PTRACE_PEEKTEXT, pid, entry, 0);
	if (errno || ptrace(PTRACE_POKETEXT, pid, entry, arch_with_trap(word)) < 0)
		return ptrace_error(err);

	do {
		/* After another exec the trap is gone, and the command is stopped all the same. */
		r = exec_stop_run(stop, err);
		if (r != 0)
			return MIN(r, 0);
		r = arch_rewind_trap(pid, entry);
	} while (r == 0);

	return r < 0 || ptrace(PTRACE_POKETEXT, pid, entry, word) < 0 ? ptrace_error(err) : 0;
}

void exec_stop_release(struct exec_stop *stop)
{
	if (stop->pid && ptrace(PTRACE_DETACH, stop->pid, 0, 0) == 0)
		*stop = (struct exec_stop){ 0 };
}

/* Its parent can reap it only after we have seen it die. */
void exec_stop_done(struct exec_stop *stop)
{
	int status;

	if (!stop->pid)
		return;
	kill(stop->pid, SIGKILL);
	while (TEMP_FAILURE_RETRY(waitpid(stop->pid, &status, __WALL)) > 0 && WIFSTOPPED(status))
		;
	*stop = (struct exec_stop){ 0 };
}
