// SPDX-License-Identifier: MIT
/* Finds in .eh_frame the rule for one return address. */
#include <dwarf.h>

#include "preload/unwind.h"

#define DWARF_BP 6
#define DWARF_SP 7
#define DWARF_IP 16

#define SAVED_STATES_MAX 4

/* How to find the caller's frame. The CFA is its stack pointer. */
struct caller_rule {
	uint64_t base; /* the register that the CFA is counted from; 0 ends the walk */
	int64_t cfa;
	int64_t bp; /* where bp is saved, from the CFA; 0 if it is unchanged */
	bool unknown; /* bp or the return address is somewhere that this cannot follow */
};

uint64_t unwind_rules[1 << RULE_BITS];

/* libgcc's search of the loaded objects. It takes no lock. */
struct eh_bases {
	void *text, *data, *function;
};
const uint8_t *find_fde(void *address, struct eh_bases *bases) __asm__("_Unwind_Find_FDE");

struct cfi_program {
	const uint8_t *at, *end;
	uint64_t location, code_factor;
	int64_t data_factor;
	struct caller_rule rule, saved[SAVED_STATES_MAX];
	size_t n_saved;
};

static uint64_t read_fixed(const uint8_t **at, size_t size)
{
	uint64_t value = 0;

	for (size_t i = 0; i < size; i++)
		value |= (uint64_t) * (*at)++ << 8 * i;
	return value;
}

static int64_t read_leb(const uint8_t **at, bool is_signed)
{
	uint64_t value = 0, byte = 0x80;
	unsigned int shift = 0;

	for (; (byte & 0x80) && shift < 63; shift += 7) {
		byte = *(*at)++;
		value |= (byte & 0x7f) << shift;
	}
	return (int64_t)(is_signed && (byte & 0x40) ? value | UINT64_MAX << shift : value);
}

static void set_saved(struct caller_rule *rule, int64_t reg, int64_t offset, bool known)
{
	if (reg == DWARF_BP)
		rule->bp = offset;
	rule->unknown |= reg == DWARF_BP ? !known : reg == DWARF_IP && offset != -8;
}

/* Runs one instruction. False if it is not understood. */
static bool cfi_step(struct cfi_program *p)
{
	const uint8_t byte = *p->at++, op = byte & 0xc0 ?: byte;
	struct caller_rule *rule = &p->rule;
	int64_t reg = byte & 0x3f;

	switch (op) {
	case DW_CFA_nop:
		return true;
	case DW_CFA_advance_loc:
		p->location += (byte & 0x3f) * p->code_factor;
		return true;
	case DW_CFA_advance_loc1:
	case DW_CFA_advance_loc2:
	case DW_CFA_advance_loc4:
		p->location +=
			read_fixed(&p->at, 1u << (op - DW_CFA_advance_loc1)) * p->code_factor;
		return true;
	case DW_CFA_offset:
		set_saved(rule, reg, read_leb(&p->at, false) * p->data_factor, true);
		return true;
	case DW_CFA_restore:
		set_saved(rule, reg, 0, true);
		return true;
	case DW_CFA_undefined:
	case DW_CFA_same_value:
		set_saved(rule, read_leb(&p->at, false), 0, op == DW_CFA_same_value);
		return true;
	case DW_CFA_def_cfa:
		rule->base = (uint64_t)read_leb(&p->at, false);
		rule->cfa = read_leb(&p->at, false);
		return true;
	case DW_CFA_def_cfa_register:
		rule->base = (uint64_t)read_leb(&p->at, false);
		return true;
	case DW_CFA_def_cfa_offset:
		rule->cfa = read_leb(&p->at, false);
		return true;
	case DW_CFA_GNU_args_size:
		read_leb(&p->at, false);
		return true;
	case DW_CFA_remember_state:
		if (p->n_saved == SAVED_STATES_MAX)
			return false;
		p->saved[p->n_saved++] = *rule;
		return true;
	case DW_CFA_restore_state:
		if (!p->n_saved)
			return false;
		*rule = p->saved[--p->n_saved];
		return true;
	default:
		return false;
	}
}

static bool cfi_run(struct cfi_program *p, uintptr_t address)
{
	while (p->at < p->end && p->location <= address)
		if (!cfi_step(p))
			return false;
	return true;
}

/* Reads the head of a CIE. Compilers write "zR" or "zPLR", and addresses of four bytes. */
static bool cfi_begin(struct cfi_program *p, const uint8_t *cie)
{
	const char *augmentation = (const char *)cie + 9;
	const uint64_t length = read_fixed(&cie, 4);
	int64_t skipped;

	p->end = cie + length;
	for (p->at = (const uint8_t *)augmentation; *p->at; p->at++)
		;
	if (augmentation[0] != 'z' || p->at++ [-1] != 'R')
		return false;
	p->code_factor = (uint64_t)read_leb(&p->at, false);
	p->data_factor = read_leb(&p->at, true);
	read_leb(&p->at, false);
	skipped = read_leb(&p->at, false);
	p->at += skipped;
	return (p->at[-1] & 0x07) == DW_EH_PE_udata4;
}

static struct caller_rule find_rule(uintptr_t address)
{
	struct eh_bases bases;
	const uint8_t *fde = find_fde((void *)address, &bases), *end, *cie;
	struct cfi_program p = { 0 };
	int64_t skipped;

	if (!fde)
		return p.rule;
	end = fde + 4;
	end += read_fixed(&fde, 4);
	cie = fde;
	cie -= read_fixed(&fde, 4);
	p.location = (uintptr_t)bases.function;
	if (!cfi_begin(&p, cie) || !cfi_run(&p, address))
		return (struct caller_rule){ 0 };

	p.at = fde + 8;
	skipped = read_leb(&p.at, false);
	p.at += skipped;
	p.end = end;
	return cfi_run(&p, address) ? p.rule : (struct caller_rule){ 0 };
}

uint64_t unwind_find_rule(uintptr_t return_address)
{
	const struct caller_rule rule = find_rule(return_address - 1);
	const uint64_t cfa = (uint64_t)rule.cfa / 8, bp = (uint64_t)-rule.bp / 8;

	if (rule.unknown || (rule.base != DWARF_SP && rule.base != DWARF_BP) ||
	    (rule.cfa | rule.bp) % 8 || cfa >= BIT(PACKED_BP_SHIFT) || bp > UINT8_MAX)
		return 0;
	return cfa | bp << PACKED_BP_SHIFT | (uint64_t)(rule.base == DWARF_BP) << PACKED_BASE_SHIFT;
}

void unwind_forget(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(unwind_rules); i++)
		if (__atomic_load_n(&unwind_rules[i], __ATOMIC_RELAXED))
			__atomic_store_n(&unwind_rules[i], 0, __ATOMIC_RELAXED);
}
