/* SPDX-License-Identifier: MIT */
#include <sys/syscall.h>

#include "planning.h"

static void expect_cause(const char *request, int code, enum reason reason, const char *part)
{
	CLEANUP(plan_freep) struct plan *plan = must_plan(request);
	struct perf_event_attr attr = plan->events->attr;
	struct error err;

	attr.inherit = context.per_task;
	assert_int_equal(plan_explain(plan->events, &attr, 3, -code, machine, &err), -code);
	assert_contains(err.message, plan->events->name);
	assert_contains(err.message, "CPU 3");
	assert_contains(err.message, part);
	assert_string_equal(reason_name(err.reason), reason_name(reason));
}

static void a_denial_names_the_paranoid_level(void **state)
{
	use_machine("skylake", NULL);
	expect_cause("cs", EACCES, REASON_DENIED,
		     "is 3, where Debian's kernels want CAP_SYS_ADMIN");
	machine->paranoid = 2;
	expect_cause("cycles", EACCES, REASON_DENIED, "add :u");
	expect_cause("cycles:u", EACCES, REASON_DENIED, "whole CPUs and other users' processes");
	machine->paranoid = -1;
	expect_cause("cycles --regs=ax", EPERM, REASON_DENIED, "lockdown (which refuses --regs)");
	expect_cause("mem:0xffffffff81000000", EPERM, REASON_DENIED, "breakpoint in the kernel");
}

static void einval_is_read_with_the_attributes(void **state)
{
	use_machine("skylake", NULL);
	machine->flags |= MACHINE_NO_INHERITED_COUNTS;
	expect_cause("{cycles,branches}:S", EINVAL, REASON_UNSUPPORTED, "NMI watchdog holds one");
	context.per_task = true;
	expect_cause("{cs,faults}:S", EINVAL, REASON_UNSUPPORTED, "refuses counts (:S)");
	expect_cause("cycles:ppp", EINVAL, REASON_UNSUPPORTED, "precision 3");
	expect_cause("mem:0x1000", EINVAL, REASON_INVALID, "no breakpoint at this address");
	expect_cause("cs --frequency=max", EINVAL, REASON_INVALID, "perf_event_max_sample_rate");
	machine->flags &= ~(unsigned int)MACHINE_NO_INHERITED_COUNTS;
	expect_cause("{cs,faults}:S", EINVAL, REASON_INVALID, "combination");
}

static void other_causes_have_their_way_out(void **state)
{
	use_machine("skylake", NULL);
	expect_cause("cycles", EBUSY, REASON_BUSY, "kernel module");
	expect_cause("bts", EBUSY, REASON_BUSY, "one user at a time");
	expect_cause("cycles --lbr", EBUSY, REASON_BUSY, "leave -b out");
	expect_cause("mem:0x1000", ENOSPC, REASON_BUSY, "4 breakpoint registers");
	expect_cause("cycles --lbr", EOPNOTSUPP, REASON_UNSUPPORTED, "leave -b out");
	expect_cause("msr/tsc/", EOPNOTSUPP, REASON_UNSUPPORTED, "count but not sample");
	expect_cause("cycles", ENOENT, REASON_UNSUPPORTED,
		     "These work here: mem-loads, mem-stores, cycles:pp, bts");
	expect_cause("cs", ENODEV, REASON_NOT_FOUND, "offline");
	expect_cause("cs", ESRCH, REASON_NOT_FOUND, "exited");
	expect_cause("cs", EMFILE, REASON_FAILED, "LimitNOFILE");
	expect_cause("cs", ENOMEM, REASON_FAILED, "out of memory");
}

static void busy_means_that_others_hold_it(void **state)
{
	CLEANUP(plan_freep) struct plan *plan = NULL;
	struct error err;

	use_machine("skylake", NULL);
	plan = must_plan("mem-loads");
	for (int code = 1; code <= EHWPOISON; code++) {
		plan_explain(plan->events, &plan->events->attr, 0, -code, machine, &err);
		assert_contains(err.message, strerror(code));
		assert_int_equal(err.reason == REASON_BUSY,
				 code == EBUSY || code == ENOSPC || code == EAGAIN);
	}
}

