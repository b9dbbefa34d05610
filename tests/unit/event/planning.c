/* SPDX-License-Identifier: MIT */
#include "planning.h"

struct machine *machine;
struct plan_context context;

void use_machine(const char *name, const char *changes)
{
	machine_free(machine);
	machine = tree_machine(name, changes);
	context = (struct plan_context){ 0 };
}

int planning_teardown(void **state)
{
	machine = machine_free(machine);
	return 0;
}

int try_plan(const char *request, struct plan **ret, struct error *err)
{
	CLEANUP(spec_done) struct spec spec = { 0 };
	CLEANUP(freep) char *copy = strdup(request);
	char *rest = copy;
	int r = 0;

	for (char *word; !r && (word = strsep(&rest, " "));) {
		int key =
			startswith(word, "--") ? spec_key_find(strsep(&word, "=") + 2) : SPEC_EVENT;

		assert_true(key >= 0);
		if (!word || *word)
			r = spec_set(&spec, (enum spec_key)key, word, err);
	}
	return r ?: plan_new(ret, &spec, machine, &context, err);
}

struct plan *must_plan(const char *request)
{
	struct plan *plan = NULL;
	struct error err;

	if (try_plan(request, &plan, &err) < 0)
		fail_msg("%s: %s", request, err.message);
	return plan;
}

/* What plan.h promises of every event. */
static void check_promises(const struct plan *plan, size_t index)
{
	const uint64_t always = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
	const struct plan_event *event = &plan->events[index];
	const struct perf_event_attr *attr = &event->attr;
	bool writes = event->output != OUTPUT_COUNT && event->output != OUTPUT_NONE;

	assert_int_equal(attr->size, sizeof(*attr));
	assert_int_equal(attr->sample_type & (always | PERF_SAMPLE_CPU), writes ? always : 0);
	assert_int_equal(attr->sample_id_all, writes);
	assert_int_equal(!!attr->sample_period, writes);
	assert_int_equal(!!(attr->sample_type & PERF_SAMPLE_PERIOD), attr->freq);
	assert_int_equal(attr->read_format & ~PERF_FORMAT_GROUP,
			 PERF_FORMAT_ID | PERF_FORMAT_LOST | PERF_FORMAT_TOTAL_TIME_ENABLED |
				 PERF_FORMAT_TOTAL_TIME_RUNNING);
	assert_int_equal(attr->use_clockid, !plan->perf_clock);
	assert_int_equal(attr->clockid, plan->perf_clock ? 0 : CLOCK_MONOTONIC);
	assert_true(event->min_precise <= attr->precise_ip);
	assert_true(event->leader <= index);
	assert_true(event->leader == index || !(attr->pinned || attr->exclusive));
	assert_true(cpuset_equal(&event->cpus, &plan->events[event->leader].cpus));
	if (writes && !attr->freq)
		assert_in_range(attr->sample_period, event->min_period, event->max_period);
}

static void render_fields(const struct perf_event_attr *attr, struct buf *out)
{
	static const struct {
		uint64_t bit;
		const char *name;
	} fields[] = {
		{ PERF_SAMPLE_ADDR, "addr" },
		{ PERF_SAMPLE_DATA_SRC, "src" },
		{ PERF_SAMPLE_WEIGHT_STRUCT, "weight" },
		{ PERF_SAMPLE_TRANSACTION, "tsx" },
		{ PERF_SAMPLE_PHYS_ADDR, "phys" },
		{ PERF_SAMPLE_DATA_PAGE_SIZE, "page" },
		{ PERF_SAMPLE_CALLCHAIN, "stack" },
		{ PERF_SAMPLE_BRANCH_STACK, "lbr" },
		{ PERF_SAMPLE_READ, "counts" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (attr->sample_type & fields[i].bit)
			buf_printf(out, " %s", fields[i].name);
	if (attr->sample_type & PERF_SAMPLE_REGS_INTR)
		buf_printf(out, " regs=%llx", attr->sample_regs_intr);
}

static void render_event(const struct plan_event *event, size_t index, struct buf *out)
{
	const struct perf_event_attr *attr = &event->attr;

	buf_printf(out, "%s%x:%llx", index ? " | " : "", attr->type, attr->config);
	if (attr->config1 || attr->config2)
		buf_printf(out, ":%llx", attr->config1);
	if (attr->config2)
		buf_printf(out, ":%llx", attr->config2);
	if (attr->sample_period)
		buf_printf(out, "/%llu%s", attr->sample_period, attr->freq ? "hz" : "");
	if (attr->precise_ip)
		buf_printf(out, " %.*s", (int)attr->precise_ip, "ppp");
	if (attr->exclude_user || attr->exclude_kernel)
		buf_puts(out, attr->exclude_user ? " k" : " u");
	buf_printf(out, "%s%s", attr->pinned ? " pinned" : "", attr->exclusive ? " exclusive" : "");
	render_fields(attr, out);
	if (event->batched)
		buf_puts(out, " batched");
	if (event->leader != index)
		buf_printf(out, " in=%zu", event->leader);
	if (!cpuset_equal(&event->cpus, &machine->present)) {
		buf_puts(out, " @");
		cpuset_format(&event->cpus, out);
	}
}

void expect_plan(const char *request, const char *text)
{
	CLEANUP(plan_freep) struct plan *plan = must_plan(request);
	CLEANUP(buf_done) struct buf out = { 0 };

	for (size_t i = 0; i < plan->n_events; i++) {
		check_promises(plan, i);
		render_event(&plan->events[i], i, &out);
	}
	if (!streq(buf_string(&out), text))
		fail_msg("%s gives '%s', not '%s'", request, buf_string(&out), text);
}

void expect_notice(const char *request, const char *part)
{
	CLEANUP(plan_freep) struct plan *plan = must_plan(request);

	for (size_t i = 0; i < plan->n_notices; i++)
		if (strstr(plan->notices[i], part))
			return;
	fail_msg("no notice of %s has '%s'", request, part);
}

void expect_refusal(const char *request, enum reason reason, const char *part)
{
	CLEANUP(plan_freep) struct plan *plan = NULL;
	struct error err;

	if (try_plan(request, &plan, &err) >= 0)
		fail_msg("%s was granted", request);
	else if (err.reason != reason || !strstr(err.message, part))
		fail_msg("%s: %s: %s", request, reason_name(err.reason), err.message);
	assert_null(plan);
}
