/* SPDX-License-Identifier: MIT */
#include "symbols/binary.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <inttypes.h>

#include "symbols/compressed.h"

static void read_segments(struct binary *binary)
{
	GElf_Phdr header;

	for (int i = 0; gelf_getphdr(binary->file.elf, i, &header); i++)
		if (header.p_type == PT_LOAD && binary->n_segments < SEGMENTS_MAX)
			binary->segments[binary->n_segments++] = (struct segment){
				.span = { header.p_vaddr, header.p_vaddr + header.p_memsz },
				.offset = header.p_offset,
				.file_size = header.p_filesz,
				.executable = header.p_flags & PF_X,
			};
}

/*
 * From 0.191 on, libdw finds the path behind the descriptor, and later opens PATH.dwp unchecked,
 * even if it is a FIFO. So once the sections are read, it begins again on one that has no path.
 */
static Dwarf *begin_dwarf(const struct elf_file *file)
{
	CLEANUP(closep) int kept = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
	CLEANUP(closep) int pathless = eventfd(0, EFD_CLOEXEC);
	Dwarf *dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);

	if (!dwarf || kept < 0 || dup3(pathless, file->fd, O_CLOEXEC) < 0)
		return dwarf;
	dwarf_end(dwarf);
	dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
	dup3(kept, file->fd, O_CLOEXEC);
	return dwarf;
}

static Dwarf *open_dwarf(struct binary *binary, struct elf_file *file)
{
	const char *why = "it cannot be decompressed";
	Dwarf *dwarf = NULL;

	if (elf_file_dwarf_size(file) > DWARF_BYTES_MAX) {
		store_problem(binary->store, binary->path->str, "unreadable",
			      "its DWARF is larger than 1 GiB, so it has no lines or members; "
			      "build it with -g1");
		return NULL;
	}

	elf_file_hide_unused_dwarf(file, binary->store->wants_types);
	if (elf_file_inflate_dwarf(file) == 0) {
		dwarf = begin_dwarf(file);
		why = dwarf ? "a string has no end" : dwarf_errmsg(-1);
	}
	/* libdw 0.188 would read past the end of a string. */
	if (dwarf && elf_file_strings_end(file))
		return dwarf;

	store_problem(
		binary->store, binary->path->str, "unreadable",
		"its DWARF cannot be read (%s), so it has no lines or members; install it again",
		why);
	dwarf_end(dwarf);
	return NULL;
}

/* Left to itself, libdw would open whatever the link names, and check nothing. */
static bool attach_shared_dwarf(struct binary *binary, const struct wanted *wanted)
{
	struct file_id id = { 0 };
	const char *link;
	const void *bytes;
	ssize_t len = dwelf_dwarf_gnu_debugaltlink(binary->dwarf, &link, &bytes);

	if (len <= 0)
		return len == 0;

	id.build_id_len = (uint8_t)MIN(len, BUILD_ID_MAX);
	memcpy(id.build_id, bytes, id.build_id_len);
	if (!locate_shared_debug(binary->store, wanted, link, &id, &binary->shared_debug)) {
		store_problem(binary->store, link, "missing",
			      "it holds part of the DWARF of %s; install it for lines and members",
			      wanted->path);
		return false;
	}

	binary->shared_dwarf = open_dwarf(binary, &binary->shared_debug);
	if (!binary->shared_dwarf ||
	    dwelf_dwarf_gnu_debugaltlink(binary->shared_dwarf, &link, &bytes) != 0)
		return false;
	dwarf_setalt(binary->dwarf, binary->shared_dwarf);
	return true;
}

static void read_dwarf(struct binary *binary, const struct wanted *wanted)
{
	struct elf_file *file =
		elf_file_dwarf(&binary->file, ".debug_info") ? &binary->file : &binary->debug;
	Elf_Scn *frames = elf_file_dwarf(file, ".debug_frame");

	if (binary->store->only_unwinds && !frames)
		return;
	if (elf_file_dwarf(file, ".debug_info"))
		binary->dwarf = open_dwarf(binary, file);
	if (binary->dwarf)
		frame_list_read(&binary->debug_frames, file->elf, frames, true);
	if (binary->dwarf && attach_shared_dwarf(binary, wanted))
		binary->info = debuginfo_new(binary->store, wanted, file, binary->dwarf);
	binary->layouts.index =
		(struct type_index){ binary->store, binary->info, binary->shared_dwarf };
	if (binary->info && binary->store->wants_types)
		contents_read(&binary->contents, &binary->file);
}

