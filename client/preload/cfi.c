// SPDX-License-Identifier: MIT
#include "preload/cfi.h"

#include <dwarf.h>

#define AUGMENTATION_MAX 8
#define SAVED_ROWS_MAX 4
#define PROGRAM_BYTES_MAX (256 * KIB) /* it is run anew for each address */

/* Splits off the next @size bytes. */
static struct cfi_bytes take(struct cfi_bytes *bytes, uint64_t size)
{
	const uint8_t *start = bytes->at;

	bytes->failed |= size > (size_t)(bytes->end - start);
	bytes->at = bytes->failed ? bytes->end : start + size;
	return (struct cfi_bytes){ start, bytes->failed ? start : bytes->at, bytes->failed };
}

static uint64_t extend(uint64_t value, size_t bits, bool is_signed)
{
	return is_signed && bits && bits < 64 && value >> (bits - 1) ? value | UINT64_MAX << bits
								     : value;
}

uint64_t cfi_read_fixed(struct cfi_bytes *bytes, size_t size, bool is_signed)
{
	uint64_t value = 0;

	for (struct cfi_bytes part = take(bytes, size); part.end > part.at;)
		value = value << 8 | *--part.end;
	return extend(value, 8 * size, is_signed);
}

static uint8_t read_byte(struct cfi_bytes *bytes)
{
	return (uint8_t)cfi_read_fixed(bytes, 1, false);
}

uint64_t cfi_read_leb(struct cfi_bytes *bytes, bool is_signed)
{
	uint64_t value = 0, byte = 0x80;
	size_t bits = 0;

	for (; (byte & 0x80) && bits < 64; bits += 7) {
		byte = read_byte(bytes);
		value |= (byte & 0x7f) << bits;
	}
	bytes->failed |= byte >= 0x80;
	return extend(value, bits, is_signed);
}

/* A number in one of the formats DW_EH_PE_*. */
static uint64_t read_encoded(struct cfi_bytes *bytes, uint8_t encoding, size_t word)
{
	const uint8_t format = encoding & 7;
	const bool is_signed = encoding & DW_EH_PE_signed;

	bytes->failed |= format > DW_EH_PE_udata8;
	if (format == DW_EH_PE_uleb128)
		return cfi_read_leb(bytes, is_signed);
	return cfi_read_fixed(bytes, format == DW_EH_PE_absptr ? word : 1u << (format - 1),
			      is_signed);
}

static uint64_t read_address(struct cfi_bytes *bytes, const struct cfi_section *section,
			     uint8_t encoding)
{
	const uint64_t here = section->address + (size_t)(bytes->at - section->data);

	bytes->failed |= (encoding & 0xf0) > DW_EH_PE_pcrel;
	return read_encoded(bytes, encoding, section->word) +
	       (encoding & DW_EH_PE_pcrel ? here : 0);
}

/* The entry at *@offset after its head. *@ret_cie is where its CIE is, or UINT64_MAX for a CIE. */
static struct cfi_bytes entry_open(const struct cfi_section *section, size_t *offset,
				   uint64_t *ret_cie)
{
	struct cfi_bytes rest = { section->data + *offset, section->data + section->size }, body;
	const uint64_t length = cfi_read_fixed(&rest, 4, false);
	const bool is_wide = length == UINT32_MAX;
	uint64_t here, id;

	body = take(&rest, is_wide ? cfi_read_fixed(&rest, 8, false) : length);
	here = (size_t)(body.at - section->data);
	id = cfi_read_fixed(&body, is_wide ? 8 : 4, section->is_debug);
	*ret_cie = section->is_debug ? id : id ? here - id : UINT64_MAX;
	*offset = (size_t)(rest.at - section->data);
	return body;
}

