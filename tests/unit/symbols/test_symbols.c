// SPDX-License-Identifier: MIT
/* What only reports see of symbols, tried on this very program: stacks, identity, placeholders. */
#include <link.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "symbols/binary.h"

#include <cmocka.h>

#define KERNEL_TEXT UINT64_C(0xffffffff81000000)
#define PID 4194500

struct fixture {
	struct symbols *symbols;
	struct tasks *tasks;
	const struct process *process;
	struct text_pool texts;
};

static volatile long counter;

static __attribute__((noinline)) uint64_t return_address(void)
{
	counter++;
	return (uintptr_t)__builtin_return_address(0);
}

static __attribute__((noinline)) uint64_t caller(void)
{
	uint64_t address = return_address();

	counter++;
	return address;
}

static void put(struct fixture *f, struct record record)
{
	if (record.type == RECORD_MAP)
		symbols_identify(f->symbols, &record.map);
	assert_int_equal(tasks_apply(f->tasks, &record), 0);
	symbols_observe(f->symbols, f->tasks, &record);
}

static int map_program(struct dl_phdr_info *info, size_t size, void *fixture)
{
	CLEANUP(freep) char *path = realpath("/proc/self/exe", NULL);
	struct stat file;

	assert_int_equal(stat(path ?: "", &file), 0);
	for (const ElfW(Phdr) *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum;
	     at++) {
		struct map_record map = {
			.pid = PID,
			.prot = MAP_PROT_KNOWN | (at->p_flags & PF_X ? MAP_EXEC : MAP_READ),
			.start = info->dlpi_addr + at->p_vaddr,
			.end = info->dlpi_addr + at->p_vaddr + at->p_memsz,
			.offset = at->p_offset,
			.path = path,
			.id = { .inode = file.st_ino,
				.major = major(file.st_dev),
				.minor = minor(file.st_dev) },
		};

		if (at->p_type == PT_LOAD)
			put(fixture, (struct record){ RECORD_MAP, .map = map });
	}
	return 1;
}

static int set_up(void **state)
{
	struct fixture *f = calloc(1, sizeof(*f));

	unsetenv("DEBUGINFOD_URLS");
	*state = f;
	if (!f || symbols_new(&f->symbols, &(struct symbols_options){ .live = true }, NULL) < 0)
		return -1;
	f->tasks = tasks_new();
	dl_iterate_phdr(map_program, f);
	f->process = tasks_process(f->tasks, PID);
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *f = *state;

	symbols_free(f->symbols);
	tasks_free(f->tasks);
	text_pool_done(&f->texts);
	free(f);
	return 0;
}

static const struct text *text(struct fixture *f, const char *s)
{
	return text_pool_get(&f->texts, s, strlen(s));
}

static void check_stack(struct fixture *f, const struct sample *sample, const char *expected)
{
	CLEANUP(buf_done) struct buf labels = { 0 };
	size_t n;
	const struct code *const *frames = symbols_sample_stack(f->symbols, f->process, sample, &n);

	for (size_t i = 0; i < n; i++)
		buf_printf(&labels, "%s%s", i ? " " : "", frames[i]->function->label->str);
	assert_string_equal(buf_string(&labels), expected);
}

static void test_stacks(void **state)
{
	struct fixture *f = *state;
	const uint64_t addresses[] = { KERNEL_TEXT, KERNEL_TEXT + 64, (uintptr_t)return_address,
				       caller(), 0 };
	const struct text *names[] = { text(f, "copy"), text(f, "syscall") };
	struct sample sample = { .has = HAS(MODE) | HAS(IP),
				 .mode = MODE_USER,
				 .ip = addresses[2] };

	check_stack(f, &sample, "return_address");
	sample.has |= HAS(STACK);
	sample.stack = (struct sample_stack){ 3, addresses + 2 };
	check_stack(f, &sample, "return_address caller [unknown]");

	/* As an ordinary user, a member of the group, and root see a sample in the kernel. */
	sample.has = HAS(MODE) | HAS(STACK);
	sample.mode = MODE_KERNEL;
	sample.stack.n = 2;
	check_stack(f, &sample, "[unknown] return_address caller");
	sample.has |= HAS(KERNEL_STACK);
	sample.kernel_stack = (struct sample_texts){ 1, names + 1 };
	check_stack(f, &sample, "[unknown] syscall return_address caller");
	sample.has |= HAS(SYM);
	sample.sym = names[0];
	sample.kernel_stack = (struct sample_texts){ 2, names };
	check_stack(f, &sample, "copy syscall return_address caller");
	sample.has |= HAS(IP);
	sample.ip = KERNEL_TEXT;
	sample.stack = (struct sample_stack){ 4, addresses };
	check_stack(f, &sample, "copy syscall return_address caller");
	assert_string_equal(
		symbols_sample_code(f->symbols, f->process, &sample)->function->dso->str,
		"[kernel]");

	sample = (struct sample){ .has = HAS(MODE) | HAS(IP), .mode = MODE_GUEST_USER };
	sample.ip = addresses[2];
	check_stack(f, &sample, "[unknown]");
}

