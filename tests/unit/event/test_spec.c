/* SPDX-License-Identifier: MIT */
#include "../seeded.h"
#include "spec/spec.h"

/* Sets every member of a JSON object, written with ' for ". */
static int apply(struct spec *spec, const char *text, struct error *err)
{
	CLEANUP(json_object_putp) struct json_object *object = json_tokener_parse(text);
	int r = 0;

	assert_non_null(object);
	json_object_object_foreach(object, name, value) {
		assert_true(spec_key_find(name) >= 0);
		r = r ?: spec_set_json(spec, (enum spec_key)spec_key_find(name), value, err);
	}
	return r ?: spec_check(spec, err);
}

static struct spec make(const char *text)
{
	struct spec spec = { 0 };
	struct error err;

	if (apply(&spec, text, &err) < 0)
		fail_msg("%s: %s", text, err.message);
	return spec;
}

static void keys_have_perfs_names_too(void **state)
{
	for (int key = 0; key < SPEC_KEY_COUNT; key++)
		assert_int_equal(spec_key_find(spec_options[key].name), key);
	assert_int_equal(spec_key_find("MAX_delay"), SPEC_MAX_DELAY);
	assert_int_equal(spec_key_find("callchain"), SPEC_STACK);
	assert_int_equal(spec_key_find("max"), -ENOENT);
	assert_int_equal(spec_key_find(""), -ENOENT);
}

static void values_are_read_from_json(void **state)
{
	CLEANUP(spec_done)
	struct spec spec = make("{'event':['cs','a,b'],'period':1e3,'cpus':[3,1,2],"
				"'pid':[7,'8,7'],'stack':'fp','regs':['rax','sp'],'phys':false,"
				"'buffer':'4M','max_delay':0.25,'source':'PERF'}");

	assert_int_equal(spec.n_events, 2);
	assert_string_equal(spec.events[1], "a,b");
	assert_int_equal(spec.period, 1000);
	assert_string_equal(spec.cpus, "1-3");
	assert_int_equal(spec.n_pids, 2);
	assert_int_equal(spec.pids[1], 8);
	assert_true(spec.stack && !spec.phys && (spec.given & BIT(SPEC_PHYS)));
	assert_int_equal(spec.buffer, 4 * MIB);
	assert_int_equal(spec.max_delay, 250 * NS_PER_MS);
	assert_int_equal(spec.source, SOURCE_PERF);
	assert_false(spec_is_wide(&spec));
}

static void json_and_copies_are_exact(void **state)
{
	static const char *const texts[] = {
		"{}",
		"{'event':['cs','{a,b}:S'],'period':9223372036854775807,'pid':[2,1],'cpus':'0,2-5'"
		"}",
		"{'frequency':'max','all_cpus':true,'lbr':false,'regs':'none','max_rate':0}",
		"{'cgroup':'/a "
		"b','regs':'all','buffer':4097,'max_delay':'100001ns','source':'kmod'}",
	};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		CLEANUP(json_object_putp) struct json_object *object = json_object_new_object();
		CLEANUP(spec_done) struct spec spec = make(texts[i]), back = { 0 }, copy = { 0 };

		spec_to_json(&spec, object);
		back = make(json_object_to_json_string(object));
		spec_copy(&copy, &spec);
		assert_true(spec_equal(&spec, &back) && spec_equal(&spec, &copy));
		assert_true(back.given == spec.given && copy.given == spec.given);
		assert_int_equal(spec_equal(&spec, &(struct spec){ 0 }), i == 0);
	}
}

