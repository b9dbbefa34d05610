/* SPDX-License-Identifier: MIT */
/* From a data address to its object, and from there to words. */
#include "record/digits.h"
#include "symbols/internal.h"

/* How many mappings may lie between a file's code and its data. */
#define NEIGHBOURS_MAX 8

const char *const object_kind_names[OBJECT_KIND_COUNT] = {
	"unknown", "global", "bss", "stack", "heap", "anonymous", "file", "special",
};

struct lookup {
	struct symbols *symbols;
	const struct process *process;
	uint64_t address;
	struct span same; /* where the answer would be the same; each step narrows it */
	bool lacks_file;
};

static void narrow(struct lookup *lookup, uint64_t start, uint64_t end)
{
	lookup->same = (struct span){ MAX(lookup->same.start, start), MIN(lookup->same.end, end) };
}

static struct datum datum_at(const struct object *object, uint64_t offset)
{
	return (struct datum){ object, offset, true };
}

static bool is_file(const struct mapping *mapping)
{
	return mapping->what->has_offsets && mapping->what->path->str[0] == '/' &&
	       !path_is_anonymous(mapping->what->path->str);
}

static bool is_code(const struct mapping *mapping)
{
	uint32_t prot = mapping->what->prot;

	return (prot & MAP_EXEC) || !(prot & MAP_PROT_KNOWN);
}

/*
 * The nearest executable mapping of the same file, in the direction of @step. Only that one tells
 * where the file was loaded: data segments may share their first page of the file with others.
 */
static const struct mapping *code_beside(const struct process *process,
					 const struct mapping *mapping, int step)
{
	size_t i = (size_t)(mapping - process->mappings);

	for (int n = 0; n < NEIGHBOURS_MAX && i < process->n_mappings; n++, i += (size_t)step) {
		if (process->mappings[i].what->path != mapping->what->path)
			break;
		if (is_code(&process->mappings[i]))
			return &process->mappings[i];
	}
	return NULL;
}

/* With @zeroed, only the part of a segment that is not in the file counts. */
static bool name_in_binary(struct lookup *lookup, const struct mapping *code, bool zeroed,
			   struct datum *ret)
{
	struct binary *binary =
		code ? symbols_binary(lookup->symbols, lookup->process, code) : NULL;
	const struct segment *segment;
	const struct global *global;
	const struct object *bss;
	struct symbol *symbol;
	uint64_t bias, address, end;
	struct span same;
	bool in_file;

	lookup->lacks_file |= code && (!binary || !binary->symtab.complete);
	if (!binary || !binary_bias(binary, code, &bias))
		return false;

	address = lookup->address - bias;
	segment = binary_segment(binary, address);
	in_file = segment && address - segment->span.start < segment->file_size;
	end = binary->segments[binary->n_segments - 1].span.end;
	if (!segment || (zeroed && in_file)) {
		narrow(lookup, end + bias, address >= end ? UINT64_MAX : 0);
		return false;
	}

	symbol = symtab_global(&binary->symtab, address, &same);
	narrow(lookup, same.start + bias, same.end + bias);
	global = symbol ? binary_global(binary, symbol) : NULL;
	bss = global || in_file ? NULL : binary_bss(binary, segment);
	if (global)
		*ret = datum_at(&global->object, address - global->object.start);
	else if (bss)
		*ret = datum_at(bss, address - bss->start);
	return global || bss;
}

static const struct object *path_object(struct symbols *symbols, struct image *image)
{
	const struct text *path = image->path;
	bool file = path->str[0] == '/';

	if (!image->as_data)
		image->as_data = table_get(&symbols->files, (uintptr_t)path);
	if (!image->as_data && table_put(&symbols->files, (uintptr_t)path, &image->object) == 0) {
		image->object = (struct object){ file ? OBJECT_FILE : OBJECT_SPECIAL, path,
						 file ? path : NULL };
		image->as_data = &image->object;
	}
	return image->as_data;
}

