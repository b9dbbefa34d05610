/* SPDX-License-Identifier: MIT */
/*
 * The format is that of pcHeader, _func, inlinedCall and moduledata in Go's runtime. Every offset
 * comes from the file, so every read is checked, and gives zeros or "" past the end.
 */
#include "symbols/go.h"

#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1
#define INLINED_MAX 64
/* In the word FUNC_FLAGS. */
#define FLAG_OUTERMOST BIT(8)
#define FLAG_WRITES_SP BIT(9)

/* Words of the header, after its first 8 bytes. */
enum {
	HEADER_FUNCTIONS,
	HEADER_NAMES = 3,
	HEADER_UNITS,
	HEADER_FILES,
	HEADER_VALUES,
	HEADER_INDEX
};
/* Words of the module's data. Go 1.20 put two more between these. */
enum {
	MODULE_TEXT = 22,
	MODULE_FUNCDATA = 38
};
/* 32-bit words of a function. Go 1.20 put one more before the last. */
enum {
	FUNC_NAME = 1,
	FUNC_FRAME_SIZES = 4,
	FUNC_FILES,
	FUNC_LINES,
	FUNC_N_TABLES,
	FUNC_UNIT,
	FUNC_FLAGS
};
enum {
	TABLE_INLINED = 2,
	FUNCDATA_INLINED = 3
};

struct bytes {
	const uint8_t *at;
	uint64_t size;
};

struct go_table {
	struct store *store;
	const struct text *dso;
	size_t word;
	bool since_1_20;
	uint64_t text, n_functions;
	struct bytes names, units, files, values, index, funcdata;
};

static struct bytes bytes_from(struct bytes bytes, uint64_t offset)
{
	return offset < bytes.size ? (struct bytes){ bytes.at + offset, bytes.size - offset }
				   : (struct bytes){ 0 };
}

static uint64_t number_at(struct bytes bytes, uint64_t index, size_t size)
{
	uint64_t value = 0;

	if (index < bytes.size / size)
		memcpy(&value, bytes.at + index * size, size);
	return value;
}

static uint32_t u32_at(struct bytes bytes, uint64_t index)
{
	return (uint32_t)number_at(bytes, index, sizeof(uint32_t));
}

/* @offset must be where a string begins. */
static const char *string_at(struct bytes bytes, uint64_t offset)
{
	struct bytes rest = bytes_from(bytes, offset);

	return rest.size && (!offset || !rest.at[-1]) && memchr(rest.at, 0, rest.size)
		       ? (const char *)rest.at
		       : "";
}

/* A section, with the pointers in it that a position-independent file leaves to the loader. */
static struct bytes read_section(const struct elf_file *file, Elf_Scn *section, uint64_t address)
{
	Elf_Data *data = section_data(section), *relocations;
	GElf_Rela entry;

	if (!data)
		return (struct bytes){ 0 };
	relocations = section_data(elf_file_table(file, SHT_RELA, NULL));
	for (int i = 0; relocations && gelf_getrela(relocations, i, &entry); i++)
		if (GELF_R_TYPE(entry.r_info) == R_X86_64_RELATIVE && data->d_size >= 8 &&
		    entry.r_offset - address <= data->d_size - 8)
			memcpy((char *)data->d_buf + (entry.r_offset - address), &entry.r_addend,
			       8);
	return (struct bytes){ data->d_buf, data->d_size };
}

/* From @address to the end of its section. */
static struct bytes read_address(const struct elf_file *file, uint64_t address)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
		if (gelf_getshdr(section, &header) && header.sh_type == SHT_PROGBITS &&
		    (header.sh_flags & SHF_ALLOC) && address - header.sh_addr < header.sh_size)
			return bytes_from(read_section(file, section, header.sh_addr),
					  address - header.sh_addr);
	return (struct bytes){ 0 };
}

/* An external linker merges the table into another section. */
static struct bytes find_header(const struct elf_file *file, size_t word, uint64_t *ret_address)
{
	static const char *const sections[] = { ".gopclntab", ".data.rel.ro.gopclntab",
						".data.rel.ro" };
	GElf_Shdr header;

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		const Elf_Data *data = section_data(elf_file_section(file, sections[i], &header));

