/* SPDX-License-Identifier: MIT */
/*
 * The real daemon, from its connections to its rings, on a scripted source and a scripted clock. It
 * opens no event and never sleeps. Time passes by a microsecond whenever it is read, and as
 * script_run() says. The machine is a Skylake with two CPUs, and has one process, SCRIPT_PID.
 */
#pragma once

#include "../seeded.h"
#include "rpc/connection.h"

#define SCRIPT_PID 5000000

extern struct script {
	struct sessions sessions;
	struct connections connections;
	struct config *config;
	uint64_t now;

	unsigned int room; /* for how many samplers the hardware has counters */
	unsigned int open_steps; /* that an open takes, a millisecond each */
	bool slow_last_step; /* the loop has a turn after a sampler has opened */
	unsigned int failing_opens; /* the next ones */
	unsigned int n_open; /* samplers that are open */
	bool cpu_returns; /* at the next look */
} script;

struct client {
	int fd;
	struct buf in;
};

/* The set-up and tear-down of a test. */
int script_begin(void **state);
int script_end(void **state);

/* Takes @text, which it may change, as the config, and starts its sessions. */
void script_load_config(char *text);
/* Runs the loop for that long. */
void script_run(uint64_t ns);
/* Every sampler that is running gets a sample of @addr, at @delay from now. */
void script_sample(uint64_t addr, uint64_t delay);
void script_lose(uint64_t count);
void script_fail(const char *message);

/* All are closed when the test ends. */
struct client *client_new(enum level level, uid_t uid);
void client_hang_up(struct client *client);
/* @params are the members of an object, with ' for ". */
void client_send(struct client *client, const char *method, const char *params);
/* The next line that has come, or NULL. It is valid until the test ends. */
struct json_object *client_poll(struct client *client);
/* The same, running the loop until there is one. */
struct json_object *client_read(struct client *client);
/* The result, and the error's reason and message. Each fails the test if it gets the other. */
struct json_object *client_call(struct client *client, const char *method, const char *params);
const char *client_refusal(struct client *client, const char *method, const char *params);

/*
 * The records that have come, in short: "config:start 0x1 paused+ paused- lost:3 end:stopped", with
 * a sample's address. Headers, tasks and mappings are left out. *@last gets the last record.
 */
const char *client_story(struct client *client, struct json_object **last);

#define LOADS "'name':'s','event':'mem-loads','period':1000"
#define CYCLES "'name':'s','event':'cycles','period':1000"

/* A new client that watches with @params. */
static inline struct client *client_watch(enum level level, uid_t uid, const char *params)
{
	struct client *client = client_new(level, uid);

	client_call(client, "watch", params);
	return client;
}

#define assert_story(client, expected) assert_string_equal(client_story(client, NULL), expected)
