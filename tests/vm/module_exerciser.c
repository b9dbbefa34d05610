// SPDX-License-Identifier: MIT
/*
 * module_exerciser NEW_FOLDER: makes system calls for the tests on the host, which judge them.
 *
 * Reads a batch of commands, one a line, from the FIFO "requests", then writes a line for each to
 * the FIFO "replies": its result, if any, and its errno. A session is its file descriptor.
 *
 *	open				-> fd
 *	close FD			unmaps the rings too
 *	ioctl FD REQUEST HEX		with a pointer to these bytes -> the bytes afterwards
 *	ioctl_value FD REQUEST VALUE
 *	bitmap HEX			puts the bytes at BITMAP_ADDRESS
 *	map FD CPU BYTES OFFSET FLAGS
 *	header FD CPU			-> the ring's header
 *	store FD CPU OFFSET VALUE	a word into the mapping
 *	poll FD				-> revents, without waiting
 *	consume FD			appends the frames of each ring to a file
 *	file FD CPU			-> its descriptor
 *	pump FD OFFSET LEAST MS		consumes until that word of the headers sums to LEAST. Waits
 *					in poll(), and flushes after MS without news, unless 0
 *	insmod PATH PARAMETERS		separated by commas
 *	rmmod NAME
 *	pause MICROSECONDS
 *	perf_open			counts this process's cycles through perf -> fd
 */
#include "abi/dsd_abi.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define BITMAP_ADDRESS 0x10000000UL
#define MAX_FDS 64
#define MAX_CPUS 4
#define MAX_WORDS 6
#define PUMP_SECONDS 240

static struct ring {
	struct dsd_ring_header *header;
	size_t bytes;
	FILE *file;
} rings[MAX_FDS][MAX_CPUS];

static unsigned char *bitmap;

static size_t hex_read(const char *text, unsigned char *bytes, size_t room)
{
	size_t size = 0;

	for (; size < room && text[0] && text[1]; text += 2)
		bytes[size++] = strtoul((char[]){ text[0], text[1], 0 }, NULL, 16);
	return size;
}

static void hex_write(FILE *out, const void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		fprintf(out, "%02x", ((const unsigned char *)bytes)[i]);
}

static int ring_map(int fd, unsigned int cpu, size_t bytes, off_t offset, int flags)
{
	void *map = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, offset);

	if (map == MAP_FAILED)
		return -1;
	rings[fd][cpu] = (struct ring){ map, bytes, tmpfile() };
	return rings[fd][cpu].file ? 0 : -1;
}

static void ring_consume(struct ring *ring)
{
	uint64_t head = __atomic_load_n(&ring->header->head, __ATOMIC_ACQUIRE);
	uint64_t tail = ring->header->tail, size = ring->bytes - DSD_RING_DATA;

	while (tail < head) {
		uint64_t at = tail % size,
			 bytes = head - tail < size - at ? head - tail : size - at;

		fwrite((char *)ring->header + DSD_RING_DATA + at, 1, bytes, ring->file);
		tail += bytes;
	}
	__atomic_store_n(&ring->header->tail, tail, __ATOMIC_RELEASE);
	if (fflush(ring->file))
		err(1, "cannot save a ring");
}

/* Returns the sum of the word at @offset of the headers. */
static uint64_t session_consume(int fd, size_t offset)
{
	uint64_t sum = 0;

	for (struct ring *ring = rings[fd]; ring < rings[fd] + MAX_CPUS; ring++) {
		if (ring->header) {
			sum += ((volatile uint64_t *)ring->header)[offset / 8];
			ring_consume(ring);
		}
	}
	return sum;
}

static int session_pump(int fd, size_t offset, uint64_t least, int milliseconds)
{
	time_t deadline = time(NULL) + PUMP_SECONDS;

	while (session_consume(fd, offset) < least) {
		struct pollfd ready = { .fd = fd, .events = POLLIN };

		if (!poll(&ready, 1, milliseconds ?: PUMP_SECONDS * 1000 + 1000) &&
		    ioctl(fd, DSD_IOC_FLUSH, 0))
			return -1;
		errno = ready.revents & POLLERR ? EIO : ETIMEDOUT;
		if (ready.revents & POLLERR || time(NULL) > deadline)
			return -1;
	}
	return 0;
}

static int session_close(int fd)
{
	for (struct ring *ring = rings[fd]; ring < rings[fd] + MAX_CPUS; ring++) {
		if (ring->header && (munmap(ring->header, ring->bytes) || fclose(ring->file)))
			return -1;
		ring->header = NULL;
	}
	return close(fd);
}

