// SPDX-License-Identifier: MIT
/*
 * Serves the host's requests inside a guest, one at a time, over a virtio port.
 *
 * A request is a struct request and its payload. The reply is any number of chunks, each a positive
 * int32_t length and that many bytes, and then an int32_t status: 0 or -errno. qemu.py is the peer.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum op {
	OP_SPAWN, /* payload: a shell command; replies with a struct job */
	OP_WAIT, /* a: pid, b: milliseconds; replies with the wait status */
	OP_KILL, /* a, b: the arguments of kill() */
	OP_READ, /* payload: a path, a: an offset; replies with the contents from there */
	OP_WRITE, /* payload: a path, NUL, the contents; a: the mode of a new file */
	OP_CLOSE, /* a, b: the descriptors of a struct job */
};

struct request {
	int32_t op, a, b;
	uint32_t size;
};

/* The output stays in memory files of ours, which the host reads through /proc/self/fd. */
struct job {
	int32_t pid, out, err;
};

static int write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = write(fd, (const char *)data + done, size - done);

		if (n < 0)
			return -errno;
		done += n;
	}
	return 0;
}

static void port_receive(int port, void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = read(port, (char *)data + done, size - done);

		if (n <= 0)
			errx(1, "the host is gone");
		done += n;
	}
}

/* Sends a chunk, or with @size <= 0 the status that ends a reply. */
static void port_send(int port, const void *data, int32_t size)
{
	if (write_all(port, &size, sizeof(size)) || (size > 0 && write_all(port, data, size)))
		errx(1, "the host is gone");
}

/* The port appears some time after its driver has loaded, under a number that varies. */
static int port_open(void)
{
	for (;; usleep(10000)) {
		glob_t found;
		int port;

		if (glob("/dev/vport*", 0, NULL, &found))
			continue;
		port = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC);
		globfree(&found);
		if (port >= 0)
			return port;
	}
}

static int output_new(void)
{
	int fd = memfd_create("output", MFD_CLOEXEC);

	if (fd < 0 || fcntl(fd, F_SETFL, O_APPEND))
		err(1, "cannot hold a command's output");
	return fd;
}

static int do_spawn(int port, const char *command)
{
	struct job job = { .out = output_new(), .err = output_new() };

	job.pid = fork();
	if (job.pid < 0)
		err(1, "cannot fork");
	if (job.pid == 0) {
		char *env[] = { "PATH=/usr/local/bin:/usr/bin:/usr/sbin", "HOME=/tmp", NULL };

		if (setsid() < 0 || chdir("/tmp") || signal(SIGPIPE, SIG_DFL) == SIG_ERR ||
		    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) < 0 ||
		    dup2(job.out, STDOUT_FILENO) < 0 || dup2(job.err, STDERR_FILENO) < 0)
			err(127, "cannot set up a command");
		execle("/bin/sh", "sh", "-c", command, NULL, env);
		err(127, "cannot run /bin/sh");
	}
	port_send(port, &job, sizeof(job));
	return 0;
}

static int do_wait(int port, pid_t pid, int milliseconds)
{
	struct pollfd exited = { .fd = pidfd_open(pid, 0), .events = POLLIN };
	int32_t status;
	int ready;

	if (exited.fd < 0)
		return -errno;
	ready = poll(&exited, 1, milliseconds);
	close(exited.fd);
	if (ready <= 0)
		return -ETIMEDOUT;
	if (waitpid(pid, &status, 0) < 0)
		return -errno;
	port_send(port, &status, sizeof(status));
	return 0;
}

static int do_read(int port, const char *path, off_t offset)
{
	static char buffer[1 << 18];
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t n;
	int r;

	if (fd < 0)
		return -errno;
	if (offset)
		lseek(fd, offset, SEEK_SET);
	while ((n = read(fd, buffer, sizeof(buffer))) > 0)
		port_send(port, buffer, (int32_t)n);
	r = n < 0 ? -errno : 0;
	close(fd);
	return r;
}

static int do_write(char *path, size_t size, mode_t mode)
{
	size_t skip = strlen(path) + 1;
	int fd, r;

	/* A folder that cannot be made shows as the failure of open(). */
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}
	fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
	if (fd < 0)
		return -errno;
	r = write_all(fd, path + skip, size - skip);
	close(fd);
	return r;
}

static int serve(int port, const struct request *request, char *payload)
{
	switch (request->op) {
	case OP_SPAWN:
		return do_spawn(port, payload);
	case OP_WAIT:
		return do_wait(port, request->a, request->b);
	case OP_KILL:
		return kill(request->a, request->b) ? -errno : 0;
	case OP_READ:
		return do_read(port, payload, request->a);
	case OP_WRITE:
		return do_write(payload, request->size, request->a);
	case OP_CLOSE:
		return close(request->a) || close(request->b) ? -errno : 0;
	default:
		return -ENOSYS;
	}
}

int main(void)
{
	int port = port_open();

	port_send(port, NULL, 0); /* tells the host that the guest is up */
	for (;;) {
		struct request request;
		char *payload;

		port_receive(port, &request, sizeof(request));
		payload = calloc(1, (size_t)request.size + 1);
		if (!payload)
			err(1, "cannot hold a request of %u bytes", request.size);
		port_receive(port, payload, request.size);
		port_send(port, NULL, serve(port, &request, payload));
		free(payload);
	}
}
