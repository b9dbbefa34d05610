/* SPDX-License-Identifier: MIT */
/* Units are indexed by their own ranges, since clang and rustc may write no .debug_aranges. */
#include "symbols/debuginfo.h"

#include "symbols/die.h"

#define DEPTH_MAX 128
#define ENTRIES_MAX (8 * MIB) /* of one index */

struct die_span {
	struct span span;
	Dwarf_Die die;
};

struct die_index {
	struct die_span *at;
	size_t n;
};

struct debuginfo {
	struct store *store;
	Dwarf *dwarf;
	const struct text *dso;
	struct span entries; /* where .debug_info is in memory */
	struct die_index units;
	struct die_index mentions; /* the units whose bytes have an address as a location */
	struct die_index variables; /* of the units that cannot be searched for those */
	bool has_units, has_variables;
	struct table functions, unit_variables; /* a struct die_index for each needed unit */
	struct split *split;
};

typedef void visit_fn(struct die_index *index, Dwarf_Die *die);

/*
 * The linker gives the code that it discards the address 0, and libdw sorts a unit's lines by their
 * address alone, which mixes them with those of live code. So this finds each instruction that sets
 * the address to 0 in a line program, and makes that an address far above any code.
 */
static void move_discarded_lines(const struct elf_file *file)
{
	const uint8_t size = gelf_getclass(file->elf) == ELFCLASS32 ? 4 : 8;
	const uint8_t set_zero[3 + 8] = { 0, size + 1, DW_LNE_set_address };
	Elf_Data *data = elf_getdata(elf_file_dwarf(file, ".debug_line"), NULL);
	uint8_t *unit = data ? data->d_buf : NULL;

	/* A unit has its length, its version, since DWARF 5 two sizes, and its header's length. */
	for (size_t left = unit ? data->d_size : 0; left > 12;) {
		const size_t skip = unit[4] >= 5 ? 8 : 6;
		uint32_t length, header_length;
		uint8_t *at, *end;

		memcpy(&length, unit, 4);
		memcpy(&header_length, unit + skip, 4);
		if (length > left - 4 || skip + header_length > length)
			return;
		end = unit + 4 + length;
		at = unit + skip + 4 + header_length;
		while ((at = memmem(at, (size_t)(end - at), set_zero, 3 + (size_t)size)))
			at[2 + size] = 0xf0;
		left -= 4 + (size_t)length;
		unit = end;
	}
}

static struct span entries_in_memory(const struct elf_file *file)
{
	const Elf_Data *data = elf_getdata(elf_file_section(file, ".debug_info", NULL), NULL);

	return data && data->d_buf ? (struct span){ (uintptr_t)data->d_buf,
						    (uintptr_t)data->d_buf + data->d_size }
				   : (struct span){ 0 };
}

struct debuginfo *debuginfo_new(struct store *store, const struct wanted *wanted,
				const struct elf_file *file, Dwarf *dwarf)
{
	struct debuginfo *info = malloc(sizeof(*info));
	struct wanted kept = *wanted;

	*info = (struct debuginfo){ store, dwarf, store_text(store, wanted->path),
				    entries_in_memory(file) };
	kept.path = info->dso->str;
	info->split = split_new(store, &kept, file);
	move_discarded_lines(file);
	return info;
}

static void indexes_done(struct table *indexes)
{
	table_for_each(slot, indexes)
		free(((struct die_index *)slot->value)->at);
	table_done_free(indexes);
}

struct debuginfo *debuginfo_free(struct debuginfo *info)
{
	if (!info)
		return NULL;

	indexes_done(&info->functions);
	indexes_done(&info->unit_variables);
	split_free(info->split);
	free(info->units.at);
	free(info->mentions.at);
	free(info->variables.at);
	free(info);
	return NULL;
}

static void index_add(struct die_index *index, uint64_t start, uint64_t end, const Dwarf_Die *die)
{
	/* What the linker has discarded is at 0. */
	if (!start || start >= end || index->n == ENTRIES_MAX)
		return;
	array_grow(&index->at, index->n);
	index->at[index->n++] = (struct die_span){ { start, end }, *die };
}

static void index_add_ranges(struct die_index *index, Dwarf_Die *die)
{
	Dwarf_Addr base, start, end;

	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
		index_add(index, start, end, die);
}

static void index_sort(struct die_index *index)
{
	spans_sort(index->at, index->n, sizeof(*index->at));
}

static Dwarf_Die *index_find(const struct die_index *index, uint64_t address)
{
	struct die_span *found = spans_find(index->at, index->n, sizeof(*index->at), address);

	return found ? &found->die : NULL;
}

static bool is_scope(int tag, bool in_c)
{
	if (in_c)
		return tag == DW_TAG_subprogram || tag == DW_TAG_lexical_block;
	return tag == DW_TAG_subprogram || tag == DW_TAG_lexical_block || tag == DW_TAG_namespace ||
	       tag == DW_TAG_module || tag == DW_TAG_class_type || tag == DW_TAG_structure_type ||
	       tag == DW_TAG_union_type || tag == DW_TAG_enumeration_type;
}

