/* SPDX-License-Identifier: MIT */
/* Our reader of call-frame information beside libdw, on the libraries that this test has loaded. */
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <link.h>

#include "../seeded.h"
#include "symbols/symtab.h"

static void expect_cfa(const struct cfi_rule *rule, Dwarf_Frame *frame)
{
	Dwarf_Op *ops;
	size_t n;

	/* libdw refuses a new register for a CFA that was an expression, which libgcc takes. */
	if (dwarf_frame_cfa(frame, &ops, &n) != 0)
		return;
	if (n != 1 || ops->atom != DW_OP_bregx) {
		assert_int_equal(rule->how, CFI_EXPRESSION);
		assert_int_equal(*rule->expression, ops->atom);
		return;
	}
	assert_int_equal(rule->how, CFI_REGISTER);
	assert_int_equal(rule->reg, ops->number);
	assert_int_equal(rule->offset, ops->number2);
}

static void expect_register(const struct cfi_rule *rule, Dwarf_Frame *frame, int number)
{
	Dwarf_Op room[3], *ops;
	size_t n;

	assert_int_equal(dwarf_frame_register(frame, number, room, &ops, &n), 0);
	if (!n) {
		assert_in_range(rule->how, CFI_SAME, CFI_UNDEFINED);
	} else if (ops->atom == DW_OP_regx) {
		assert_int_equal(rule->how, CFI_REGISTER);
		assert_int_equal(rule->reg, ops->number);
	} else {
		assert_int_equal(rule->how, ops == room ? CFI_CFA : CFI_EXPRESSION);
		assert_int_equal(rule->loads, ops[n - 1].atom != DW_OP_stack_value);
		if (ops == room)
			assert_int_equal(rule->offset, n > 1 && ops[1].atom == DW_OP_plus_uconst
							       ? ops[1].number
							       : 0);
	}
}

/* Compares the first and the last address of the row at @address. Returns where the next begins. */
static uint64_t expect_row(const struct frame_list *frames, Dwarf_CFI *cfi, uint64_t address)
{
	const struct dwarf_regs *regs = arch_dwarf_regs(frames->section.word);
	Dwarf_Frame *frame;
	Dwarf_Addr end;
	bool is_signal;

	assert_int_equal(dwarf_cfi_addrframe(cfi, address, &frame), 0);
	dwarf_frame_info(frame, NULL, &end, &is_signal);
	for (int last = 0; last < 2; last++, address = end - 1) {
		struct cfi_entry entry;
		struct cfi_row row;

		assert_true(frame_list_find(frames, address, &entry));
		assert_true(cfi_row_find(&row, &frames->section, &entry, address));
		assert_int_equal(entry.is_signal, is_signal);
		expect_cfa(&row.cfa, frame);
		expect_register(&row.bx, frame, regs->bx);
		expect_register(&row.bp, frame, regs->bp);
		expect_register(&row.ip, frame, regs->ip);
	}
	free(frame);
	return end;
}

static int compare_file(struct dl_phdr_info *info, size_t size, void *rows)
{
	struct frame_list frames = { 0 };
	struct elf_file file;
	Dwarf_CFI *cfi;

	if (*info->dlpi_name != '/')
		return 0;
	assert_int_equal(elf_file_open(&file, info->dlpi_name), 0);
	frame_list_read(&frames, file.elf, elf_file_section(&file, ".eh_frame", &(GElf_Shdr){ 0 }),
			false);
	cfi = dwarf_getcfi_elf(file.elf);
	for (size_t i = 0; i < frames.ranges.n; i++) {
		const struct span span = frames.ranges.at[i].span;

		for (uint64_t at = span.start; at < span.end; ++*(size_t *)rows)
			at = expect_row(&frames, cfi, at);
	}
	dwarf_cfi_end(cfi);
	free(frames.ranges.at);
	elf_file_close(&file);
	return 0;
}

static void every_row_is_as_libdw_reads_it(void **state)
{
	size_t rows = 0;

#ifndef __x86_64__
	print_message("the libraries of this machine are not for x86\n");
	skip();
#endif
	dl_iterate_phdr(compare_file, &rows);
	assert_in_range(rows, 10000, SIZE_MAX);
}

/* libdw takes 1.6 GB for this one. */
static void a_huge_register_number_is_ignored(void **state)
{
	static const uint8_t data[] = {
		14,
		0,
		0,
		0,
		0,
		0,
		0,
		0,
		1,
		0,
		1,
		0x78,
		16, /* a CIE */
		DW_CFA_def_cfa,
		7,
		8,
		DW_CFA_offset | 16,
		1,
		27,
		0,
		0,
		0,
		22,
		0,
		0,
		0, /* the FDE of 16 bytes at 64 */
		64,
		0,
		0,
		0,
		0,
		0,
		0,
		0,
		16,
		0,
		0,
		0,
		0,
		0,
		0,
		0,
		DW_CFA_undefined,
		0x86,
		0x80,
		0x80,
		0x30,
		DW_CFA_def_cfa_offset,
		24,
	};
	const struct cfi_section section = { data, sizeof(data), .word = 8 };
	struct cfi_entry entry;
	struct cfi_row row;
	size_t offset = 0;

	assert_false(cfi_entry_read(&entry, &section, &offset));
	assert_true(cfi_entry_read(&entry, &section, &offset));
	assert_int_equal(offset, sizeof(data));
	assert_true(cfi_row_find(&row, &section, &entry, 70));
	assert_int_equal(row.cfa.offset, 24);
	assert_int_equal(row.bp.how, CFI_SAME);
	assert_int_equal(row.ip.offset, -8);
}

static void instructions_past_the_limit_are_refused(void **state)
{
	static const uint8_t nops[256 * KIB + 1];
	const struct cfi_bytes most = { nops, nops + sizeof(nops) - 1 },
			       more = { nops, nops + sizeof(nops) };
	const struct cfi_section section = { nops, sizeof(nops), .word = 8 };
	struct cfi_entry entry = { 64, 16, most, most, .returns_to_ip = true };
	struct cfi_row row;

	assert_true(cfi_row_find(&row, &section, &entry, 70));
	entry.initial = more;
	assert_false(cfi_row_find(&row, &section, &entry, 70));
	SWAP(entry.initial, entry.instructions);
	assert_false(cfi_row_find(&row, &section, &entry, 70));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_row_is_as_libdw_reads_it),
		cmocka_unit_test(a_huge_register_number_is_ignored),
		cmocka_unit_test(instructions_past_the_limit_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