/* Finds what stripping took out: in a debug file, or failing that in MiniDebugInfo. */
static void find_debug(struct binary *binary, const struct wanted *wanted)
{
	const bool has_symbols = elf_file_table(&binary->file, SHT_SYMTAB, NULL);
	int r;

	if ((has_symbols && elf_file_dwarf(&binary->file, ".debug_info")) ||
	    locate_debug(binary->store, wanted, &binary->file, &binary->debug) || has_symbols)
		return;
	r = elf_file_open_minidebug(&binary->debug, &binary->file);
	if (r < 0 && r != -ENOENT)
		store_problem(binary->store, binary->path->str, "unreadable",
			      "its .gnu_debugdata cannot be read: %s; install its debug symbols",
			      elf_file_strerror(r));
}

static void read_go_table(struct binary *binary)
{
	binary->go = go_table_new(binary->store, &binary->file, binary->path);
	if (binary->go && !binary->symtab.complete) {
		go_add_functions(binary->go, &binary->symtab.functions);
		symbol_list_sort(&binary->symtab.functions);
	}
}

struct binary *binary_new(struct store *store, const struct wanted *wanted, struct elf_file *file)
{
	const struct text *path = store_text(store, wanted->path);
	struct binary *binary = malloc(sizeof(*binary));

	*binary = (struct binary){ .store = store, .path = path, .file = *file };

	read_segments(binary);
	find_debug(binary, wanted);
	if (symtab_load(&binary->symtab, &binary->file, &binary->debug) < 0 || !binary->n_segments)
		store_problem(store, path->str, "unreadable",
			      "its headers or its symbol table are corrupt; install it again");
	read_dwarf(binary, wanted);
	read_go_table(binary);

	elf_file_detach(&binary->file);
	elf_file_detach(&binary->debug);
	elf_file_detach(&binary->shared_debug);
	return binary;
}

struct binary *binary_free(struct binary *binary)
{
	if (!binary)
		return NULL;

	debuginfo_free(binary->info);
	free(binary->debug_frames.ranges.at);
	table_done(&binary->rules);
	dwarf_end(binary->dwarf);
	dwarf_end(binary->shared_dwarf);
	symtab_done(&binary->symtab);
	table_done(&binary->codes);
	layouts_done(&binary->layouts);
	contents_done(&binary->contents);
	table_done_free(&binary->typed_functions);
	table_done(&binary->typed_instructions);
	elf_file_close(&binary->file);
	elf_file_close(&binary->debug);
	elf_file_close(&binary->shared_debug);
	free(binary);
	return NULL;
}

bool binary_bias(const struct binary *binary, const struct mapping *mapping, uint64_t *ret)
{
	for (size_t i = 0; i < binary->n_segments; i++) {
		const struct segment *segment = &binary->segments[i];

		if (segment->executable && mapping->offset < segment->offset + segment->file_size &&
		    segment->offset < mapping->offset + (mapping->end - mapping->start)) {
			*ret = mapping->start - mapping->offset + segment->offset -
			       segment->span.start;
			return true;
		}
	}
	return false;
}

bool binary_bias_after_code(const struct binary *binary, const struct mapping *mapping,
			    uint64_t *ret)
{
	for (size_t i = 1; i < binary->n_segments; i++) {
		const struct segment *segment = &binary->segments[i];

		/* Its last page in the file may also be the first of the segment after it. */
		if (segment[-1].executable && mapping->offset + PAGE_BYTES > segment->offset &&
		    (mapping->offset <= segment->offset ||
		     mapping->offset + PAGE_BYTES <= segment->offset + segment->file_size)) {
			*ret = mapping->start - mapping->offset + segment->offset -
			       segment->span.start;
			return true;
		}
	}
	return false;
}

bool binary_bias_of_copy(const struct binary *binary, const struct mapping *copy,
			 const struct mapping *data, uint64_t *ret)
{
	const struct segment *code = binary->segments, *end = code + binary->n_segments;

	while (code < end && !code->executable)
		code++;
	if (code == end)
		return false;
	*ret = copy->start - copy->offset - (code->span.start - code->span.start % PAGE_BYTES);
	for (const struct segment *segment = code; segment < end; segment++)
		if (segment->span.start - segment->offset + *ret == data->start - data->offset &&
		    data->offset + PAGE_BYTES > segment->offset &&
		    data->offset < segment->offset + segment->file_size)
			return true;
	return false;
}

