// SPDX-License-Identifier: MIT
#include "dsctl/checks.h"
#include "ui/sheet.h"
#include "input/rpc.h"
#include "dsctl/verb.h"

#define ANSWER_WITHIN_MS 10000

static const char emulated_only[] =
	"dsd's kernel module has run on an emulated PMU only, never on a real CPU. "
	"On an Intel machine, `dsctl selftest` checks it; please put its report in an issue "
	"in the project's tracker.";

static int ask_daemon(struct dsd_client *client, const char *socket, struct json_object **ret,
		      struct error *err)
{
	const char *result = "";
	int r;

	dsd_client_set_timeout(client, ANSWER_WITHIN_MS);
	r = dsd_client_connect(client, socket)
		    ?: dsd_client_call(client, "daemon.info", NULL, &result);
	return r < 0 ? rpc_error(client, r, err) : json_parse(result, strlen(result), ret, err);
}

/* An error says what failed and why, and after a semicolon what to try. */
static void check_no_daemon(struct json_object *checks, const struct error *why)
{
	const char *remedy = strstr(why->message, "; ");

	check_add(checks, "daemon", "Daemon", false, remedy ? remedy + 2 : NULL, "%.*s",
		  (int)(remedy ? (size_t)(remedy - why->message) : strlen(why->message)),
		  why->message);
}

static void check_daemon(struct json_object *checks, struct json_object *info, const char *socket)
{
	const char *cpu = json_get_string(json_get(info, "cpu", json_type_object), "name");

	check_add(checks, "daemon", "Daemon", true, NULL, "dsd %s answers at %s, on %s",
		  json_get_string(info, "version") ?: "", socket, cpu ?: "an unknown CPU");
	checks_add_client(checks, info);
	json_for_each(check, json_get(info, "checks", json_type_array))
		json_append(checks, json_object_get(check));
}

static void print_checks(struct json_object *checks)
{
	CLEANUP(buf_done) struct buf text = {};

	json_for_each(check, checks) {
		const char *remedy = json_get_string(check, "remedy");

		text.len = 0;
		buf_printf(&text, "%s: %s", json_get_string(check, "title") ?: "",
			   json_get_string(check, "detail") ?: "");
		print_wrapped(json_get_bool(check, "ok") ? "yes  " : "no   ", buf_string(&text));
		if (remedy)
			print_wrapped("     -> ", remedy);
	}
	putchar('\n');
	print_wrapped("", emulated_only);
}

static int run_doctor(const struct args *args, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *report = json_object_new_object();
	CLEANUP(json_object_putp) struct json_object *info = NULL;
	CLEANUP(dsd_client_freep) struct dsd_client *client = NULL;
	const char *socket = args->input.socket ?: dsd_default_socket();
	struct json_object *checks;
	struct error why;

	json_set_string(report, "version", DSD_VERSION);
	json_set_string(report, "socket", socket);
	checks = json_set(report, "checks", json_object_new_array());
	json_set_string(json_set(report, "notes", json_object_new_object()), "module",
			emulated_only);
	dsd_client_new(&client);

	if (ask_daemon(client, socket, &info, &why) < 0) {
		check_no_daemon(checks, &why);
		checks_add_machine(checks);
	} else {
		check_daemon(checks, info, socket);
		json_set(report, "daemon", json_object_get(info));
	}

	if (args->json)
		print_json(report);
	else
		print_checks(checks);
	return !info;
}

const struct verb verb_doctor = {
	.name = "doctor",
	.usage = "[--json]",
	.summary = "Say what this machine and you can do, what not, and how to change it",
	.details = "Without a daemon it tells what it can of the machine, and exits 1.\n",
	.takes = TAKES_JSON,
	.run = run_doctor,
};
