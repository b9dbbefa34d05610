/* SPDX-License-Identifier: MIT */
/*
 * Only libdw can link a split unit to its skeleton, and it insists on opening the file itself: at
 * the recorded path alone, mapped, unchecked, and in 0.188 neither packed nor compressed with zstd.
 * So the file is found and checked here and copied, inflated, into a memfd that looks like a .dwo
 * file with just the wanted unit. For one call, the skeleton's file name is then that memfd's.
 */
#include "symbols/split.h"

#include <dwarf.h>
#include <limits.h>
#include <sys/mman.h>

#include "base/file.h"
#include "symbols/compressed.h"

/* The sections that lookups need, and the columns of a package's index that cut them up. */
static const struct {
	const char *name;
	uint32_t column;
} parts[] = {
	{ ".debug_info.dwo", 1 },     { ".debug_abbrev.dwo", 3 },      { ".debug_loc.dwo", 5 },
	{ ".debug_loclists.dwo", 5 }, { ".debug_str_offsets.dwo", 6 }, { ".debug_rnglists.dwo", 8 },
	{ ".debug_str.dwo" },	      { ".debug_types.dwo", 2 },
};

#define N_PARTS ARRAY_SIZE(parts)
#define NAME_ROOM 32

/* A .dwo or .dwp file in a memfd: room for an ELF header, the names of parts[], and those. */
struct copy {
	int fd;
	struct span parts[N_PARTS];
	uint32_t *index; /* a package's .debug_cu_index */
	size_t n_index;
};

struct split {
	struct store *store;
	struct wanted wanted;
	const struct elf_file *file;
	struct table tried; /* the skeletons */
	uint64_t bytes; /* of all copies */
	struct copy package;
	bool package_missing;

	/* The search that is going on. */
	uint64_t id;
	struct copy found;
};

struct split *split_new(struct store *store, const struct wanted *wanted,
			const struct elf_file *file)
{
	struct split *split = malloc(sizeof(*split));

	*split = (struct split){ store, *wanted, file, .package.fd = -1, .found.fd = -1 };
	return split;
}

static void copy_done(struct copy *copy)
{
	closep(&copy->fd);
	free(STEAL(copy->index));
	copy->n_index = 0;
}

struct split *split_free(struct split *split)
{
	if (!split)
		return NULL;
	copy_done(&split->package);
	table_done(&split->tried);
	free(split);
	return NULL;
}

/* Type units may come in several sections of one name. */
static bool copy_part(struct copy *copy, const struct elf_file *file, size_t i)
{
	struct span *span = &copy->parts[i];
	GElf_Shdr header;

	span->start = span->end = (uint64_t)lseek(copy->fd, 0, SEEK_END);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		const Elf_Data *data;

		if (!streq(elf_file_section_name(file, section, &header), parts[i].name))
			continue;
		data = elf_getdata(section, NULL);
		if (!data || file_write_all(copy->fd, data->d_buf, data->d_size) < 0)
			return false;
		span->end += data->d_size;
	}
	return true;
}

static bool copy_file(struct copy *copy, struct elf_file *file)
{
	char head[sizeof(Elf64_Ehdr) + (N_PARTS + 1) * NAME_ROOM] = { 0 };
	const Elf_Data *index;

	for (size_t i = 0; i < N_PARTS; i++)
		snprintf(head + sizeof(Elf64_Ehdr) + (i + 1) * NAME_ROOM, NAME_ROOM, "%s",
			 parts[i].name);
	copy->fd = memfd_create("dwo", MFD_CLOEXEC);
	if (copy->fd < 0 || elf_file_inflate_dwarf(file) < 0 || !elf_file_strings_end(file) ||
	    file_write_all(copy->fd, head, sizeof(head)) < 0)
		return false;
	for (size_t i = 0; i < N_PARTS; i++)
		if (!copy_part(copy, file, i))
			return false;

	index = section_data(elf_file_section(file, ".debug_cu_index", NULL));
	if (index) {
		copy->index = memcpy(malloc(index->d_size + 1), index->d_buf, index->d_size);
		copy->n_index = index->d_size / sizeof(uint32_t);
	}
	return true;
}