static void test_equal_things_are_one_pointer(void **state)
{
	struct fixture *f = *state;
	const struct code *code = symbols_code(f->symbols, f->process, caller());
	struct datum datum = symbols_data(f->symbols, f->process, (uintptr_t)&counter + 2);
	struct sample named = { .has = HAS(IP) | HAS(SYM),
				.ip = caller(),
				.sym = text(f, "caller") };
	const struct process *child;

	put(f, (struct record){ RECORD_TASK, .task = { TASK_FORK, 0, 7, 7, PID, PID } });
	child = tasks_process(f->tasks, 7);
	assert_ptr_equal(symbols_code(f->symbols, child, caller()), code);
	assert_ptr_equal(symbols_code(f->symbols, child, (uintptr_t)caller)->function,
			 code->function);
	assert_ptr_equal(symbols_sample_code(f->symbols, child, &named), code);
	assert_ptr_equal(symbols_data(f->symbols, child, (uintptr_t)&counter).object, datum.object);
	assert_string_equal(datum.object->name->str, "counter");
	assert_int_equal(datum.offset, 2);
}

static void test_given_names_stand_in_for_a_missing_file(void **state)
{
	struct fixture *f = *state;
	struct map_record map = { .pid = PID, .start = 0x1000, .end = 0x3000, .path = "/no/such" };
	struct sample sample = { .has = HAS(IP) | HAS(ADDR), .ip = 0x1000, .addr = 0x2000 };
	const struct symbols_problem *problems;
	const struct code *code;
	struct datum datum;
	size_t n;

	put(f, (struct record){ RECORD_MAP, .map = map });
	code = symbols_sample_code(f->symbols, f->process, &sample);
	assert_null(code->function->name);
	assert_string_equal(code->function->dso->str, "/no/such");

	sample.has |= HAS(SYM) | HAS(LINE) | HAS(OBJECT);
	sample.sym = text(f, "triad");
	sample.line = text(f, "/src/a:b.c:42");
	sample.object = text(f, "stats+0x18");
	code = symbols_sample_code(f->symbols, f->process, &sample);
	assert_string_equal(code->function->name->str, "triad");
	assert_string_equal(code->line->file->str, "/src/a:b.c");
	assert_int_equal(code->line->number, 42);
	datum = symbols_sample_data(f->symbols, f->process, &sample);
	assert_string_equal(datum.object->name->str, "stats");
	assert_int_equal(datum.offset, 0x18);
	sample.object = text(f, "stats.rx");
	assert_ptr_equal(symbols_sample_data(f->symbols, f->process, &sample).object, datum.object);

	problems = symbols_problems(f->symbols, &n);
	assert_int_equal(n, 1);
	assert_string_equal(problems[0].kind, "missing");
}

static void test_stripped_code_is_grouped_by_function(void **state)
{
	struct fixture *f = *state;
	const struct code *code = symbols_code(f->symbols, f->process, caller());
	CLEANUP(elf_file_close) struct elf_file file = { 0 };
	CLEANUP(symtab_done) struct symtab symtab = { 0 };
	const struct symbol *range;

	assert_int_equal(elf_file_open(&file, "/proc/self/exe"), 0);
	assert_int_equal(symtab_load(&symtab, &file, &(struct elf_file){ 0 }), 0);
	symtab.functions.n = 0;
	range = symtab_function(&symtab, code->address);
	assert_non_null(range);
	assert_null(range->name);
	assert_int_equal(range->span.start, code->function->start);
	assert_int_equal(range->span.end, code->function->start + code->function->size);
}

static void test_a_name_that_expands_without_end_stays_mangled(void **state)
{
	CLEANUP(store_done) struct store store = { 0 };
	CLEANUP(buf_done) struct buf symbol = { 0 };

	/* Each template argument holds the one before it twice. */
	buf_puts(&symbol, "_Z1fI1pIiiE");
	for (const char *id = "123456789ABCDEFGHIJKLMNOPQRSTUVW"; *id; id++)
		buf_printf(&symbol, "S0_IS%c_S%c_E", *id, *id);
	buf_puts(&symbol, "Evv");
	assert_string_equal(store_demangled(&store, buf_string(&symbol))->str, symbol.data);
	assert_string_equal(store_demangled(&store, "_Z1fI1pIiiES0_IS1_S1_EEvv")->str,
			    "f<p<int, int>, p<p<int, int>, p<int, int> > >");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_stacks),
		TEST(test_equal_things_are_one_pointer),
		TEST(test_given_names_stand_in_for_a_missing_file),
		TEST(test_stripped_code_is_grouped_by_function),
		cmocka_unit_test(test_a_name_that_expands_without_end_stays_mangled),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
