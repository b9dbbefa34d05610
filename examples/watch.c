// SPDX-License-Identifier: MIT
/*
 * Prints the data address and the latency of each sample of a session, through libdsd.
 *
 *   cc watch.c $(pkg-config --cflags --libs libdsd) -o watch && ./watch SESSION
 */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include <dsd.h>

static void print_record(const struct dsd_record *record)
{
	uint64_t addr, latency, produced;

	if (dsd_record_get_type(record) == DSD_RECORD_END &&
	    dsd_record_get_uint(record, "produced", &produced) == 0)
		printf("produced %" PRIu64 "\n", produced);
	if (dsd_record_get_uint(record, "addr", &addr) < 0)
		return;
	if (dsd_record_get_uint(record, "latency", &latency) == 0)
		printf("0x%" PRIx64 " %" PRIu64 "\n", addr, latency);
	else
		printf("0x%" PRIx64 " -\n", addr); /* absent is not zero */
}

static int watch(struct dsd_client *client, const char *params)
{
	const struct dsd_record *record;
	int r = dsd_client_connect(client, NULL);

	if (r == 0)
		r = dsd_client_watch(client, params);
	if (r < 0)
		return r;

	/* A timeout of -1 would do the waiting; this is how it fits into an event loop. */
	while ((r = dsd_client_next(client, 0, &record)) > 0 || r == -EAGAIN) {
		struct pollfd readable = { dsd_client_fd(client), POLLIN, 0 };

		if (r > 0) {
			print_record(record);
		} else {
			fflush(stdout);
			poll(&readable, 1, -1);
		}
	}
	return r;
}

int main(int argc, char **argv)
{
	struct dsd_client *client;
	char params[256];
	int r;

	/* The name goes into JSON as it is. */
	if (argc != 2 || strlen(argv[1]) > 200 || strpbrk(argv[1], "\"\\")) {
		fprintf(stderr, "usage: %s SESSION\n", argv[0]);
		return 2;
	}
	snprintf(params, sizeof(params), "{\"name\":\"%s\"}", argv[1]);

	if (dsd_client_new(&client) < 0)
		return 1;
	r = watch(client, params);
	if (r < 0)
		fprintf(stderr, "%s\n", dsd_client_error(client));
	dsd_client_free(client);
	return r < 0;
}
