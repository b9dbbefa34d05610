// SPDX-License-Identifier: MIT
/*
 * Drives libdsd for test_library.py, and prints what it returns.
 *
 *   library_probe get FIELD...   watches; per record its type, and each getter's answer
 *   library_probe stop PARAMS    records, and stops once the stream is idle
 *   library_probe calls          calls, rightly and wrongly
 *   library_probe hurry          calls twice, with a short timeout
 */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include <dsd.h>

static void print_field(const struct dsd_record *record, const char *field)
{
	const uint64_t *stack;
	const char *text;
	uint64_t number;
	size_t length;
	int flag, r = dsd_record_get_uint(record, field, &number);

	printf("%s", field);
	if (r == 0)
		printf(" uint %" PRIu64, number);
	if (r == -ENODATA)
		printf(" absent");
	if (dsd_record_get_bool(record, field, &flag) == 0)
		printf(" bool %d", flag);
	if (dsd_record_get_string(record, field, &text) == 0)
		printf(" string %s", text);
	if (dsd_record_get_length(record, field, &length) == 0)
		printf(" length %zu", length);
	if (!strcmp(field, "stack") && dsd_record_get_stack(record, &stack, &length) == 0)
		while (length--)
			printf(" %" PRIu64, *stack++);
	putchar('\n');
}

static void tell(const struct dsd_client *client, const char *what, int r)
{
	printf("%s %s %s\n", what, r < 0 ? strerrorname_np(-r) : "ok",
	       r < 0 ? dsd_client_error_reason(client) : "-");
}

static void probe_get(struct dsd_client *client, char **fields)
{
	const struct dsd_record *record;
	int r = dsd_client_watch(client, "{\"name\":\"s\"}");

	while ((r >= 0 || r == -EBADMSG) && (r = dsd_client_next(client, -1, &record))) {
		if (r < 0) {
			tell(client, "next", r);
			continue;
		}
		printf("type %d\n", dsd_record_get_type(record));
		for (char **field = fields; *field; field++)
			print_field(record, *field);
	}
}

static void probe_stop(struct dsd_client *client, const char *params)
{
	const struct dsd_record *record;
	int r;

	tell(client, "record", dsd_client_record(client, params));
	printf("session %s\n", dsd_client_session(client));
	tell(client, "call", dsd_client_call(client, "session.status", NULL, NULL));
	do
		r = dsd_client_next(client, 10, &record);
	while (r > 0);
	tell(client, "next", r);
	tell(client, "stop", dsd_client_stop(client));
	while ((r = dsd_client_next(client, 0, &record)) > 0 || r == -EAGAIN)
		if (r < 0)
			poll(&(struct pollfd){ dsd_client_fd(client), POLLIN, 0 }, 1, -1);
		else if (dsd_record_get_type(record) == DSD_RECORD_END)
			puts(dsd_record_get_json(record));
	tell(client, "stop", dsd_client_stop(client));
}

static void probe_calls(struct dsd_client *client)
{
	const struct dsd_record *record;
	const char *result = "";

	dsd_client_set_timeout(client, -1);
	tell(client, "text", dsd_client_call(client, "session.status", "{\"name\":", NULL));
	tell(client, "array", dsd_client_call(client, "session.status", "[]", NULL));
	tell(client, "stream", dsd_client_call(client, "session.watch", NULL, NULL));
	tell(client, "next", dsd_client_next(client, 0, &record));
	tell(client, "missing", dsd_client_watch(client, "{\n\"name\": \"none\"\n}"));
	tell(client, "status", dsd_client_call(client, "session.status", NULL, &result));
	puts(result);
}

int main(int argc, char **argv)
{
	struct dsd_client *client;

	if (argc < 2 || dsd_client_new(&client) < 0)
		return 2;
	tell(client, "connect", dsd_client_connect(client, NULL));
	if (!strcmp(argv[1], "get")) {
		probe_get(client, argv + 2);
	} else if (!strcmp(argv[1], "stop")) {
		probe_stop(client, argv[2]);
	} else if (!strcmp(argv[1], "calls")) {
		probe_calls(client);
	} else {
		dsd_client_set_timeout(client, 20);
		tell(client, "call", dsd_client_call(client, "daemon.info", NULL, NULL));
		tell(client, "call", dsd_client_call(client, "daemon.info", NULL, NULL));
	}
	dsd_client_free(client);
	return 0;
}
