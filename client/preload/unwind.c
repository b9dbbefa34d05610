// SPDX-License-Identifier: MIT
/* Finds in .eh_frame the rule for one return address. */
#include "preload/cfi.h"
#include "preload/unwind.h"

uint64_t unwind_rules[1 << RULE_BITS];

/* libgcc's search of the loaded objects. It takes no lock. */
struct eh_bases {
	void *text, *data, *function;
};
struct fde_head {
	uint32_t length, cie_distance;
} __attribute__((packed));
const struct fde_head *find_fde(void *address, struct eh_bases *bases) __asm__("_Unwind_Find_FDE");

static bool find_row(struct cfi_row *ret, uintptr_t address)
{
	struct eh_bases bases;
	const struct fde_head *fde = find_fde((void *)address, &bases);
	struct cfi_section section = { .word = sizeof(void *) };
	struct cfi_entry entry;
	size_t offset;

	if (!fde)
		return false;
	/* The part of the section from the entry's CIE to its own end. */
	offset = fde->cie_distance - sizeof(fde->length);
	section.data = (const uint8_t *)fde - offset;
	section.size = offset + sizeof(fde->length) + fde->length;
	section.address = (uintptr_t)section.data;
	return cfi_entry_read(&entry, &section, &offset) &&
	       cfi_row_find(ret, &section, &entry, address);
}

static bool is_on_stack(const struct cfi_rule *rule)
{
	return rule->how == CFI_CFA && rule->loads;
}

uint64_t unwind_find_rule(uintptr_t return_address)
{
	const struct dwarf_regs *regs = arch_dwarf_regs(sizeof(void *));
	struct cfi_row row;
	uint64_t cfa, bp;

	if (!find_row(&row, return_address - 1) || row.cfa.how != CFI_REGISTER ||
	    (row.cfa.reg != regs->sp && row.cfa.reg != regs->bp) || !is_on_stack(&row.ip) ||
	    -row.ip.offset != 8 || (row.bp.how != CFI_SAME && !is_on_stack(&row.bp)))
		return 0;
	cfa = row.cfa.offset / 8;
	bp = -row.bp.offset / 8;
	if ((row.cfa.offset | row.bp.offset) % 8 || cfa >= BIT(PACKED_BP_SHIFT) || bp > UINT8_MAX)
		return 0;
	return cfa | bp << PACKED_BP_SHIFT |
	       (uint64_t)(row.cfa.reg == regs->bp) << PACKED_BASE_SHIFT;
}

void unwind_forget(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(unwind_rules); i++)
		if (__atomic_load_n(&unwind_rules[i], __ATOMIC_RELAXED))
			__atomic_store_n(&unwind_rules[i], 0, __ATOMIC_RELAXED);
}
