/* SPDX-License-Identifier: MIT */
/* The daemon's names of kernel functions, from a scripted /proc. */
#include "script.h"

#define BUILT_IN "ffffffff81000000 T start\nffffffff81000100 T end\n"
#define MODULE(name)                                                                             \
	"ffffffffc0000000 t " name "_read\t[" name "]\nffffffffc0000100 t " name "_exit\t[" name \
	"]\n"

static const char *kallsyms, *modules;
static int reads;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
FILE *__real_fopen64(const char *path, const char *mode);
FILE *__wrap_fopen64(const char *path, const char *mode);
FILE *__wrap_fopen64(const char *path, const char *mode)
{
	const char *text = streq(path, "/proc/kallsyms")  ? kallsyms
			   : streq(path, "/proc/modules") ? modules
							  : NULL;

	reads += streq(path, "/proc/kallsyms");
	return text ? fmemopen((void *)text, strlen(text), "r") : __real_fopen64(path, mode);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static const char *name_at(struct kernel_names *names, uint64_t address)
{
	const struct text *text = kernel_names_find(names, address);

	return text ? text->str : "none";
}

static void a_module_in_the_place_of_another_never_gets_its_names(void **state)
{
	struct kernel_names *names;

	kallsyms = BUILT_IN MODULE("old");
	modules =
		"old 4096 0 - Live 0xffffffffc0000000\nlast 4096 0 - Live 0xffffffffc1000000 (O)\n";
	names = kernel_names_get();
	script_run(NS_PER_S);
	assert_int_equal(kernel_names_wait(names, NULL), 0);
	assert_string_equal(name_at(names, 0xffffffffc0000010), "old_read");

	modules = "old 4096 2 last, Live 0xffffffffc0000000\nlast 4096 0 - Live 0xffffffffc1000000 "
		  "(O)\n";
	script_run(NS_PER_S);
	assert_string_equal(name_at(names, 0xffffffffc0000010), "old_read");
	assert_int_equal(reads, 1);

	kallsyms = BUILT_IN MODULE("new");
	modules =
		"last 4096 0 - Live 0xffffffffc1000000 (O)\nnew 4096 0 - Live 0xffffffffc0000000\n";
	script_run(NS_PER_S);
	assert_string_equal(name_at(names, 0xffffffffc0000010), "none");
	assert_string_equal(name_at(names, 0xffffffff81000010), "start");
	script_run(NS_PER_MS);
	assert_string_equal(name_at(names, 0xffffffffc0000010), "new_read");
	kernel_names_unref(names);
}

static bool warns_of_kernel_names(const char *method, const char *params)
{
	struct client *client = client_new(LEVEL_ROOT, 0);
	struct json_object *header;

	client_call(client, method, params);
	header = client_read(client);
	assert_string_equal(json_get_string(header, "type"), "header");
	return strstr(json_object_to_json_string(header), "kernel code has no names");
}

static void hidden_addresses_are_told_only_where_the_kernel_may_be_sampled(void **state)
{
	kallsyms = "0000000000000000 T start\n";
	modules = "\n";
	script.room = 8;
	assert_true(warns_of_kernel_names("record", "'event':'cycles','symbols':true"));
	assert_true(warns_of_kernel_names("record", "'event':'cycles:u,branches','symbols':true"));
	assert_false(warns_of_kernel_names("record", "'event':'cycles:u','symbols':true"));

	/* Its events may be changed while it is watched. */
	client_call(client_new(LEVEL_ROOT, 0), "start", "'name':'s','event':'cycles:u'");
	assert_true(warns_of_kernel_names("watch", "'name':'s','symbols':true"));
	script.sessions.poller.host.may_monitor = false;
	script.sessions.poller.host.machine->paranoid = 2;
	assert_false(warns_of_kernel_names("watch", "'name':'s','symbols':true"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(
			a_module_in_the_place_of_another_never_gets_its_names, script_begin,
			script_end),
		cmocka_unit_test_setup_teardown(
			hidden_addresses_are_told_only_where_the_kernel_may_be_sampled,
			script_begin, script_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