/* Each letter after a "z" stands for some of @data. */
static bool augment(struct cfi_entry *entry, const char *letters, struct cfi_bytes data,
		    size_t word)
{
	for (; *letters; letters++) {
		if (*letters == 'R')
			entry->encoding = read_byte(&data);
		else if (*letters == 'P')
			read_encoded(&data, read_byte(&data), word);
		else if (*letters == 'L')
			read_byte(&data);
		else if (*letters == 'S')
			entry->is_signal = true;
		else
			break;
	}
	return !data.failed;
}

/* *@ret_sized says whether its FDEs have a block of augmentation data too. */
static bool cie_read(struct cfi_entry *entry, const struct cfi_section *section, size_t offset,
		     bool *ret_sized)
{
	uint64_t cie;
	struct cfi_bytes body = entry_open(section, &offset, &cie);
	const uint8_t version = read_byte(&body);
	const char *letters = (const char *)body.at;

	for (size_t n = 0; read_byte(&body); n++)
		body.failed |= n == AUGMENTATION_MAX;
	if (body.failed || cie != UINT64_MAX || (*letters && *letters != 'z') || version > 4)
		return false;
	if (version == 4 && (read_byte(&body) != section->word || read_byte(&body)))
		return false;
	entry->code_factor = cfi_read_leb(&body, false);
	entry->data_factor = cfi_read_leb(&body, true);
	entry->returns_to_ip = read_byte(&body) == arch_dwarf_regs(section->word)->ip;
	*ret_sized = *letters;
	if (*letters &&
	    !augment(entry, letters + 1, take(&body, cfi_read_leb(&body, false)), section->word))
		return false;
	entry->initial = body;
	return !body.failed;
}

bool cfi_entry_read(struct cfi_entry *ret, const struct cfi_section *section, size_t *offset)
{
	uint64_t cie;
	struct cfi_bytes body = entry_open(section, offset, &cie);
	bool sized;

	*ret = (struct cfi_entry){ .encoding = DW_EH_PE_absptr };
	if (body.failed || cie >= section->size || !cie_read(ret, section, cie, &sized))
		return false;
	ret->start = read_address(&body, section, ret->encoding);
	ret->size = read_encoded(&body, ret->encoding, section->word);
	if (sized)
		take(&body, cfi_read_leb(&body, false));
	ret->instructions = body;
	return !body.failed;
}

struct cfi_program {
	const struct cfi_section *section;
	const struct cfi_entry *entry;
	struct cfi_bytes code;
	uint64_t location;
	struct cfi_row *row, initial, saved[SAVED_ROWS_MAX];
	size_t n_saved;
	struct cfi_rule other; /* takes the rules of the registers that are not followed */
};

static struct cfi_rule *rule_of(struct cfi_program *p, struct cfi_row *row, uint64_t reg)
{
	const struct dwarf_regs *regs = arch_dwarf_regs(p->section->word);

	return reg == regs->bx	 ? &row->bx
	       : reg == regs->bp ? &row->bp
	       : reg == regs->ip ? &row->ip
				 : &p->other;
}

static void set_register(struct cfi_rule *rule, struct cfi_bytes *code)
{
	const uint64_t reg = cfi_read_leb(code, false);

	rule->how = CFI_REGISTER;
	rule->reg = (uint8_t)MIN(reg, UINT8_MAX);
}

static void set_expression(struct cfi_rule *rule, struct cfi_bytes *code)
{
	const struct cfi_bytes block = take(code, cfi_read_leb(code, false));

	rule->how = CFI_EXPRESSION;
	rule->expression = block.at;
	rule->expression_size = (uint32_t)(block.end - block.at);
}

static uint64_t read_factored(struct cfi_program *p, bool is_signed)
{
	return cfi_read_leb(&p->code, is_signed) * p->entry->data_factor;
}