/* Visits what lies below @parent and has @tag. @seen is as for die_next_child(). */
static void walk(Dwarf_Die *parent, int tag, visit_fn *visit, struct die_index *index, int depth,
		 Dwarf_Off *seen)
{
	const bool in_c = !depth && die_is_c(parent);

	for (Dwarf_Die die = { 0 }; depth < DEPTH_MAX && die_next_child(parent, &die, seen);) {
		int found = dwarf_tag(&die);

		if (found == tag)
			visit(index, &die);
		if (is_scope(found, in_c))
			walk(&die, tag, visit, index, depth + 1, seen);
	}
}

static bool next_unit(struct debuginfo *info, Dwarf_CU **unit, Dwarf_Die *ret)
{
	while (dwarf_get_units(info->dwarf, *unit, unit, NULL, NULL, ret, NULL) == 0)
		if (ret->addr)
			return true;
	return false;
}

bool debuginfo_next_unit(struct debuginfo *info, Dwarf_CU **unit, Dwarf_Die *ret)
{
	if (!next_unit(info, unit, ret))
		return false;
	*ret = split_entries(info->split, ret);
	return true;
}

static Dwarf_Die *find_unit(struct debuginfo *info, uint64_t address)
{
	Dwarf_Die die;

	if (!info->has_units) {
		for (Dwarf_CU *unit = NULL; next_unit(info, &unit, &die);)
			index_add_ranges(&info->units, &die);
		index_sort(&info->units);
		info->has_units = true;
	}
	return index_find(&info->units, address);
}

/* What @visit makes of the entries of @unit that have @tag. @indexes keeps it. */
static const struct die_index *unit_index(struct debuginfo *info, struct table *indexes,
					  Dwarf_Die *unit, int tag, visit_fn *visit)
{
	struct die_index *index = table_get(indexes, (uintptr_t)unit->addr);
	Dwarf_Die entries;

	if (index)
		return index;

	index = calloc(1, sizeof(*index));
	table_put(indexes, (uintptr_t)unit->addr, index);
	entries = split_entries(info->split, unit);
	walk(&entries, tag, visit, index, 0, &(Dwarf_Off){ 0 });
	index_sort(index);
	return index;
}

static const char *die_string(Dwarf_Die *die, unsigned int name)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static const struct source_line *make_line(struct debuginfo *info, Dwarf_Die *unit,
					   const char *file, uint64_t number)
{
	const char *folder = die_string(unit, DW_AT_comp_dir);
	struct store *store = info->store;

	if (!file || !number || number > UINT32_MAX)
		return NULL;
	/* libdw has already put a relative folder in front of the files that lie directly in it. */
	if (file[0] == '/' || !folder || (folder[0] != '/' && startswith(file, folder)))
		return store_line(store, store_text(store, file), (uint32_t)number);
	return store_line(store, store_printf(store, "%s/%s", folder, file), (uint32_t)number);
}

/* The place that a pair of attributes gives. A file number counts in the unit that holds it. */
static const struct source_line *die_line(struct debuginfo *info, Dwarf_Die *die,
					  unsigned int file_name, unsigned int line_name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word file, number;
	Dwarf_Files *files;
	Dwarf_Half version;
	Dwarf_Die unit;

	if (dwarf_formudata(dwarf_attr_integrate(die, line_name, &attribute), &number) != 0 ||
	    dwarf_formudata(dwarf_attr_integrate(die, file_name, &attribute), &file) != 0 ||
	    !dwarf_cu_die(attribute.cu, &unit, &version, NULL, NULL, NULL, NULL, NULL) ||
	    (!file && version < 5) || dwarf_getsrcfiles(&unit, &files, NULL) != 0)
		return NULL;
	return make_line(info, &unit, dwarf_filesrc(files, file, NULL, NULL), number);
}

static const struct function *inlined_function(struct debuginfo *info, Dwarf_Die *die)
{
	const char *symbol =
		die_string(die, DW_AT_linkage_name) ?: die_string(die, DW_AT_MIPS_linkage_name);

	symbol = symbol ?: die_string(die, DW_AT_name);
	return symbol ? store_function(info->store, info->dso, store_demangled(info->store, symbol))
		      : NULL;
}

size_t debuginfo_frames(struct debuginfo *info, uint64_t address, Dwarf_Die *ret, size_t room)
{
	Dwarf_Die *unit = find_unit(info, address), *function, scope, die = { 0 };
	Dwarf_Off seen = 0;
	size_t n = 0;

	function = unit ? index_find(unit_index(info, &info->functions, unit, DW_TAG_subprogram,
						index_add_ranges),
				     address)
			: NULL;
	if (!function)
		return 0;
	ret[n++] = scope = *function;
	for (int depth = 0; depth < DEPTH_MAX && n < room && die_next_child(&scope, &die, &seen);) {
		const int tag = dwarf_tag(&die);

		if ((tag != DW_TAG_inlined_subroutine && tag != DW_TAG_lexical_block) ||
		    dwarf_haspc(&die, address) != 1)
			continue;
		if (tag == DW_TAG_inlined_subroutine)
			ret[n++] = die;
		scope = die;
		die.addr = NULL;
		depth++;
	}
	return n;
}