static int session_ioctl(int fd, unsigned long request, const char *hex, FILE *out)
{
	unsigned char bytes[1024];
	size_t size = hex_read(hex, bytes, sizeof(bytes));
	int r = ioctl(fd, request, bytes), error = errno;

	hex_write(out, bytes, size);
	errno = error;
	return r;
}

static int module_load(const char *path, char *parameters)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC), r, error;

	if (fd < 0)
		return -1;
	for (char *comma = parameters; (comma = strchr(comma, ','));)
		*comma = ' ';
	r = (int)syscall(SYS_finit_module, fd, parameters, 0);
	error = errno;
	close(fd);
	errno = error;
	return r;
}

/* Returns a negative number and sets errno on failure. */
static int command_run(char **word, const uint64_t *n, FILE *out)
{
	int fd = (int)(n[1] % MAX_FDS), r;
	struct ring *ring = &rings[fd][n[2] % MAX_CPUS];
	struct pollfd ready = { .fd = fd, .events = POLLIN };

	if (!strcmp(word[0], "open")) {
		r = open(DSD_DEVICE_PATH, O_RDWR | O_CLOEXEC);
		return r < 0 ? r : fprintf(out, "%d", r);
	}
	if (!strcmp(word[0], "close"))
		return session_close(fd);
	if (!strcmp(word[0], "ioctl"))
		return session_ioctl(fd, n[2], word[3], out);
	if (!strcmp(word[0], "ioctl_value"))
		return ioctl(fd, n[2], n[3]);
	if (!strcmp(word[0], "bitmap"))
		return (int)hex_read(word[1], memset(bitmap, 0, 4096), 4096);
	if (!strcmp(word[0], "map"))
		return ring_map(fd, n[2] % MAX_CPUS, n[3], (off_t)n[4], (int)n[5]);
	if (!strcmp(word[0], "poll"))
		return poll(&ready, 1, 0) < 0 ? -1 : fprintf(out, "%d", ready.revents);
	if (!strcmp(word[0], "pump"))
		return session_pump(fd, n[2], n[3], (int)n[4]);
	if (!strcmp(word[0], "insmod"))
		return module_load(word[1], word[2]);
	if (!strcmp(word[0], "rmmod"))
		return (int)syscall(SYS_delete_module, word[1], O_NONBLOCK);
	if (!strcmp(word[0], "pause"))
		return usleep(n[1]);
	if (!strcmp(word[0], "perf_open")) {
		r = (int)syscall(SYS_perf_event_open,
				 &(struct perf_event_attr){ .size = PERF_ATTR_SIZE_VER0 }, 0, -1,
				 -1, 0);
		return r < 0 ? r : fprintf(out, "%d", r);
	}

	if (!strcmp(word[0], "consume"))
		session_consume(fd, 0);
	else if (!strcmp(word[0], "header") && ring->header)
		hex_write(out, ring->header, sizeof(*ring->header));
	else if (!strcmp(word[0], "file") && ring->header)
		fprintf(out, "%d", fileno(ring->file));
	else if (!strcmp(word[0], "store") && ring->header)
		((volatile uint64_t *)ring->header)[n[3] / 8] = n[4];
	else
		errx(1, "bad command: %s", word[0]);
	return 0;
}

static void line_run(char *line, FILE *out)
{
	char *word[MAX_WORDS];
	uint64_t n[MAX_WORDS];
	int error;

	for (int i = 0; i < MAX_WORDS; i++) {
		word[i] = strsep(&line, " ") ?: "";
		n[i] = strtoull(word[i], NULL, 10);
	}
	error = command_run(word, n, out) < 0 ? errno : 0;
	fprintf(out, " %d\n", error);
}

static void batch_run(void)
{
	char *batch = NULL, *replies = NULL;
	size_t room = 0, size = 0;
	FILE *in = fopen("requests", "re"), *out = open_memstream(&replies, &size);

	if (!in || !out || getdelim(&batch, &room, '\0', in) < 0 || fclose(in))
		err(1, "cannot read the requests");
	for (char *rest = batch; rest;)
		line_run(strsep(&rest, "\n"), out);
	if (fclose(out))
		err(1, "cannot hold the replies");

	out = fopen("replies", "we");
	if (!out || fwrite(replies, 1, size, out) != size || fclose(out))
		err(1, "cannot write the replies");
	free(replies);
	free(batch);
}

int main(int argc, char **argv)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the host puts this address in its requests. */
	bitmap = mmap((void *)BITMAP_ADDRESS, 4096, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	if (bitmap == MAP_FAILED)
		err(1, "cannot map the bitmap");
	if (argc != 2 || mkdir(argv[1], 0700) || chdir(argv[1]) || mkfifo("requests", 0600) ||
	    mkfifo("replies", 0600) || puts("ready") < 0 || fflush(stdout))
		err(1, "cannot make the FIFOs");
	for (;;)
		batch_run();
}
