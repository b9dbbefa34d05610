/* SPDX-License-Identifier: MIT */
/* From a data address to its object, and from there to words. */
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
	bool lacks_file; /* a program that might have named it is not to be had */
};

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
	uint64_t bias, address;
	bool in_file;

	lookup->lacks_file |= code && (!binary || !binary->symtab.complete);
	if (!binary || !binary_bias(binary, code, &bias))
		return false;

	address = lookup->address - bias;
	segment = binary_segment(binary, address);
	in_file = segment && address - segment->span.start < segment->file_size;
	if (!segment || (zeroed && in_file))
		return false;

	symbol = symtab_global(&binary->symtab, address);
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
	if (name_in_bss(lookup, region ? region->origin.start : mapping->start, &datum))
		return datum;
	object = space_object(space, lookup->address);
	if (!object)
		return name_by_path(lookup, mapping);
	return object->kind == OBJECT_STACK ? (struct datum){ object }
					    : datum_at(object, lookup->address - object->start);
}

struct datum symbols_data(struct symbols *symbols, const struct process *process, uint64_t address)
{
	return look_up(&(struct lookup){ symbols, process, address });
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
	struct lookup lookup = { symbols, process };
	struct datum datum = { &symbols->unknown_object };

	if ((sample->has & HAS(MODE)) && sample->mode > MODE_USER)
		return datum;
	if (sample->has & HAS(ADDR)) {
		lookup.address = sample->addr;
		datum = look_up(&lookup);
	}
	if ((sample->has & HAS(OBJECT)) && datum.object->kind != OBJECT_GLOBAL &&
	    (lookup.lacks_file || datum.object->kind == OBJECT_UNKNOWN))
		return given_datum(symbols, sample->object->str, datum);
	return datum;
}

static const struct layout *object_layout(const struct object *object)
{
	return object->kind == OBJECT_GLOBAL ? container_of(object, struct global, object)->layout
					     : NULL;
}

bool symbols_member(struct symbols *symbols, const struct object *object, uint64_t offset,
		    struct buf *out)
{
	size_t len = out->len;

	if (object_layout(object))
		layout_path(object_layout(object), offset, out);
	return out->len > len;
}

#define OFFSET_TEXT_MAX sizeof("+0xffffffffffffffff")

static char *put_offset(char *to, uint64_t offset)
{
	to = mempcpy(to, "+0x", 3);
	for (int shift = (63 - __builtin_clzll(offset | 1)) & ~3; shift >= 0; shift -= 4)
		*to++ = "0123456789abcdef"[offset >> shift & 15];
	return to;
}

/* Appends the member, if any. True if *@offset is still to be shown: "+0x0" is, only for regions.
 */
static bool describe_member(struct datum datum, struct buf *out, uint64_t *offset)
{
	const struct layout *layout = object_layout(datum.object);

	if (!datum.has_offset || datum.object->kind == OBJECT_STACK)
		return false;
	*offset = layout ? layout_path(layout, datum.offset, out) : datum.offset;
	return *offset || datum.object->kind != OBJECT_GLOBAL;
}

void symbols_describe(struct symbols *symbols, struct datum datum, struct buf *out)
{
	char text[OFFSET_TEXT_MAX];
	uint64_t offset;

	buf_add(out, datum.object->name->str, datum.object->name->len);
	if (describe_member(datum, out, &offset))
		buf_add(out, text, (size_t)(put_offset(text, offset) - text));
}

/* Nearly every sample has its own, so this builds a text in place and escapes only the member. */
const struct text *symbols_object_text(struct symbols *symbols, struct datum datum)
{
	const struct text *name = datum.object->name;
	struct buf *member = &symbols->description;
	char suffix[OFFSET_TEXT_MAX], *to;
	size_t suffix_len = 0;
	struct text *text;
	uint64_t offset;

	if (datum.object->kind == OBJECT_UNKNOWN)
		return NULL;
	member->len = 0;
	if (describe_member(datum, member, &offset))
		suffix_len = (size_t)(put_offset(suffix, offset) - suffix);
	if (!member->len && !suffix_len)
		return name;

	text = (void *)buf_reserve(&symbols->object_text,
				   sizeof(*text) + name->len + name->json_len + member->len +
					   JSON_QUOTED_MAX(member->len) + 2 * sizeof(suffix) +
					   TEXT_PADDING);
	if (!text || member->failed)
		return NULL;

	to = mempcpy(text->str, name->str, name->len);
	to = mempcpy(to, buf_string(member), member->len);
	to = mempcpy(to, suffix, suffix_len);
	*to = '\0';
	text->refs = 1;
	text->len = (uint32_t)(to - text->str);
	text->json = to + 1;

	/* The member goes first, so that the name then covers its opening quote. */
	to = json_quote(text->json + name->json_len - 2, buf_string(member), member->len) - 1;
	memcpy(text->json, name->json, name->json_len - 1);
	to = mempcpy(to, suffix, suffix_len);
	*to++ = '"';
	text->json_len = (uint32_t)(to - text->json);
	return text;
}
