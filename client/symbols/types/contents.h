/* SPDX-License-Identifier: MIT */
/* A file's code and constants, at the addresses that the file itself gives them. */
#pragma once

#include "symbols/elf_file.h"
#include "symbols/store.h"

#define CONTENTS_SECTIONS_MAX 32

struct contents_section {
	struct span span;
	const uint8_t *bytes;
};

/* Zeroed is empty. It borrows from the file, and outlasts its descriptor. */
struct contents {
	struct contents_section sections[CONTENTS_SECTIONS_MAX];
	size_t n_sections;
	struct span got; /* the global offset table */
	bool is_fixed; /* not position-independent, so a constant may be an address */
	uint64_t thread_block_size; /* of thread-local storage, which ends at the thread pointer */
	Elf_Data *relocations, *dynamic_symbols;
	/* What relocations store, by where; built when first needed. */
	struct table pointers, thread_offsets;
};

/* Leaves @contents empty unless @file is for x86-64. */
void contents_read(struct contents *contents, const struct elf_file *file);
void contents_done(struct contents *contents);

/* The @size bytes at @address, or NULL. */
const uint8_t *contents_at(const struct contents *contents, uint64_t address, uint64_t size);
/* Where the pointer at @address points once the file is loaded; 0 if not into the file itself. */
uint64_t contents_pointer(struct contents *contents, uint64_t address);
/* The negative distance from the thread pointer that is stored at @address; or 0. */
int64_t contents_thread_offset(struct contents *contents, uint64_t address);
