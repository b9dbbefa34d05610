/* SPDX-License-Identifier: MIT */
/* A byte for the machine, one for the context, then lines of `OPTION VALUE`; all is planned. */
#include "pmu/plan.h"
#include "fuzz.h"

static int read_spec(struct bytes *bytes, struct spec *spec, struct error *err)
{
	for (;;) {
		CLEANUP(freep) char *line = bytes_take_line(bytes);
		char *value = line;
		int key;

		if (!line)
			return 0;
		key = spec_key_find(strsep(&value, " "));
		if (key >= 0 && spec_set(spec, key, value ?: "yes", err) < 0)
			return -EINVAL;
	}
}

static void check_plan(const struct plan *plan, const struct machine *machine)
{
	CLEANUP(json_object_putp) struct json_object *events = plan_events_json(plan);
	CLEANUP(buf_done) struct buf text = { 0 };

	CHECK(plan->n_events && plan_equal(plan, plan));
	for (size_t i = 0; i < plan->n_events; i++) {
		const struct plan_event *event = &plan->events[i];
		struct error err = { 0 };

		CHECK(event->leader <= i && *event->name);
		check_refusal(plan_explain(event, &event->attr, 0, -EINVAL, machine, &err), &err);
		json_append(events, attr_to_json(&event->attr));
	}
	buf_add_json(&text, events);
	check_json_lines(text.data, text.len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bytes bytes = { data, size };
	const struct machine *machine = fuzz_machine(bytes_take_one(&bytes));
	const uint8_t flags = bytes_take_one(&bytes);
	const struct plan_context context = { flags & 1, flags & 2, flags & 4 };
	CLEANUP(spec_done) struct spec spec = { 0 };
	CLEANUP(plan_freep) struct plan *plan = NULL;
	struct error err = { 0 };
	int r = read_spec(&bytes, &spec, &err);

	if (r >= 0) {
		check_spec(&spec);
		r = spec_check(&spec, &err) ?: plan_new(&plan, &spec, machine, &context, &err);
	}
	check_refusal(r, &err);
	CHECK(!plan == (r < 0));
	if (plan)
		check_plan(plan, machine);
	return 0;
}