/* Opens the plan of @request on this process, disabled. Returns the first refusal, explained. */
static int open_here(const char *request, int *fds, size_t *n_fds, struct error *err)
{
	CLEANUP(plan_freep) struct plan *plan = must_plan(request);
	const int *own = fds + *n_fds;

	for (size_t i = 0; i < plan->n_events; i++) {
		const struct plan_event *event = &plan->events[i];
		struct perf_event_attr attr = event->attr;
		long fd;

		attr.disabled = event->leader == i;
		fd = syscall(SYS_perf_event_open, &attr, 0, -1,
			     attr.disabled ? -1 : own[event->leader], 0);
		if (fd < 0)
			return plan_explain(event, &attr, 0, -errno, machine, err);
		fds[(*n_fds)++] = (int)fd;
	}
	return 0;
}

static void this_kernel_takes_the_plans(void **state)
{
	static const char *const requests[] = {
		"page-faults,cpu-clock --stack --regs=all",
		"{cpu-clock,page-faults,minor-faults}:S --pinned --frequency=99",
		"mem:0x1000/8:w,mem:0x2001/1,mem:0x3001:x,mem:0x4002/2:w",
	};
	struct error err;
	size_t n_fds = 0;
	int fds[16];

	machine = machine_free(machine);
	assert_int_equal(machine_new(&machine, "", &err), 0);
	context = (struct plan_context){ .user_only = true };
	if (open_here("dummy", fds, &n_fds, &err) < 0) {
		print_message("%s\n", err.message);
		skip();
	}
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		if (open_here(requests[i], fds, &n_fds, &err) < 0)
			fail_msg("%s", err.message);
	assert_int_equal(open_here("mem:0x5000", fds, &n_fds, &err), -ENOSPC);
	assert_int_equal(err.reason, REASON_BUSY);
	while (n_fds)
		close(fds[--n_fds]);
}

static void expect_json(struct json_object *object, const char *text)
{
	assert_string_equal(json_object_to_json_string_ext(object, JSON_C_TO_STRING_PLAIN), text);
	json_object_put(object);
}

static void a_plan_is_described_once_for_each_name(void **state)
{
	CLEANUP(plan_freep) struct plan *plan = NULL;

	use_machine("alder-lake", NULL);
	plan = must_plan("{mem-loads,cycles}:S,cs --frequency=99");
	expect_json(plan_events_json(plan),
		    "[{\"name\":\"mem-loads\",\"frequency\":99,\"precise\":2,\"batched\":false,"
		    "\"group\":\"mem-loads\"},{\"name\":\"cycles\",\"group\":\"mem-loads\"},"
		    "{\"name\":\"cs\",\"frequency\":99}]");
	expect_json(attr_to_json(&(struct perf_event_attr){ .type = PERF_TYPE_BREAKPOINT,
							    .pinned = 1,
							    .bp_addr = 0x1000,
							    .bp_len = 8 }),
		    "{\"type\":5,\"pinned\":1,\"bp_addr\":\"0x1000\",\"bp_len\":8}");
}

static void the_list_of_events_agrees_with_the_planner(void **state)
{
	static const char *const machines[] = { "skylake", "sapphire-rapids", "alder-lake", "zen4",
						"guest" };

	for (size_t i = 0; i < ARRAY_SIZE(machines); i++) {
		CLEANUP(json_object_putp) struct json_object *list = NULL;

		use_machine(machines[i], NULL);
		list = machine_events_json(machine, NULL);
		assert_true(json_length(list) > 20);
		assert_int_equal(json_get_bool(json_object_array_get_idx(list, 0), "available"),
				 i < 3);
		for (size_t j = 0; j < json_length(list); j++) {
			struct json_object *entry = json_object_array_get_idx(list, j);
			const char *name = json_get_string(entry, "name");

			if (!json_get_bool(entry, "available"))
				expect_refusal(name, REASON_UNSUPPORTED,
					       json_get_string(entry, "reason"));
			else if (!startswith(name, "mem:"))
				plan_free(must_plan(name));
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_denial_names_the_paranoid_level),
		cmocka_unit_test(einval_is_read_with_the_attributes),
		cmocka_unit_test(other_causes_have_their_way_out),
		cmocka_unit_test(busy_means_that_others_hold_it),
		cmocka_unit_test(this_kernel_takes_the_plans),
		cmocka_unit_test(a_plan_is_described_once_for_each_name),
		cmocka_unit_test(the_list_of_events_agrees_with_the_planner),
	};

	return cmocka_run_group_tests(tests, NULL, planning_teardown);
}