static void mistakes_are_named(void **state)
{
	static const char *const cases[][2] = {
		{ "{'event':' '}", "name is empty" },
		{ "{'event':'a\\u0000b'}", "NUL" },
		{ "{'event':[['a']]}", "does not fit" },
		{ "{'cgroup':'caf\xe9'}", "not UTF-8" },
		{ "{'period':0}", "more than 0" },
		{ "{'period':-1}", "period" },
		{ "{'period':1.5}", "period" },
		{ "{'period':true}", "does not fit" },
		{ "{'period':null}", "does not fit" },
		{ "{'period':9223372036854775808}", "too large" },
		{ "{'pid':0}", "not a process id" },
		{ "{'pid':2147483648}", "not a process id" },
		{ "{'pid':[]}", "empty" },
		{ "{'cpus':''}", "empty" },
		{ "{'cpus':'3-1'}", "like 0,2-5" },
		{ "{'cgroup':''}", "empty" },
		{ "{'regs':'ax,ds'}", "cannot capture 'ds'" },
		{ "{'stack':'dwarf'}", "frame pointers" },
		{ "{'call_graph':'lbr'}", "fp or dwarf" },
		{ "{'call_graph':'dwarf,65K'}", "up to 64K" },
		{ "{'call_graph':'dwarf,0'}", "up to 64K" },
		{ "{'lbr':'maybe'}", "lbr" },
		{ "{'max_delay':'99us'}", "out of range" },
		{ "{'max_delay':'61m'}", "out of range" },
		{ "{'source':'pt'}", "auto, kmod or perf" },
		{ "{'period':1,'frequency':1}", "contradict" },
		{ "{'max_rate':1,'frequency':1}", "steers" },
		{ "{'pid':1,'all_cpus':true}", "different targets" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		CLEANUP(spec_done) struct spec spec = { 0 };
		struct error err;

		if (apply(&spec, cases[i][0], &err) >= 0)
			fail_msg("%s was taken", cases[i][0]);
		assert_contains(err.message, cases[i][1]);
	}
}

static void limits_are_exact(void **state)
{
	CLEANUP(spec_done) struct spec spec = { 0 };
	char text[SPEC_TEXT_MAX + 2] = { 0 };

	memset(text, 'x', SPEC_TEXT_MAX + 1);
	assert_int_equal(spec_set(&spec, SPEC_CGROUP, text, NULL), -EINVAL);
	assert_int_equal(spec_set(&spec, SPEC_CGROUP, text + 1, NULL), 0);
	for (int i = 1; i <= SPEC_PIDS_MAX + 1; i++) {
		snprintf(text, sizeof(text), "%d", i);
		assert_int_equal(spec_set(&spec, SPEC_PID, text, NULL) < 0, i > SPEC_PIDS_MAX);
		assert_int_equal(spec_set(&spec, SPEC_EVENT, text, NULL) < 0, i > SPEC_EVENTS_MAX);
	}
}

static void registers_have_perfs_numbers(void **state)
{
	uint64_t mask;

	assert_int_equal(spec_parse_regs("AX, rsp,rip,rflags,r8,r15,xmm1", &mask, NULL), 0);
	assert_int_equal(mask,
			 BIT(0) | BIT(7) | BIT(8) | BIT(9) | BIT(16) | BIT(23) | BIT(34) | BIT(35));
	assert_int_equal(spec_parse_regs("8", &mask, NULL), -EINVAL);
	assert_int_equal(spec_parse_regs(",", &mask, NULL), -EINVAL);
}

static void expect_update(const char *before, const char *change, const char *after)
{
	CLEANUP(spec_done) struct spec a = make(before), b = make(change), c = make(after);

	spec_update(&a, &b);
	assert_true(spec_equal(&a, &c));
	assert_int_equal(a.given, c.given);
}

static void an_update_replaces_only_what_it_gives(void **state)
{
	expect_update("{'event':['a','b'],'stack':true,'lbr':true}", "{'event':'c','lbr':false}",
		      "{'event':'c','stack':true,'lbr':false}");
	expect_update("{'period':5}", "{'frequency':9}", "{'frequency':9}");
	expect_update("{'frequency':9}", "{'period':5}", "{'period':5}");
	expect_update("{'all_cpus':true}", "{'cpus':1}", "{'cpus':1}");
	expect_update("{'cpus':1}", "{'all_cpus':true}", "{'all_cpus':true}");
	expect_update("{'regs':'ax'}", "{'regs':'no'}", "{'regs':'none'}");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(keys_have_perfs_names_too),
		cmocka_unit_test(values_are_read_from_json),
		cmocka_unit_test(json_and_copies_are_exact),
		cmocka_unit_test(mistakes_are_named),
		cmocka_unit_test(limits_are_exact),
		cmocka_unit_test(registers_have_perfs_numbers),
		cmocka_unit_test(an_update_replaces_only_what_it_gives),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
