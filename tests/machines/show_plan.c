/* SPDX-License-Identifier: MIT */
/*
 * show_plan MACHINE CHANGES [OPTION=VALUE]...
 * Prints a plan, and the machine's events, as JSON. An empty MACHINE is this one.
 */
#include <err.h>

#include "pmu/plan.h"
#include "tree.h"

static void add_plan(struct json_object *result, const struct plan *plan)
{
	struct json_object *list = json_set(result, "opened", json_object_new_array());

	for (size_t i = 0; i < plan->n_events; i++) {
		struct json_object *entry = json_append(list, attr_to_json(&plan->events[i].attr));

		json_set_string(entry, "name", plan->events[i].name);
		json_set_uint(entry, "leader", plan->events[i].leader);
	}
	json_set(result, "events", plan_events_json(plan));
	list = json_set(result, "notices", json_object_new_array());
	for (size_t i = 0; i < plan->n_notices; i++)
		json_append(list, json_string(plan->notices[i]));
}

int main(int argc, char **argv)
{
	CLEANUP(json_object_putp) struct json_object *result = json_object_new_object();
	CLEANUP(machine_freep) struct machine *machine = NULL;
	CLEANUP(plan_freep) struct plan *plan = NULL;
	CLEANUP(spec_done) struct spec spec = { 0 };
	struct error error;
	int r = 0;

	if (argc < 3)
		errx(2, "usage: show_plan MACHINE CHANGES [OPTION=VALUE]...");
	if (*argv[1])
		machine = tree_machine(argv[1], argv[2]);
	else
		r = machine_new(&machine, "", &error);

	for (int i = 3; i < argc && !r; i++) {
		char *value = argv[i];
		int key = spec_key_find(strsep(&value, "="));

		if (key < 0)
			errx(2, "there is no option %s", argv[i]);
		r = spec_set(&spec, (enum spec_key)key, value, &error);
	}
	r = r ?: plan_new(&plan, &spec, machine, &(struct plan_context){ 0 }, &error);
	if (r) {
		json_set_string(result, "error", error.message);
	} else {
		add_plan(result, plan);
		json_set(result, "machine", machine_events_json(machine, NULL));
	}
	return puts(json_object_to_json_string_ext(result, JSON_C_TO_STRING_NOSLASHESCAPE)) < 0;
}