/*
 * Narrows @spans to the unit @id of a package. The index has four words of header, a hash table of
 * ids, the row of each, the column numbers, and then the rows of offsets and of sizes.
 */
static bool package_find(const struct copy *copy, uint64_t id, struct span *spans)
{
	const uint32_t *index = copy->index, *columns;
	uint64_t n_columns, n_rows, n_slots, slot, row = 0;

	if (copy->n_index < 4)
		return false;
	n_columns = index[1];
	n_rows = index[2];
	n_slots = index[3];
	if (n_columns > 16 || 4 + 3 * n_slots + n_columns * (1 + 2 * n_rows) > copy->n_index)
		return false;

	slot = id & (n_slots - 1);
	for (uint64_t i = 0; i < n_slots && index[4 + 2 * n_slots + slot]; i++) {
		if (!memcmp(&index[4 + 2 * slot], &id, sizeof(id))) {
			row = index[4 + 2 * n_slots + slot];
			break;
		}
		slot = (slot + (id >> 32 | 1)) & (n_slots - 1);
	}
	if (!row || row > n_rows)
		return false;

	columns = index + 4 + 3 * n_slots;
	for (size_t i = 0; i < N_PARTS; i++)
		for (uint64_t k = 0; k < n_columns; k++) {
			if (!parts[i].column || columns[k] != parts[i].column)
				continue;
			spans[i].start =
				MIN(spans[i].start + columns[row * n_columns + k], spans[i].end);
			spans[i].end = MIN(spans[i].start + columns[(row + n_rows) * n_columns + k],
					   spans[i].end);
		}
	return true;
}

/* Appends section headers for @spans, and points the ELF header at them. */
static bool copy_show(const struct copy *copy, const struct span *spans)
{
	Elf64_Shdr sections[2 + N_PARTS] = {
		[1] = { .sh_type = SHT_STRTAB,
			.sh_offset = sizeof(Elf64_Ehdr),
			.sh_size = (N_PARTS + 1) * NAME_ROOM },
	};
	const Elf64_Ehdr header = {
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			     EV_CURRENT },
		.e_type = ET_REL,
		.e_version = EV_CURRENT,
		.e_shoff = ((uint64_t)lseek(copy->fd, 0, SEEK_END) + 7) & ~UINT64_C(7),
		.e_ehsize = sizeof(header),
		.e_shentsize = sizeof(*sections),
		.e_shnum = ARRAY_SIZE(sections),
		.e_shstrndx = 1,
	};

	for (size_t i = 0; i < N_PARTS; i++)
		sections[2 + i] = (Elf64_Shdr){ .sh_name = (uint32_t)(i + 1) * NAME_ROOM,
						.sh_type = SHT_PROGBITS,
						.sh_offset = spans[i].start,
						.sh_size = spans[i].end - spans[i].start };
	return pwrite(copy->fd, sections, sizeof(sections), (off_t)header.e_shoff) ==
		       sizeof(sections) &&
	       pwrite(copy->fd, &header, sizeof(header), 0) == sizeof(header);
}

/* Makes @copy a .dwo file with the unit @id, if it has that unit. */
static bool copy_select(const struct copy *copy, uint64_t id)
{
	struct span spans[N_PARTS];
	bool found = false;
	Dwarf *dwarf;

	memcpy(spans, copy->parts, sizeof(spans));
	if (copy->fd < 0 || (copy->index && !package_find(copy, id, spans)) ||
	    !copy_show(copy, spans))
		return false;

	dwarf = dwarf_begin(copy->fd, DWARF_C_READ);
	for (Dwarf_CU *unit = NULL;
	     !found && dwarf_get_units(dwarf, unit, &unit, NULL, NULL, NULL, NULL) == 0;) {
		uint64_t other;
		uint8_t type;

		found = dwarf_cu_info(unit, NULL, &type, NULL, NULL, &other, NULL, NULL) == 0 &&
			type == DW_UT_split_compile && other == id;
	}
	dwarf_end(dwarf);
	return found;
}