const struct segment *binary_segment(const struct binary *binary, uint64_t address)
{
	for (size_t i = 0; i < binary->n_segments; i++)
		if (span_holds(&binary->segments[i].span, address))
			return &binary->segments[i];
	return NULL;
}

static const struct function *binary_function(struct binary *binary, uint64_t address)
{
	struct symbol *symbol = symtab_function(&binary->symtab, address);
	struct store *store = binary->store;
	const struct text *name = NULL, *label;
	struct function *function;

	if ((!symbol || !symbol->name) && !binary->symtab.complete && binary->path->str[0] == '/')
		store_problem(store, binary->path->str, "stripped",
			      "only the functions that it exports have names; install its debug "
			      "symbols or set DEBUGINFOD_URLS");
	if (!symbol || symbol->shown)
		return symbol ? symbol->shown : NULL;

	if (symbol->name) {
		name = store_demangled(store, symbol->name);
		label = name = symbol->plt ? store_printf(store, "%s@plt", name->str) : name;
	} else {
		label = store_printf(store, "%s+0x%" PRIx64, basename(binary->path->str),
				     symbol->span.start);
	}

	function = store_alloc(store, sizeof(*function));
	*function = (struct function){ name, label, binary->path, symbol->span.start,
				       symbol->span.end - symbol->span.start };
	symbol->shown = function;
	return function;
}

const struct code *binary_code(struct binary *binary, uint64_t offset,
			       const struct function *placeholder)
{
	const struct segment *segment = binary->segments, *end = segment + binary->n_segments;
	struct code *code;
	uint64_t address;

	while (segment < end && offset - segment->offset >= segment->file_size)
		segment++;
	if (segment == end)
		return NULL;

	address = offset - segment->offset + segment->span.start;
	code = table_get(&binary->codes, address);
	if (code)
		return code;

	code = store_put(binary->store, &binary->codes, address, sizeof(*code));
	code->address = address;
	code->typed = binary->contents.n_sections ? binary : NULL;
	code->function = binary_function(binary, address) ?: placeholder;
	if (binary->info)
		debuginfo_describe(binary->info, code);
	else if (binary->go)
		go_describe(binary->go, code);
	return code;
}

/* gcc calls a function's static variable "count.0", and a copied one is "stdout@GLIBC_2.2.5". */
static const struct text *global_name(struct store *store, const char *symbol, const char *source)
{
	const char *rest = source ? startswith(symbol, source) : NULL;
	const struct text *bare;

	if (rest && *rest == '.')
		return store_text(store, source);
	bare = store_printf(store, "%.*s", (int)strcspn(symbol, "@"), symbol);
	return store_demangled(store, bare->str);
}

const struct global *binary_global(struct binary *binary, struct symbol *symbol)
{
	const struct source_line *declared = NULL;
	struct global *global;
	Dwarf_Die *die;

	if (symbol->shown)
		return symbol->shown;

	die = binary->info ? debuginfo_variable(binary->info, symbol->span.start, &declared) : NULL;
	global = store_alloc(binary->store, sizeof(*global));
	global->layout = die ? layout_of(&binary->layouts, die) : NULL;
	global->object = (struct object){
		.kind = OBJECT_GLOBAL,
		.name = global_name(binary->store, symbol->name, die ? dwarf_diename(die) : NULL),
		.dso = binary->path,
		.declared = declared,
		.start = symbol->span.start,
		.size = symbol->span.end - symbol->span.start,
	};
	symbol->shown = global;
	return global;
}

const struct object *binary_bss(struct binary *binary, const struct segment *segment)
{
	struct object *object = &binary->bss.object;
	uint64_t start = segment->span.start + segment->file_size;

	if (!object->name)
		*object = (struct object){
			.kind = OBJECT_BSS,
			.name = store_printf(binary->store, "%s:.bss", basename(binary->path->str)),
			.dso = binary->path,
			.start = start,
			.size = segment->span.end - start,
		};
	return object->start == start ? object : NULL;
}