		for (uint64_t at = 0; data && at < data->d_size; at += word) {
			struct bytes rest =
				bytes_from((struct bytes){ data->d_buf, data->d_size }, at);

			/* After the magic: two zeros, the least instruction size, the word size. */
			if ((u32_at(rest, 0) == MAGIC_1_18 || u32_at(rest, 0) == MAGIC_1_20) &&
			    u32_at(rest, 1) == (word << 24 | 1 << 16)) {
				*ret_address = header.sh_addr + at;
				return rest;
			}
		}
	}
	return (struct bytes){ 0 };
}

/* The module's data begins with the addresses of the table's header and of its names. */
static struct bytes find_module(const struct elf_file *file, size_t word, uint64_t table,
				uint64_t names)
{
	static const char *const sections[] = { ".go.module", ".noptrdata" };

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		GElf_Shdr header = { 0 };
		Elf_Scn *section = elf_file_section(file, sections[i], &header);
		struct bytes rest = read_section(file, section, header.sh_addr);

		for (; rest.size; rest = bytes_from(rest, word))
			if (number_at(rest, 0, word) == table && number_at(rest, 1, word) == names)
				return rest;
	}
	return (struct bytes){ 0 };
}

struct go_table *go_table_new(struct store *store, const struct elf_file *file,
			      const struct text *dso)
{
	const size_t word = gelf_getclass(file->elf) == ELFCLASS32 ? 4 : 8;
	struct bytes table, words, module;
	struct go_table *go;
	uint64_t address = 0;

	if (!elf_file_section(file, ".go.buildinfo", NULL))
		return NULL;
	table = find_header(file, word, &address);
	words = bytes_from(table, 8);
	module = find_module(file, word, address, address + number_at(words, HEADER_NAMES, word));
	go = table.size && module.size ? store_alloc(store, sizeof(*go)) : NULL;
	if (!go)
		return NULL;

	*go = (struct go_table){
		.store = store,
		.dso = dso,
		.word = word,
		.since_1_20 = u32_at(table, 0) == MAGIC_1_20,
		.text = number_at(module, MODULE_TEXT, word),
		.names = bytes_from(table, number_at(words, HEADER_NAMES, word)),
		.units = bytes_from(table, number_at(words, HEADER_UNITS, word)),
		.files = bytes_from(table, number_at(words, HEADER_FILES, word)),
		.values = bytes_from(table, number_at(words, HEADER_VALUES, word)),
		.index = bytes_from(table, number_at(words, HEADER_INDEX, word)),
	};
	go->n_functions = MIN(number_at(words, HEADER_FUNCTIONS, word), go->index.size / 8);
	go->funcdata =
		read_address(file, number_at(module, MODULE_FUNCDATA + 2 * go->since_1_20, word));
	return go;
}

/* The index holds a start and an offset for each function, and then the end of the last one. */
static uint64_t function_start(const struct go_table *go, uint64_t i)
{
	return go->text + u32_at(go->index, 2 * i);
}

static struct bytes function_at(const struct go_table *go, uint64_t i)
{
	return bytes_from(go->index, u32_at(go->index, 2 * i + 1));
}

void go_add_functions(const struct go_table *go, struct symbol_list *list)
{
	for (uint64_t i = 0; i < go->n_functions; i++) {
		struct symbol symbol = {
			.span = { function_start(go, i), function_start(go, i + 1) },
			.name = string_at(go->names, u32_at(function_at(go, i), FUNC_NAME)),
			.binding = STB_GLOBAL,
		};

		if (*symbol.name)
			symbol_list_add(list, &symbol);
	}
}