void debuginfo_describe(struct debuginfo *info, struct code *code)
{
	Dwarf_Die *unit = find_unit(info, code->address), calls[1 + DEPTH_MAX];
	Dwarf_Line *row = unit ? dwarf_getsrc_die(unit, code->address) : NULL;
	struct inlined_frame frames[DEPTH_MAX];
	size_t n = 0;
	int number;

	if (row && dwarf_lineno(row, &number) == 0)
		code->line =
			make_line(info, unit, dwarf_linesrc(row, NULL, NULL), (uint64_t)number);
	for (size_t i = debuginfo_frames(info, code->address, calls, ARRAY_SIZE(calls)); i-- > 1;)
		frames[n++] = (struct inlined_frame){
			inlined_function(info, &calls[i]),
			die_line(info, &calls[i], DW_AT_call_file, DW_AT_call_line),
		};
	store_inlined(info->store, code, frames, n);
}

/* libdw keeps every expression that it parses, and refuses Go's, so a plain address is read here.
 */
static void index_add_variable(struct die_index *index, Dwarf_Die *die)
{
	Dwarf_Attribute location, indexed;
	Dwarf_Addr address = 0;
	Dwarf_Block block;
	Dwarf_Die unit;
	Dwarf_Op *ops;
	uint8_t size;
	size_t n;

	if (dwarf_formblock(dwarf_attr(die, DW_AT_location, &location), &block) != 0 ||
	    !block.length || !dwarf_diecu(die, &unit, &size, NULL))
		return;

	if (block.data[0] == DW_OP_addr && size <= sizeof(address) && block.length == 1U + size)
		memcpy(&address, block.data + 1, size);
	else if ((block.data[0] != DW_OP_addrx && block.data[0] != DW_OP_GNU_addr_index) ||
		 dwarf_getlocation(&location, &ops, &n) != 0 || n != 1 ||
		 dwarf_getlocation_attr(&location, ops, &indexed) != 0 ||
		 dwarf_formaddr(&indexed, &address) != 0)
		return;
	index_add(index, address, address + 1, die);
}

struct span debuginfo_unit_bytes(const struct debuginfo *info, Dwarf_Die *unit)
{
	const uint64_t start = (uintptr_t)unit->addr;
	Dwarf_Off next;

	if (!span_holds(&info->entries, start) ||
	    dwarf_nextcu(info->dwarf, dwarf_dieoffset(unit) - dwarf_cuoffset(unit), &next, NULL,
			 NULL, NULL, NULL) != 0 ||
	    next > info->entries.end - info->entries.start || info->entries.start + next < start)
		return (struct span){ 0 };
	return (struct span){ start, info->entries.start + next };
}

/*
 * To walk all entries takes ten times as long as to search their bytes for a length, DW_OP_addr and
 * an address. What is found by chance only costs a walk of its unit.
 */
static bool add_mentions(struct debuginfo *info, Dwarf_Die *unit)
{
	const struct span bytes = debuginfo_unit_bytes(info, unit);
	const uint8_t *at = unit->addr, *end = at + (bytes.end - bytes.start);
	Dwarf_Die unused;
	uint8_t size;

	if (!bytes.end || dwarf_hasattr(unit, DW_AT_addr_base) ||
	    dwarf_hasattr(unit, DW_AT_GNU_addr_base) || !dwarf_diecu(unit, &unused, &size, NULL) ||
	    size > sizeof(uint64_t))
		return false;
	while (end - at > 1 + size && (at = memchr(at, 1 + size, (size_t)(end - at - 1 - size)))) {
		uint64_t address = 0;

		if (*++at != DW_OP_addr)
			continue;
		memcpy(&address, at + 1, size);
		index_add(&info->mentions, address, address + 1, unit);
	}
	return true;
}

Dwarf_Die *debuginfo_variable(struct debuginfo *info, uint64_t address,
			      const struct source_line **ret_declared)
{
	const struct die_index *mentions = &info->mentions;
	Dwarf_Die unit_die, *die = NULL;

	if (!info->has_variables) {
		for (Dwarf_CU *unit = NULL; debuginfo_next_unit(info, &unit, &unit_die);)
			if (!add_mentions(info, &unit_die))
				walk(&unit_die, DW_TAG_variable, index_add_variable,
				     &info->variables, 0, &(Dwarf_Off){ 0 });
		index_sort(&info->mentions);
		index_sort(&info->variables);
		info->has_variables = true;
	}

	for (size_t i = spans_rank(mentions->at, mentions->n, sizeof(*mentions->at), address);
	     !die && i-- && mentions->at[i].span.start == address;)
		die = index_find(unit_index(info, &info->unit_variables, &mentions->at[i].die,
					    DW_TAG_variable, index_add_variable),
				 address);
	die = die ?: index_find(&info->variables, address);
	if (die)
		*ret_declared = die_line(info, die, DW_AT_decl_file, DW_AT_decl_line);
	return die;
}
