/* SPDX-License-Identifier: MIT */
#include "script.h"

#include <inttypes.h>
#include <sys/socket.h>

#include "session/load.h"
#include "session/saved.h"
#include "session/session.h"
#include "source/sources.h"
#include "tree.h"

#define TURN (100 * NS_PER_US)
#define TURNS_MAX 100000

struct scripted_record {
	uint64_t time, addr, lost;
};

struct scripted {
	struct sampler sampler;
	struct list in_script;
	struct ring_reader reader, *readers[1];
	struct scripted_record *records;
	size_t n_records, tail;
	unsigned int steps;
	bool is_tracker;
};

struct script script;
static struct list running;
static struct client clients[8];
static size_t n_clients;
static struct peer next_peer;
static struct json_object *kept;

/* libevent's timers go by this too. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	script.now += NS_PER_US;
	*tp = (struct timespec){ (time_t)(script.now / NS_PER_S), (long)(script.now % NS_PER_S) };
	return 0;
}

static uint64_t reader_begin(struct ring_reader *reader)
{
	const struct scripted *source = container_of(reader, struct scripted, reader);

	return source->tail < source->n_records ? source->records[source->tail].time : READER_EMPTY;
}

static uint64_t reader_step(struct ring_reader *reader)
{
	struct scripted *source = container_of(reader, struct scripted, reader);
	const struct scripted_record *next = &source->records[source->tail++];
	struct record record = {
		RECORD_SAMPLE,
		.sample = { HAS(TIME) | HAS(PID) | HAS(TID) | HAS(ADDR), .time = next->time,
			    .pid = SCRIPT_PID, .tid = SCRIPT_PID, .addr = next->addr },
	};

	if (next->lost)
		record = (struct record){ RECORD_LOST,
					  .lost = { .stage = STAGE_KERNEL, .count = next->lost } };
	reader->sink->put(reader->sink, &record);
	return reader_begin(reader);
}

static void reader_end(struct ring_reader *reader)
{
}

static int tracker_new(struct sampler **ret, const struct sampler_request *request,
		       struct error *err)
{
	struct scripted *source = calloc(1, sizeof(*source));

	source->is_tracker = true;
	*ret = &source->sampler;
	return 0;
}

static int source_new(struct sampler **ret, const struct sampler_request *request,
		      struct error *err)
{
	static const struct ring_reader_ops ops = { reader_begin, reader_step, reader_end };
	struct scripted *source;
	struct plan *plan;
	int r = plan_new(&plan, request->spec, request->machine,
			 &(struct plan_context){ .stretch = request->stretch }, err);

	if (r < 0)
		return r;
	source = calloc(1, sizeof(*source));
	source->reader = (struct ring_reader){ &ops, .fd = -1 };
	source->readers[0] = &source->reader;
	source->sampler =
		(struct sampler){ "model", plan, request->machine->online, source->readers, 1 };
	*ret = &source->sampler;
	return 0;
}

static int source_open(struct sampler *sampler, const struct sampler_request *request,
		       struct error *err)
{
	struct scripted *source = container_of(sampler, struct scripted, sampler);
	struct record task = { RECORD_TASK,
			       .task = { .pid = SCRIPT_PID, .tid = SCRIPT_PID, .comm = "work" } };

	if (source->is_tracker) {
		sampler->sink->put(sampler->sink, &task);
		return 0;
	}
	if (source->steps++ < script.open_steps) {
		script.now += NS_PER_MS;
		return STEP_MORE;
	}
	if (script.n_open == script.room)
		return error_set(err, -EBUSY, REASON_BUSY, "no counter is free");
	if (script.failing_opens && script.failing_opens--)
		return error_set(err, -EIO, REASON_FAILED, "the script says no");
	script.n_open++;
	script.now += script.slow_last_step ? JOB_SLICE : 0;
	list_append(&running, &source->in_script);
	return 0;
}

static void source_free(struct sampler *sampler)
{
	struct scripted *source = container_of(sampler, struct scripted, sampler);

	script.n_open -= !!source->in_script.next;
	list_remove(&source->in_script);
	free(source->records);
	free(source);
}

static const struct sampler_ops scripted_source = { "perf", .new = source_new, .open = source_open,
						    .free = source_free };
const struct sampler_ops *const sources[] = { &scripted_source, NULL };

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAP(type, name, ...)            \
	type __wrap_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__)

const struct sampler_ops __wrap_perf_tracker = { "tracker", .new = tracker_new, .open = source_open,
						 .free = source_free };

WRAP(int, machine_new_probed, struct machine **ret)
{
	*ret = tree_machine("skylake", "[sys/devices/system/cpu]\npresent = 0-1\nonline = 0-1");
	return 0;
}

WRAP(int, procfs_processes, void)
{
	return 0;
}

WRAP(int, cgroup_events_find, void)
{
	return -EOPNOTSUPP;
}

WRAP(bool, hotplug_poll, void)
{
	const bool returns = script.cpu_returns;

	script.cpu_returns = false;
	return returns;
}

WRAP(int, account_name_step, void)
{
	return 0;
}

WRAP(int, peer_identify, struct peer *ret)
{
	*ret = next_peer;
	return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void script_put(struct scripted_record record)
{
	list_for_each(struct scripted, source, &running, in_script) {
		if (source->sampler.stopped)
			continue;
		assert_int_equal(array_grow(&source->records, source->n_records), 0);
		source->records[source->n_records++] = record;
	}
}

void script_sample(uint64_t addr, uint64_t delay)
{
	script_put((struct scripted_record){ script.now + delay, addr });
}

void script_lose(uint64_t count)
{
	script_put((struct scripted_record){ script.now, .lost = count });
}

void script_fail(const char *message)
{
	list_for_each(struct scripted, source, &running, in_script)
		sampler_fail(&source->sampler, SAMPLER_ERROR, "%s", message);
}

void script_load_config(char *text)
{
	struct config *config;

	assert_int_equal(config_parse(&config, "", text, strlen(text), NULL), 0);
	SWAP(*config, *script.config);
	config_free(config);
	sessions_load_config(&script.sessions);
}

void script_run(uint64_t ns)
{
	for (const uint64_t end = script.now + ns; script.now < end;
	     script.now += MAX(TURN, ns / 1000))
		assert_int_equal(loop_turn(false), 0);
}

int script_begin(void **state)
{
	char text[1] = "";

	script = (struct script){ .now = 1000 * NS_PER_S, .room = 100 };
	stats = (struct stats){ 0 };
	list_init(&running);
	kept = json_object_new_array();
	assert_int_equal(loop_open(NULL), 0);
	assert_int_equal(config_parse(&script.config, "", text, 0, NULL), 0);
	sessions_init(&script.sessions, script.config);
	script.sessions.accounts.max_descriptors = 1024;
	script.sessions.poller.host.may_monitor = true;
	assert_int_equal(poller_survey(&script.sessions.poller, NULL), 0);
	assert_int_equal(saved_new(&script.sessions.saved, &script.sessions, NULL, NULL), 0);
	connections_init(&script.connections, &script.sessions);
	return 0;
}

int script_end(void **state)
{
	sessions_shut_down(&script.sessions);
	script_run(NS_PER_S);
	assert_true(list_empty(&script.sessions.all) && list_empty(&script.sessions.changes));
	connections_done(&script.connections);
	assert_int_equal(script.n_open + script.sessions.accounts.queued + stats.broken_invariants,
			 0);
	sessions_done(&script.sessions);
	loop_close();
	config_free(script.config);
	json_object_put(kept);
	while (n_clients) {
		client_hang_up(&clients[--n_clients]);
		buf_done(&clients[n_clients].in);
	}
	return 0;
}

struct client *client_new(enum level level, uid_t uid)
{
	struct error err;
	int ends[2];

	assert_true(n_clients < ARRAY_SIZE(clients));
	next_peer = (struct peer){ .uid = uid, .gid = uid, .level = level };
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	assert_int_equal(connection_new(&script.connections, ends[1], &err), 0);
	clients[n_clients] = (struct client){ ends[0] };
	return &clients[n_clients++];
}

void client_hang_up(struct client *client)
{
	closep(&client->fd);
}

void client_send(struct client *client, const char *method, const char *params)
{
	char line[512];
	int len = snprintf(line, sizeof(line),
			   "{'jsonrpc':'2.0','id':1,'method':'session.%s','params':{%s}}\n", method,
			   params);

	for (char *quote; (quote = strchr(line, '\''));)
		*quote = '"';
	assert_int_equal(write(client->fd, line, (size_t)len), len);
}

struct json_object *client_poll(struct client *client)
{
	struct buf *in = &client->in;
	struct json_object *json;
	const char *end;

	while (!(end = strchr(buf_string(in), '\n'))) {
		const ssize_t len = read(client->fd, buf_reserve(in, 4 * KIB), 4 * KIB);

		if (len <= 0)
			return NULL;
		in->len += (size_t)len;
	}
	assert_int_equal(json_parse(in->data, (size_t)(end - in->data), &json, NULL), 0);
	buf_consume(in, (size_t)(end + 1 - in->data));
	return json_append(kept, json);
}

struct json_object *client_read(struct client *client)
{
	struct json_object *json;

	for (int turns = 0; !(json = client_poll(client)); turns++) {
		assert_true(turns < TURNS_MAX);
		script_run(TURN);
	}
	return json;
}

static struct json_object *client_reply(struct client *client, const char *member)
{
	struct json_object *reply = client_read(client);

	if (!json_has(reply, member))
		fail_msg("no %s in %s", member, json_object_to_json_string(reply));
	return json_get(reply, member, json_type_object);
}

struct json_object *client_call(struct client *client, const char *method, const char *params)
{
	client_send(client, method, params);
	return client_reply(client, "result");
}

const char *client_refusal(struct client *client, const char *method, const char *params)
{
	client_send(client, method, params);
	return json_object_to_json_string(client_reply(client, "error"));
}

const char *client_story(struct client *client, struct json_object **last)
{
	CLEANUP(buf_done) struct buf story = { 0 };

	for (struct json_object *json; (json = client_poll(client));) {
		const char *type = json_get_string(json, "type");

		if (streq(type, "sample"))
			buf_printf(&story, " %s", json_get_string(json, "addr"));
		else if (streq(type, "config"))
			buf_printf(&story, " config:%s", json_get_string(json, "cause"));
		else if (streq(type, "state") && !streq(json_get_string(json, "state"), "notice"))
			buf_printf(&story, " %s%c", json_get_string(json, "state"),
				   json_get_bool(json, "active") ? '+' : '-');
		else if (streq(type, "lost"))
			buf_printf(&story, " lost:%" PRIu64, json_get_uint(json, "count"));
		else if (streq(type, "end"))
			buf_printf(&story, " end:%s", json_get_string(json, "reason"));
		if (last)
			*last = json;
	}
	return json_object_get_string(
		json_append(kept, json_string(buf_string(&story) + !!story.len)));
}
