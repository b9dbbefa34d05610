// SPDX-License-Identifier: MIT
/*
 * starts PROGRAM [ROOT]: starts PROGRAM in every way that libc has, after a chroot to ROOT.
 * starts [- ...]: is such a program, and prints the variables that --heap sets.
 */
#define _GNU_SOURCE 1
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WAYS 13

#ifdef __GLIBC__
static int start(int way, char *path)
{
	char *name = strrchr(path, '/') + 1, *argv[] = { name, NULL };
	int status = 0;
	pid_t pid;

	setenv("PATH", strndup(path, (size_t)(name - path)), 1);
	if (way == 0)
		return execve(path, argv, environ);
	if (way == 1)
		return execv(path, argv);
	if (way == 2)
		return execvp(name, argv);
	if (way == 3)
		return execvpe(name, argv, environ);
	if (way == 4)
		return execl(path, name, NULL);
	if (way == 5)
		return execle(path, name, NULL, environ);
	if (way == 6)
		return execlp(name, name, NULL);
	if (way == 7)
		return fexecve(open(path, O_RDONLY), argv, environ);
	if (way == 8)
		return execveat(open(getenv("PATH"), O_RDONLY), name, argv, environ, 0);
	if (way == 9)
		return system(path); /* NOLINT(cert-env33-c) */
	if (way == 10)
		return pclose(popen(path, "w")); /* NOLINT(cert-env33-c) */
	return (way == 11 ? posix_spawn(&pid, path, NULL, NULL, argv, environ)
			  : posix_spawnp(&pid, name, NULL, NULL, argv, environ)) ||
	       wait(&status) < 0 || status;
}
#else
#define start(way, path) 1
#endif

int main(int argc, char **argv)
{
	int status = 0;

	if (argc == 1 || *argv[1] == '-')
		return !printf("%s %s\n", getenv("LD_PRELOAD") ?: "-",
			       getenv("DSD_HEAP") ? "log" : "-");
	if (argc > 2 && (chroot(argv[2]) || chdir("/")))
		return 1;
	for (int way = 0; way < WAYS && !status; way++) {
		if (!fork())
			_exit(start(way, argv[1]) != 0);
		wait(&status);
	}
	return status != 0;
}
