/* SPDX-License-Identifier: MIT */
/* The functions and globals of one file, by address. */
#pragma once

#include "preload/cfi.h"
#include "symbols/elf_file.h"
#include "symbols/store.h"

struct symbol {
	struct span span;
	const char *name; /* mangled, and the file's own memory; NULL for a stripped function */
	const void *shown; /* its struct function or struct global, once it has been looked up */
	uint32_t order; /* in the file's table */
	uint32_t entry; /* in a frame_list: its offset in the section */
	uint8_t binding;
	bool sizeless; /* the span ends where the next symbol or the section does */
	bool indirect; /* it only chooses the function that callers get */
	bool plt; /* a stub that jumps to the function of that name */
};

struct symbol_list {
	struct symbol *at;
	size_t n;
};

/* Does nothing with an empty span, or if the list is full. */
void symbol_list_add(struct symbol_list *list, const struct symbol *symbol);
void symbol_list_sort(struct symbol_list *list);

/* The ranges of code that have call-frame information. */
struct frame_list {
	struct cfi_section section;
	struct symbol_list ranges;
};

/* @scn is .debug_frame if @is_debug, else .eh_frame; or NULL. */
void frame_list_read(struct frame_list *list, Elf *elf, Elf_Scn *scn, bool is_debug);
bool frame_list_find(const struct frame_list *list, uint64_t address, struct cfi_entry *ret);

struct symtab {
	struct symbol_list functions, globals; /* of aliases, the best known comes last */
	struct symbol_list stubs; /* of the PLT */
	struct frame_list frames; /* of .eh_frame */
	bool complete; /* it has local symbols too, not only what the file exports */
};

/* @debug may be without a file. Both must outlive @symtab. -ENOEXEC if a table is corrupt. */
int symtab_load(struct symtab *symtab, const struct elf_file *binary, const struct elf_file *debug);
void symtab_done(struct symtab *symtab);

/* The symbol or, in stripped code, the range that holds @address; or NULL. */
struct symbol *symtab_function(const struct symtab *symtab, uint64_t address);
/* Whether the compiler or the linker made one function of @function and another like it. */
bool symtab_is_merged(const struct symtab *symtab, const struct symbol *function);
/* The global that holds @address, or NULL. *@ret_same is a span around it with that answer. */
struct symbol *symtab_global(const struct symtab *symtab, uint64_t address, struct span *ret_same);
/* The name of the function at @address if it is an indirect one; else NULL. */
const char *symtab_indirect_name(const struct symtab *symtab, uint64_t address);

/* Whether @s is what compilers add to the name of a static variable, or of an adapted function. */
bool is_compilers_suffix(const char *s);