static bool split_accepts(void *context, struct elf_file *file)
{
	struct split *split = context;
	const uint64_t size = elf_file_dwarf_size(file);

	if (size <= DWARF_BYTES_MAX - split->bytes && copy_file(&split->found, file) &&
	    copy_select(&split->found, split->id)) {
		split->bytes += size;
		return true;
	}
	copy_done(&split->found);
	return false;
}

/* Has libdw link @unit to the file @fd, while its string table reads as that file's path. */
static void link_unit(const struct split *split, Dwarf_Die *unit, const char *name, int fd)
{
	Elf_Scn *section = elf_file_dwarf(split->file, ".debug_str");
	Elf_Data *data = elf_getdata(section, NULL), *raw = elf_rawdata(section, NULL);
	const size_t offset = data ? (uintptr_t)name - (uintptr_t)data->d_buf : 0;
	CLEANUP(freep) char *strings = NULL;
	void *kept, *kept_raw;
	Dwarf_Die entries;

	if (!data || !raw || offset >= data->d_size)
		return;
	strings = calloc(1, data->d_size + NAME_ROOM);
	snprintf(strings + offset, NAME_ROOM, "/proc/self/fd/%d", fd);
	kept = data->d_buf;
	kept_raw = raw->d_buf;
	data->d_buf = raw->d_buf = strings;
	dwarf_cu_info(unit->cu, NULL, NULL, NULL, &entries, NULL, NULL, NULL);
	data->d_buf = kept;
	raw->d_buf = kept_raw;
}

static const char *unit_string(Dwarf_Die *unit, unsigned int name)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr(unit, name, &attribute));
}

static bool open_package(struct split *split)
{
	char name[PATH_MAX];

	snprintf(name, sizeof(name), "%.*s.dwp", (int)path_length(split->wanted.path),
		 split->wanted.path);
	if (split->package.fd >= 0 || split->package_missing)
		return copy_select(&split->package, split->id);

	split->package_missing =
		!locate_split(split->store, &split->wanted, name, NULL, split_accepts, split);
	split->package = split->found;
	split->found = (struct copy){ .fd = -1 };
	return !split->package_missing;
}

static bool find_unit(struct split *split, Dwarf_Die *unit)
{
	const char *name =
		unit_string(unit, DW_AT_dwo_name) ?: unit_string(unit, DW_AT_GNU_dwo_name);

	if (!name)
		return false;
	if (open_package(split)) {
		link_unit(split, unit, name, split->package.fd);
		return true;
	}
	if (locate_split(split->store, &split->wanted, name, unit_string(unit, DW_AT_comp_dir),
			 split_accepts, split)) {
		link_unit(split, unit, name, split->found.fd);
		copy_done(&split->found);
		return true;
	}
	store_problem(
		split->store, split->wanted.path, "missing",
		"part of its DWARF is in %s, which is missing or of another build; for inlined "
		"frames and members, put its .dwo files or its .dwp file beside it",
		name);
	return false;
}

Dwarf_Die split_entries(struct split *split, Dwarf_Die *unit)
{
	const uintptr_t key = (uintptr_t)unit->cu;
	Dwarf_Die entries = { 0 };
	void *outcome = table_get(&split->tried, key);
	uint8_t type;

	if (dwarf_cu_info(unit->cu, NULL, &type, NULL, NULL, &split->id, NULL, NULL) != 0 ||
	    type != DW_UT_skeleton)
		return *unit;

	/* The table holds the skeleton for a unit that was found, and @split for one that was not.
	 */
	if (!outcome) {
		outcome = find_unit(split, unit) ? (void *)unit->cu : split;
		table_put(&split->tried, key, outcome);
	}
	if (outcome != split)
		dwarf_cu_info(unit->cu, NULL, NULL, NULL, &entries, NULL, NULL, NULL);
	return entries.addr ? entries : *unit;
}