/* Runs an instruction that gives the rule of one register. */
static void step_register(struct cfi_program *p, uint8_t op, uint64_t reg)
{
	struct cfi_rule rule = { .how = CFI_SAME };

	switch (op) {
	case DW_CFA_offset:
	case DW_CFA_offset_extended:
	case DW_CFA_offset_extended_sf:
		rule.offset = read_factored(p, op == DW_CFA_offset_extended_sf);
		rule.how = CFI_CFA;
		rule.loads = true;
		break;
	case DW_CFA_val_offset:
	case DW_CFA_val_offset_sf:
		rule.offset = read_factored(p, op == DW_CFA_val_offset_sf);
		rule.how = CFI_CFA;
		break;
	case DW_CFA_restore:
	case DW_CFA_restore_extended:
		rule = *rule_of(p, &p->initial, reg);
		break;
	case DW_CFA_undefined:
		rule.how = CFI_UNDEFINED;
		break;
	case DW_CFA_register:
		set_register(&rule, &p->code);
		break;
	case DW_CFA_expression:
	case DW_CFA_val_expression:
		set_expression(&rule, &p->code);
		rule.loads = op == DW_CFA_expression;
		break;
	default:
		p->code.failed |= op != DW_CFA_same_value;
	}
	*rule_of(p, p->row, reg) = rule;
}

static void step(struct cfi_program *p)
{
	struct cfi_bytes *code = &p->code;
	const uint8_t byte = read_byte(code), op = byte & 0xc0 ?: byte;
	struct cfi_rule *cfa = &p->row->cfa;

	switch (op) {
	case DW_CFA_nop:
		break;
	case DW_CFA_GNU_args_size:
		cfi_read_leb(code, false);
		break;
	case DW_CFA_set_loc:
		p->location = read_address(code, p->section, p->entry->encoding);
		break;
	case DW_CFA_advance_loc:
		p->location += (byte & 0x3f) * p->entry->code_factor;
		break;
	case DW_CFA_advance_loc1 ... DW_CFA_advance_loc4:
		p->location += cfi_read_fixed(code, 1u << (op - DW_CFA_advance_loc1), false) *
			       p->entry->code_factor;
		break;
	case DW_CFA_def_cfa:
	case DW_CFA_def_cfa_sf:
		set_register(cfa, code);
		__attribute__((fallthrough));
	case DW_CFA_def_cfa_offset:
	case DW_CFA_def_cfa_offset_sf:
		cfa->offset = op == DW_CFA_def_cfa || op == DW_CFA_def_cfa_offset
				      ? cfi_read_leb(code, false)
				      : read_factored(p, true);
		break;
	case DW_CFA_def_cfa_register:
		set_register(cfa, code);
		break;
	case DW_CFA_def_cfa_expression:
		set_expression(cfa, code);
		break;
	case DW_CFA_remember_state:
		code->failed |= p->n_saved == SAVED_ROWS_MAX;
		if (!code->failed)
			p->saved[p->n_saved++] = *p->row;
		break;
	case DW_CFA_restore_state:
		code->failed |= !p->n_saved;
		if (!code->failed)
			*p->row = p->saved[--p->n_saved];
		break;
	default:
		step_register(p, op, byte & 0xc0 ? byte & 0x3f : cfi_read_leb(code, false));
	}
}

static bool run(struct cfi_program *p, struct cfi_bytes code, uint64_t address)
{
	code.failed |= (size_t)(code.end - code.at) > PROGRAM_BYTES_MAX;
	for (p->code = code; p->code.at < code.end && p->location <= address && !p->code.failed;)
		step(p);
	p->initial = *p->row;
	return !p->code.failed;
}

bool cfi_row_find(struct cfi_row *ret, const struct cfi_section *section,
		  const struct cfi_entry *entry, uint64_t address)
{
	struct cfi_program p = { section, entry, .location = entry->start, .row = ret };

	*ret = (struct cfi_row){ .cfa.how = CFI_UNDEFINED };
	return entry->returns_to_ip && run(&p, entry->initial, address) &&
	       run(&p, entry->instructions, address);
}