static struct datum name_by_path(struct lookup *lookup, const struct mapping *mapping)
{
	struct image *image = symbols_image(lookup->symbols, lookup->process, mapping);
	const struct object *object = image ? path_object(lookup->symbols, image) : NULL;

	if (object && object->kind == OBJECT_FILE)
		return datum_at(object, lookup->address - mapping->start + mapping->offset);
	return (struct datum){ object ?: &lookup->symbols->unknown_object };
}

/* A .bss is anonymous memory that begins where its file's last mapping ends. */
static bool name_in_bss(struct lookup *lookup, uint64_t start, struct datum *ret)
{
	const struct mapping *before = process_find(lookup->process, start - 1);

	return before && is_file(before) &&
	       name_in_binary(lookup, code_beside(lookup->process, before, -1), true, ret);
}

static struct datum look_up(struct lookup *lookup)
{
	const struct process *process = lookup->process;
	const struct mapping *mapping = process_find(process, lookup->address);
	struct symbols *symbols = lookup->symbols;
	const struct object *object;
	const struct region *region;
	struct space *space;
	struct datum datum;

	if (mapping)
		lookup->same = (struct span){ mapping->start, mapping->end };
	if (is_kernel_address(lookup->address))
		return (struct datum){ &symbols->kernel_object };
	space = process ? symbols_space(symbols, process) : NULL;
	if (!space)
		return (struct datum){ &symbols->unknown_object };
	if (!mapping)
		return (struct datum){ space_growing_stack(space, lookup->address)
					       ?: &symbols->unknown_object };

	if (is_file(mapping)) {
		if (name_in_binary(lookup, code_beside(process, mapping, -1), false, &datum) ||
		    name_in_binary(lookup, code_beside(process, mapping, 1), false, &datum))
			return datum;
		return name_by_path(lookup, mapping);
	}

	region = space_region(space, lookup->address);
	if (region)
		narrow(lookup, region->span.start, region->span.end);
	if (name_in_bss(lookup, region ? region->origin.start : mapping->start, &datum))
		return datum;
	object = space_object(space, lookup->address);
	if (!object)
		return name_by_path(lookup, mapping);
	return object->kind == OBJECT_STACK ? (struct datum){ object }
					    : datum_at(object, lookup->address - object->start);
}

static const struct extent *find_extent(struct symbols *symbols, const struct process *process,
					uint64_t address)
{
	uint64_t version = process ? process->version : 0;
	struct lookup lookup;
	struct extent *extent;
	struct datum datum;

	for (extent = symbols->data_cache; extent < symbols->data_cache + DATA_CACHE_SIZE; extent++)
		if (span_holds(&extent->span, address) && extent->version == version)
			return extent;

	lookup = (struct lookup){ symbols, process, address };
	datum = look_up(&lookup);
	extent = &symbols->data_cache[symbols->n_data_misses++ % DATA_CACHE_SIZE];
	*extent = (struct extent){ version,	     lookup.same,
				   datum.object,     address - datum.offset,
				   datum.has_offset, lookup.lacks_file };
	return extent;
}

static struct datum extent_datum(const struct extent *extent, uint64_t address)
{
	return extent->has_offset ? datum_at(extent->object, address - extent->zero)
				  : (struct datum){ extent->object };
}

struct datum symbols_data(struct symbols *symbols, const struct process *process, uint64_t address)
{
	return extent_datum(find_extent(symbols, process, address), address);
}

/* Reads back what symbols_describe() wrote of a global or a .bss. A member's offset is lost. */
static struct datum given_datum(struct symbols *symbols, const char *s, struct datum own)
{
	const char *bss = strstr(s, ":.bss+0x"), *plus = strrchr(s, '+');
	size_t len = bss ? (size_t)(bss - s) + strlen(":.bss") : strcspn(s, ".[+");
	const struct text *name =
		len && *s != '/' ? text_pool_get(&symbols->store.texts, s, len) : NULL;
	struct global *global = table_get(&symbols->given, (uintptr_t)name);

