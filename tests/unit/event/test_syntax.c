/* SPDX-License-Identifier: MIT */
#include "planning.h"

static void expect_names(const char *events, const char *names)
{
	struct spec spec = { .events = (char **)&events, .n_events = 1 };
	CLEANUP(plan_freep) struct plan *plan = NULL;
	CLEANUP(buf_done) struct buf out = { 0 };
	struct error err;

	if (plan_new(&plan, &spec, machine, &context, &err) < 0)
		fail_msg("%s", err.message);
	for (size_t i = 0; i < plan->n_events; i++)
		buf_printf(&out, "<%s>", plan->events[i].name);
	assert_string_equal(buf_string(&out), names);
}

static void events_keep_the_names_that_were_typed(void **state)
{
	use_machine("skylake", NULL);
	expect_names(" cs , { cycles:u, cpu/mem-loads, ldlat=30/ }:p ,faults",
		     "<cs><cycles:u><cpu/mem-loads, ldlat=30/><faults>");
	expect_names("cs,cs,cs", "<cs><cs#2><cs#3>");
	expect_names("cs/name=cs#2/,cs,cs", "<cs#2><cs><cs#3>");
	expect_names("label{cs,faults}", "<cs><faults>");
	expect_names("cpu/event=1,name='a,b/c{}'/u,cs/name=x/", "<a,b/c{}><x>");
	expect_names("mem:0x10/8:w/name='mem:s.rx[2]/8:w'/u,mem:32/name=b/",
		     "<mem:s.rx[2]/8:w><b>");
	expect_plan("mem:0x10/8:w:u/name=a,period=3/", "5:0:10:8/3 u addr");
	expect_plan("Page-Faults/period=0x10/:u", "1:2/16 u addr");
}

static void mistakes_are_named(void **state)
{
	static const char *const cases[][2] = {
		{ "cs,", "name is missing" },
		{ ",cs", "name is missing" },
		{ ":u", "name is missing" },
		{ "{}", "name is missing" },
		{ "{cs", "closing }" },
		{ "cs}", "brace is left over" },
		{ "{cs}u", "comma is missing" },
		{ "{cs,{cs}}", "group cannot start here" },
		{ "{cs}:z", "no list of modifiers" },
		{ "cpu/event=1", "closing /" },
		{ "cs/name='a/", "closing /" },
		{ "cpu/event=1/z", "no list of modifiers" },
		{ "cpu/event=1,,inv/", "empty" },
		{ "cpu/event=/", "empty" },
		{ "cpu/event=zz/", "takes a number" },
		{ "cpu/event=0x100/", "does not fit its bits (config:0-7)" },
		{ "cpu/evnt=1/", "it takes any, cmask, edge, event," },
		{ "cs/ldlat=3/", "no term 'ldlat'" },
		{ "cs/period=0/", "number from 1" },
		{ "cs/period=-1/", "number from 1" },
		{ "cs/period=9223372036854775808/", "number from 1" },
		{ "cs/period=1,freq=1/", "not both" },
		{ "cs/name/", "name=NAME" },
		{ "cs/name=a/,faults/name=a/", "another event is named a" },
		{ "cycles:pppp", "highest precision" },
		{ "page-fault", "did you mean page-faults?" },
		{ "mem-load", "did you mean mem-loads?" },
		{ "sched:sched_switch", "no tracepoints" },
		{ "r12345678123456789", "no event" },
		{ "cpu", "that is a PMU" },
		{ "mem:", "no address" },
		{ "mem:counter:w", "no address" },
		{ "mem:0x10:q", "no access" },
		{ "mem:0x10/8x:w", "no length" },
	};

	use_machine("skylake", NULL);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		expect_refusal(cases[i][0], REASON_INVALID, cases[i][1]);
	expect_refusal("{cs,faults}:W", REASON_UNSUPPORTED, "modifier W");
	expect_refusal("cs/call-graph=dwarf/", REASON_UNSUPPORTED, "fp or no");
}

static const char *repeat(struct buf *out, const char *start, const char *part, size_t n,
			  const char *end)
{
	out->len = 0;
	buf_puts(out, start);
	while (n--)
		buf_puts(out, part);
	buf_puts(out, end);
	return buf_string(out);
}

static void limits_are_exact(void **state)
{
	CLEANUP(buf_done) struct buf text = { 0 };

	use_machine("skylake", NULL);
	plan_free(must_plan(repeat(&text, "cs", ",cs", 63, "")));
	expect_refusal(repeat(&text, "cs", ",cs", 64, ""), REASON_INVALID, "at most 64 events");
	plan_free(must_plan(repeat(&text, "cs/name=", "x", 246, "/")));
	expect_refusal(repeat(&text, "cs/name=", "x", 247, "/"), REASON_INVALID, "255 bytes");
	plan_free(must_plan(repeat(&text, "cpu/inv", ",inv", 15, "/")));
	expect_refusal(repeat(&text, "cpu/inv", ",inv", 16, "/"), REASON_INVALID, "16 terms");
}

static void any_text_gives_a_plan_or_a_message(void **state)
{
	static const char *const machines[] = { "alder-lake", "skylake", "zen4", "guest" };
	/* clang-format off */
	static const char *const parts[] = {
		",", ",", "/", "/", ":", "{", "}", "'", "=", "\t", "u", "pp", "S", "8", "0x10",
		"mem:", "w", "cs", "cycles", "cpu", "cpu_atom", "mem-loads", "name=", "period=",
		"event", "ibs_op", "bts", "r1cd", "\xff", "%s", "::", "uops_issued",
	};
	/* clang-format on */
	unsigned int granted = 0;

	for (size_t i = 0; i < ARRAY_SIZE(machines); i++) {
		use_machine(machines[i], NULL);
		for (int round = 0; round < 5000; round++) {
			CLEANUP(plan_freep) struct plan *plan = NULL;
			CLEANUP(buf_done) struct buf text = { 0 };
			struct error err = { 0 };

			for (uint32_t n = 1 + random_below(7); n; n--)
				buf_puts(&text, parts[random_below(ARRAY_SIZE(parts))]);
			if (try_plan(buf_string(&text), &plan, &err) < 0) {
				assert_true(err.reason != REASON_FAILED && !plan);
				assert_contains(err.message, "event");
			} else {
				assert_true(plan->n_events && cpuset_count(&plan->events->cpus));
				granted++;
			}
		}
	}
	assert_true(granted > 100);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(events_keep_the_names_that_were_typed),
		cmocka_unit_test(mistakes_are_named),
		cmocka_unit_test(limits_are_exact),
		cmocka_unit_test(any_text_gives_a_plan_or_a_message),
	};

	return cmocka_run_group_tests(tests, NULL, planning_teardown);
}