static uint32_t take_varint(struct bytes *bytes)
{
	uint32_t value = 0;

	for (int shift = 0; bytes->size && shift < 32; shift += 7) {
		const uint8_t byte = *bytes->at;

		*bytes = bytes_from(*bytes, 1);
		value |= (uint32_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			break;
	}
	return value;
}

/* A table of values lists pairs of a change and of a length of code. UINT32_MAX is no value. */
static uint32_t value_at(const struct go_table *go, uint32_t table, uint64_t offset)
{
	struct bytes rest = bytes_from(go->values, table);
	uint32_t value = UINT32_MAX;

	for (uint64_t end = 0; table && rest.size;) {
		const uint32_t change = take_varint(&rest);

		if (!change && end)
			break;
		value += change & 1 ? ~(change >> 1) : change >> 1;
		end += take_varint(&rest);
		if (offset < end)
			return value;
	}
	return UINT32_MAX;
}

static const struct source_line *line_at(const struct go_table *go, struct bytes function,
					 uint64_t offset)
{
	const uint32_t file = value_at(go, u32_at(function, FUNC_FILES), offset);
	const uint32_t number = value_at(go, u32_at(function, FUNC_LINES), offset);
	const char *path = string_at(
		go->files, u32_at(go->units, (uint64_t)u32_at(function, FUNC_UNIT) + file));

	if (file == UINT32_MAX || number == UINT32_MAX || !number || !*path)
		return NULL;
	return store_line(go->store, store_text(go->store, path), number);
}

/* Each inlined call names an instruction that has the line, and the caller, of its call site. */
static void add_inlined(const struct go_table *go, struct bytes function, uint64_t offset,
			struct code *code)
{
	const uint64_t flags = FUNC_FLAGS + go->since_1_20,
		       n_tables = u32_at(function, FUNC_N_TABLES);
	const struct bytes calls =
		bytes_from(go->funcdata, u32_at(function, flags + 1 + n_tables + FUNCDATA_INLINED));
	const uint32_t table = u32_at(function, flags + 1 + TABLE_INLINED);
	struct inlined_frame frames[INLINED_MAX];
	uint64_t call;
	size_t n = 0;

	if (n_tables <= TABLE_INLINED || u32_at(function, flags) >> 24 <= FUNCDATA_INLINED)
		return;
	for (; n < INLINED_MAX && (call = value_at(go, table, offset)) != UINT32_MAX; n++) {
		const uint64_t at = go->since_1_20 ? 4 * call + 1 : 5 * call + 3;
		const char *name = string_at(go->names, u32_at(calls, at));

		offset = u32_at(calls, at + 1);
		if (!*name || at + 1 >= calls.size / 4)
			return;
		frames[n] = (struct inlined_frame){
			store_function(go->store, go->dso, store_text(go->store, name)),
			line_at(go, function, offset),
		};
	}
	if (n < INLINED_MAX)
		store_inlined(go->store, code, frames, n);
}

/* Gives the function at *@address, and makes that an offset in it. Empty if there is none. */
static struct bytes find_function(const struct go_table *go, uint64_t *address)
{
	uint64_t low = 0, high = go->n_functions;

	if (*address < function_start(go, low) || *address >= function_start(go, high))
		return (struct bytes){ 0 };
	while (high - low > 1) {
		const uint64_t middle = low + (high - low) / 2;

		*(function_start(go, middle) <= *address ? &low : &high) = middle;
	}
	*address -= function_start(go, low);
	return function_at(go, low);
}

bool go_frame_size(const struct go_table *go, uint64_t address, uint32_t *ret)
{
	const struct bytes function = find_function(go, &address);

	*ret = value_at(go, u32_at(function, FUNC_FRAME_SIZES), address);
	return *ret < BIT(30);
}

bool go_switches_stacks(const struct go_table *go, uint64_t address)
{
	return (u32_at(find_function(go, &address), FUNC_FLAGS + go->since_1_20) &
		(FLAG_OUTERMOST | FLAG_WRITES_SP)) == FLAG_WRITES_SP;
}

void go_describe(const struct go_table *go, struct code *code)
{
	uint64_t offset = code->address;
	const struct bytes function = find_function(go, &offset);

	code->line = line_at(go, function, offset);
	add_inlined(go, function, offset, code);
}
