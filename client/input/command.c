// SPDX-License-Identifier: MIT
/*
 * dsctl forks a keeper, and the keeper forks the command. The keeper adopts the command's orphans
 * and holds one end of a socket to dsctl. When that closes, however dsctl exited, it ends
 * every descendant. If the command exits first, the keeper exits with its status, and leaves alone
 * what the command chose to leave running. All three stay in the terminal's process group.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/table.h"
#include "input/command.h"
#include "ui/diag.h"

#define GRACE_NS (2 * NS_PER_S) /* from SIGTERM to SIGKILL, and from that to giving up */
#define SWEEP_MS 20

struct keeper {
	pid_t child; /* 0 once it is reaped */
	int status;
	int exits; /* a signalfd for SIGCHLD */
	struct table warned; /* the pids that were sent SIGTERM */
};

static bool receive(int fd, void *data, size_t len)
{
	return TEMP_FAILURE_RETRY(recv(fd, data, len, MSG_WAITALL)) == (ssize_t)len;
}

static int shell_status(int status)
{
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static void redirect(enum command_io io)
{
	int null;

	if (io == COMMAND_IO_STDERR)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	if (io != COMMAND_IO_NULL)
		return;
	null = open("/dev/null", O_RDWR | O_CLOEXEC);
	for (int fd = STDIN_FILENO; null >= 0 && fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
}

static _Noreturn void child_run(char **argv, enum command_io io, int exec_fd)
{
	char go;
	int code;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	redirect(io);
	if (!receive(exec_fd, &go, 1))
		_exit(EXIT_FAILURE);
	execvp(argv[0], argv);
	code = errno;
	send(exec_fd, &code, sizeof(code), MSG_NOSIGNAL);
	_exit(code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

/* Returns whether any child is left. */
static bool keeper_reap(struct keeper *keeper)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	while (read(keeper->exits, &info, sizeof(info)) > 0)
		;
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		if (pid == keeper->child) {
			keeper->child = 0;
			keeper->status = status;
		}
	return pid == 0;
}

static void keeper_signal(struct keeper *keeper, pid_t pid, int number)
{
	if (number == SIGTERM && table_get(&keeper->warned, (uint64_t)pid))
		return;
	table_put(&keeper->warned, (uint64_t)pid, keeper);
	kill(pid, number);
	kill(pid, SIGCONT);
}

/*
 * Signals the keeper's own children, whose pids cannot be reused until it reaps them. When one
 * dies, the keeper adopts its children. /proc may be another pid namespace's, so waitid() confirms
 * each.
 */
static void keeper_sweep(struct keeper *keeper, int number)
{
	CLEANUP(buf_done) struct buf list = {};
	siginfo_t info;
	char *end;

	if (keeper->child)
		keeper_signal(keeper, keeper->child, number);
	if (file_read(AT_FDCWD, "/proc/thread-self/children", 16 * MIB, &list) < 0)
		return;
	for (const char *at = buf_string(&list);; at = end) {
		pid_t pid = (pid_t)strtol(at, &end, 10);

		if (pid <= 0)
			break;
		if (!waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT))
			keeper_signal(keeper, pid, number);
	}
}

static int keeper_end_all(struct keeper *keeper)
{
	uint64_t start = now_ns(), passed;

	while (keeper_reap(keeper) && (passed = now_ns() - start) < 2 * GRACE_NS) {
		keeper_sweep(keeper, passed < GRACE_NS ? SIGTERM : SIGKILL);
		poll(&(struct pollfd){ .fd = keeper->exits, .events = POLLIN }, 1, SWEEP_MS);
	}
	if (WIFSIGNALED(keeper->status) &&
	    (WTERMSIG(keeper->status) == SIGTERM || WTERMSIG(keeper->status) == SIGKILL))
		return 0;
	return shell_status(keeper->status);
}

static int keeper_watch(struct keeper *keeper, int keeper_fd)
{
	struct pollfd fds[] = { { keeper->exits, POLLIN }, { keeper_fd, POLLIN } };

	for (keeper_reap(keeper); keeper->child; keeper_reap(keeper)) {
		if (fds[1].revents)
			return keeper_end_all(keeper);
		poll(fds, ARRAY_SIZE(fds), keeper->exits < 0 ? SWEEP_MS : -1);
	}
	return shell_status(keeper->status);
}

/* Starts with every signal blocked and keeps it so. The command gets @mask and @on_child back. */
static _Noreturn void keeper_run(char **argv, enum command_io io, int keeper_fd, int exec_fd,
				 const sigset_t *mask, sighandler_t on_child)
{
	struct keeper keeper = {};
	sigset_t exits;
	pid_t told;

	prctl(PR_SET_CHILD_SUBREAPER, 1);
	keeper.child = fork();
	if (!keeper.child) {
		close(keeper_fd);
		signal(SIGCHLD, on_child);
		sigprocmask(SIG_SETMASK, mask, NULL);
		child_run(argv, io, exec_fd);
	}
	told = keeper.child < 0 ? -errno : keeper.child;
	send(keeper_fd, &told, sizeof(told), MSG_NOSIGNAL);
	if (told < 0)
		_exit(EXIT_FAILURE);

	/* Whoever reads dsctl's pipes must not have to wait for the keeper too. */
	prctl(PR_SET_NAME, "dsctl-keeper");
	close(exec_fd);
	dup2(keeper_fd, STDIN_FILENO);
	closefrom(STDOUT_FILENO);

	sigemptyset(&exits);
	sigaddset(&exits, SIGCHLD);
	keeper.exits = signalfd(-1, &exits, SFD_NONBLOCK);
	_exit(keeper_watch(&keeper, STDIN_FILENO));
}

static int make_pair(int *ours, int *theirs)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return -errno;
	*ours = pair[0];
	*theirs = pair[1];
	return 0;
}

static int command_fork(struct command *command, enum command_io io)
{
	CLEANUP(closep) int keeper_fd = -1, exec_fd = -1;
	sighandler_t on_child =
		signal(SIGCHLD, SIG_DFL); /* if it is ignored, wait() gives no status */
	sigset_t all, mask;
	int r = make_pair(&command->keeper_fd, &keeper_fd)
			?: make_pair(&command->exec_fd, &exec_fd);

	if (r < 0)
		return r;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &mask);
	command->keeper = fork();
	if (!command->keeper) {
		close(command->keeper_fd);
		close(command->exec_fd);
		for (char **variable = command->environment; variable && *variable; variable++)
			putenv(*variable);
		keeper_run(command->argv, io, keeper_fd, exec_fd, &mask, on_child);
	}
	r = command->keeper < 0 ? -errno : 0;
	sigprocmask(SIG_SETMASK, &mask, NULL);
	return r;
}

