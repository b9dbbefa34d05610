/* SPDX-License-Identifier: MIT */
/*
 * Reads call-frame information (.eh_frame and .debug_frame) for dsctl and for the heap library.
 * It allocates nothing. libdw cannot run inside malloc, and its memory grows with the register
 * numbers that a file names, so that one corrupt byte can cost gigabytes.
 */
#pragma once

#include "arch/arch.h"

struct cfi_bytes {
	const uint8_t *at, *end;
	bool failed; /* a read went past the end, and gave 0 */
};

uint64_t cfi_read_fixed(struct cfi_bytes *bytes, size_t size, bool is_signed);
uint64_t cfi_read_leb(struct cfi_bytes *bytes, bool is_signed);

struct cfi_section {
	const uint8_t *data;
	size_t size;
	uint64_t address; /* of its first byte */
	uint8_t word; /* the bytes in a pointer */
	bool is_debug; /* .debug_frame */
};

/* An FDE, with what it needs of its CIE. */
struct cfi_entry {
	uint64_t start, size; /* of the code */
	struct cfi_bytes initial, instructions;
	uint64_t code_factor, data_factor;
	uint8_t encoding; /* of addresses */
	bool returns_to_ip; /* the return address has its usual register number */
	bool is_signal;
};

/* Reads the entry at *@offset, and moves that to the next. False for a CIE, or if it is corrupt. */
bool cfi_entry_read(struct cfi_entry *ret, const struct cfi_section *section, size_t *offset);

enum cfi_how {
	CFI_SAME,
	CFI_UNDEFINED,
	CFI_REGISTER, /* reg + offset */
	CFI_CFA, /* the CFA + offset */
	CFI_EXPRESSION,
};

struct cfi_rule {
	uint64_t offset;
	const uint8_t *expression;
	uint32_t expression_size;
	uint8_t reg; /* UINT8_MAX for any larger number too */
	uint8_t how; /* enum cfi_how */
	bool loads; /* the value is stored at that address */
};

/* The caller's registers. The CFA is its stack pointer. */
struct cfi_row {
	struct cfi_rule cfa, bx, bp, ip;
};

/* The rules at @address, in @entry's code. False if the instructions are corrupt or too long. */
bool cfi_row_find(struct cfi_row *ret, const struct cfi_section *section,
		  const struct cfi_entry *entry, uint64_t address);