	if (!name)
		return own;
	if (!global) {
		global = store_alloc(&symbols->store, sizeof(*global));
		if (!global || table_put(&symbols->given, (uintptr_t)name, global) < 0)
			return own;
		global->object = (struct object){ bss ? OBJECT_BSS : OBJECT_GLOBAL, name };
	}
	if (!s[len] || plus == s + len)
		return datum_at(&global->object, s[len] ? strtoull(plus + 1, NULL, 16) : 0);
	return (struct datum){ &global->object };
}

struct datum symbols_sample_data(struct symbols *symbols, const struct process *process,
				 const struct sample *sample)
{
	const struct extent unknown = { .object = &symbols->unknown_object }, *extent = &unknown;
	uint64_t address = sample->has & HAS(ADDR) ? sample->addr : 0;
	enum object_kind kind;

	/* A guest's addresses mean nothing in the host's tables. */
	if ((sample->has & HAS(ADDR)) && (!(sample->has & HAS(MODE)) || sample->mode <= MODE_USER))
		extent = find_extent(symbols, process, address);

	kind = extent->object->kind;
	if (unlikely(sample->has & HAS(OBJECT)) && kind != OBJECT_GLOBAL &&
	    (extent->lacks_file || kind == OBJECT_UNKNOWN))
		return given_datum(symbols, sample->object->str, extent_datum(extent, address));
	return extent_datum(extent, address);
}

bool symbols_member(struct symbols *symbols, const struct object *object, uint64_t offset,
		    struct buf *out)
{
	char path[LAYOUT_PATH_ROOM], *end = path;

	if (object_layout(object))
		end = layout_path(object_layout(object), &offset, path);
	buf_add(out, path, (size_t)(end - path));
	return end > path;
}

#define OFFSET_ROOM (3 + DIGITS_ROOM)

/* Writes what follows the name, and returns the end. "+0x0" is shown only for regions. */
static char *put_suffix(char *to, struct datum datum)
{
	const struct layout *layout = object_layout(datum.object);
	uint64_t offset = datum.offset;
	unsigned int zeros;

	if (!datum.has_offset || datum.object->kind == OBJECT_STACK)
		return to;
	if (layout)
		to = layout_path(layout, &offset, to);
	if (!offset && datum.object->kind == OBJECT_GLOBAL)
		return to;

	zeros = (unsigned int)__builtin_clzll(offset | 1) / 4;
	return put_hex_digits(mempcpy(to, "+0x", 3), offset << 4 * zeros, 16 - zeros);
}

void symbols_describe(struct symbols *symbols, struct datum datum, struct buf *out)
{
	char suffix[LAYOUT_PATH_ROOM + OFFSET_ROOM];

	buf_add(out, datum.object->name->str, datum.object->name->len);
	buf_add(out, suffix, (size_t)(put_suffix(suffix, datum) - suffix));
}

/* Nearly every sample has its own, so the text is built in place. A suffix needs no escapes. */
const struct text *symbols_object_text(struct symbols *symbols, struct datum datum)
{
	const size_t suffix_room = LAYOUT_PATH_ROOM + OFFSET_ROOM;
	const struct text *name = datum.object->name;
	char *suffix, *end;
	struct text *text;

	text = (void *)buf_reserve(&symbols->object_text, sizeof(*text) + name->len +
								  name->json_len + 2 * suffix_room +
								  TEXT_PADDING);
	if (!text || datum.object->kind == OBJECT_UNKNOWN)
		return NULL;

	suffix = mempcpy(text->str, name->str, name->len);
	end = put_suffix(suffix, datum);
	*end = '\0';
	text->refs = 1;
	text->len = (uint32_t)(end - text->str);
	text->json = end + 1;

	end = mempcpy(mempcpy(text->json, name->json, name->json_len - 1), suffix,
		      (size_t)(end - suffix));
	*end++ = '"';
	text->json_len = (uint32_t)(end - text->json);
	return text;
}