int command_new(struct command **ret, char **argv, char **environment, enum command_io io,
		struct error *err)
{
	CLEANUP(command_freep) struct command *command = malloc(sizeof(*command));
	int r;

	*command = (struct command){
		.argv = argv, .environment = environment, .keeper_fd = -1, .exec_fd = -1
	};
	r = command_fork(command, io);
	if (r >= 0)
		r = receive(command->keeper_fd, &command->pid, sizeof(command->pid)) ? command->pid
										     : -ECHILD;
	if (r < 0)
		return error_set(err, r, REASON_FAILED, "cannot start a process for %s: %s",
				 argv[0], strerror(-r));
	*ret = STEAL(command);
	return 0;
}

struct command *command_free(struct command *command)
{
	if (command)
		command_end(command);
	free(command);
	return NULL;
}

int command_release(struct command *command, struct error *err)
{
	CLEANUP(closep) int exec_fd = STEAL_FD(command->exec_fd);
	int code;

	send(exec_fd, "", 1, MSG_NOSIGNAL);
	if (!receive(exec_fd, &code, sizeof(code)))
		return 0;
	if (code == ENOENT)
		return error_set(
			err, -ECOMMAND_NOT_FOUND, REASON_NOT_FOUND, "cannot run %s: %s",
			command->argv[0],
			strchr(command->argv[0], '/')
				? strerror(code)
				: "not found in PATH; for a program here, write ./ before it");
	return error_set(err, -ECOMMAND_CANNOT_RUN, REASON_FAILED, "cannot run %s: %s",
			 command->argv[0], strerror(code));
}

int command_end(struct command *command)
{
	int status;

	closep(&command->exec_fd);
	closep(&command->keeper_fd);
	if (command->keeper > 0 && TEMP_FAILURE_RETRY(waitpid(command->keeper, &status, 0)) > 0)
		command->status = shell_status(status);
	command->keeper = 0;
	return command->status;
}
