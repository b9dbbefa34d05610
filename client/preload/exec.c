// SPDX-License-Identifier: MIT
/*
 * The ways to start a program. A dynamic linker that cannot load this library prints a warning or
 * gives up, so such a program gets the environment that it would have had without dsctl.
 */
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>

#include "preload/private.h"
#include "preload/program.h"

#define PRELOAD "LD_PRELOAD="

/* They are looked up at the start, since dlsym() takes a lock that a fork may have left taken. */
#define HOOKS(X)        \
	X(execv)        \
	X(execve)       \
	X(execvp)       \
	X(execvpe)      \
	X(execveat)     \
	X(fexecve)      \
	X(posix_spawn)  \
	X(posix_spawnp) \
	X(system)       \
	X(popen)

static struct {
#define X(name) __typeof__(name) *name;
	HOOKS(X)
#undef X
} next;

static const char *own_path;

void exec_start(void)
{
	Dl_info own;

#define X(name) next.name = dlsym(RTLD_NEXT, #name);
	HOOKS(X)
#undef X
	/* Before glibc 2.36, dlsym() gives the old versions, which run any text as a script. */
	if (next.posix_spawn == dlvsym(RTLD_NEXT, "posix_spawn", "GLIBC_2.2.5"))
		next.posix_spawn = dlvsym(RTLD_NEXT, "posix_spawn", "GLIBC_2.15");
	if (next.posix_spawnp == dlvsym(RTLD_NEXT, "posix_spawnp", "GLIBC_2.2.5"))
		next.posix_spawnp = dlvsym(RTLD_NEXT, "posix_spawnp", "GLIBC_2.15");
	own_path = dladdr(&next, &own) ? own.dli_fname : HEAP_LIBRARY;
}

static bool names_library(const char *variable)
{
	return startswith(variable, PRELOAD) && strstr(variable, own_path);
}

/* How many words the environment takes without the library; 0 if @path can have it as it is. */
static size_t words_to_copy(const char *path, bool search, char *const *variables)
{
	const int saved = errno;
	const size_t room = search ? program_room(path) : 0;
	const struct heap_log *log;
	size_t n = 0, text = 0;

	hooks_start();
	log = writer_log();
	for (; variables && variables[n]; n++)
		text += names_library(variables[n]) ? strlen(variables[n]) + 1 : 0;
	/* Another root or user may not reach the library. */
	if (text && log && !access(own_path, R_OK) &&
	    !program_obstacle(search ? program_find(path, alloca(room), room) : path, log->linker))
		text = 0;
	errno = saved;
	return text ? n + 2 + text / sizeof(char *) : 0;
}

/* Cuts the library and one separator out of a variable. Returns whether that leaves a value. */
static bool cut_library(char *variable)
{
	for (char *start, *end; (start = strstr(variable, own_path));) {
		end = start + strlen(own_path);
		if (*end)
			end++;
		else if (start > variable + strlen(PRELOAD))
			start--;
		memmove(start, end, strlen(end) + 1);
	}
	return variable[strlen(PRELOAD)];
}

static char **copy_without_library(char *const *variables, char **copy)
{
	size_t n = 0;
	char *text;

	while (variables[n])
		n++;
	text = (char *)(copy + n + 1);
	for (n = 0; *variables; variables++) {
		if (names_library(*variables)) {
			copy[n] = text;
			text = stpcpy(text, *variables) + 1;
			n += cut_library(copy[n]);
		} else if (!startswith(*variables, HEAP_LOG_VARIABLE "=")) {
			copy[n++] = *variables;
		}
	}
	copy[n] = NULL;
	return copy;
}

/* Makes @envp right for the program at @path. A child of vfork() cannot call malloc. */
#define ADAPT(envp, path, search)                                                          \
	do {                                                                               \
		const size_t words = words_to_copy(path, search, envp);                    \
                                                                                           \
		if (words)                                                                 \
			envp = copy_without_library(envp, alloca(words * sizeof(char *))); \
	} while (0)

EXPORT int execve(const char *path, char *const argv[], char *const envp[])
{
	ADAPT(envp, path, false);
	return next.execve(path, argv, envp);
}

EXPORT int execvpe(const char *file, char *const argv[], char *const envp[])
{
	ADAPT(envp, file, true);
	return next.execvpe(file, argv, envp);
}

EXPORT int execveat(int fd, const char *path, char *const argv[], char *const envp[], int flags)
{
	char whole[PATH_MAX];

	snprintf(whole, sizeof(whole), "/proc/self/fd/%d%s%s", fd, *path ? "/" : "", path);
	ADAPT(envp, fd == AT_FDCWD || *path == '/' ? path : whole, false);
	return next.execveat(fd, path, argv, envp, flags);
}

EXPORT int fexecve(int fd, char *const argv[], char *const envp[])
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	ADAPT(envp, path, false);
	return next.fexecve(fd, argv, envp);
}

/* Where nothing changes, the call stays the same, since another preloaded library may hook it. */
EXPORT int execv(const char *path, char *const argv[])
{
	char *const *own = environ, *const *envp = own;

	ADAPT(envp, path, false);
	return envp == own ? next.execv(path, argv) : next.execve(path, argv, envp);
}

EXPORT int execvp(const char *file, char *const argv[])
{
	char *const *own = environ, *const *envp = own;

	ADAPT(envp, file, true);
	return envp == own ? next.execvp(file, argv) : next.execvpe(file, argv, envp);
}

/* Without @run, the environment follows the arguments. */
static int exec_list(__typeof__(execv) *run, const char *path, const char *first, va_list args)
{
	size_t n = 1;
	va_list counted;
	char **argv;

	va_copy(counted, args);
	for (const char *arg = first; arg; arg = va_arg(counted, char *))
		n++;
	va_end(counted);
	argv = alloca(n * sizeof(*argv));
	for (size_t i = 0; i < n; i++)
		argv[i] = i ? va_arg(args, char *) : (char *)first;
	return run ? run(path, argv) : execve(path, argv, va_arg(args, char **));
}

#define LISTED(name, run)                                         \
	EXPORT int name(const char *path, const char *first, ...) \
	{                                                         \
		va_list args;                                     \
		int r;                                            \
                                                                  \
		va_start(args, first);                            \
		r = exec_list(run, path, first, args);            \
		va_end(args);                                     \
		return r;                                         \
	}

LISTED(execl, execv)
LISTED(execle, NULL)
LISTED(execlp, execvp)

#define SPAWN(name, search)                                                                      \
	EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions, \
			const posix_spawnattr_t *attributes, char *const argv[],                 \
			char *const envp[])                                                      \
	{                                                                                        \
		ADAPT(envp, path, search);                                                       \
		return next.name(pid, path, actions, attributes, argv, envp);                    \
	}

SPAWN(posix_spawn, false)
SPAWN(posix_spawnp, true)

/* These two give the shell `environ`. Other threads may read it, so it is replaced, for good. */
static void adapt_for_shell(void)
{
	const size_t words = words_to_copy("/bin/sh", false, environ);
	char **copy = words ? calloc(words, sizeof(*copy)) : NULL;

	if (copy)
		environ = copy_without_library(environ, copy);
}

EXPORT int system(const char *command)
{
	adapt_for_shell();
	return next.system(command);
}

EXPORT FILE *popen(const char *command, const char *mode)
{
	adapt_for_shell();
	return next.popen(command, mode);
}
