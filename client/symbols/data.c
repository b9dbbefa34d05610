/* SPDX-License-Identifier: MIT */
/* From a data address to its object, and from there to words. */
#include <inttypes.h>

#include "record/digits.h"
#include "symbols/remap.h"
#include "symbols/thread_stacks.h"

/* How many mappings may lie between a file's code and its data. */
#define NEIGHBOURS_MAX 8

const char *const object_kind_names[OBJECT_KIND_COUNT] = {
	"unknown", "global", "bss", "stack", "heap", "anonymous", "file", "special", "allocation",
};

struct lookup {
	struct symbols *symbols;
	const struct process *process;
	uint64_t address;
	struct span same; /* where the answer would be the same; each step narrows it */
	bool lacks_file, may_be_stack, read_only_data;
};

/* The object of a file, or of shared memory. */
struct file_object {
	struct object object;
	struct file_id id;
};

static void narrow(struct lookup *lookup, uint64_t start, uint64_t end)
{
	lookup->same = (struct span){ MAX(lookup->same.start, start), MIN(lookup->same.end, end) };
}

static struct datum datum_at(const struct object *object, uint64_t offset)
{
	return (struct datum){ object, offset, true };
}

/*
 * The nearest executable mapping of the same file, in the direction of @step. Only that one tells
 * where the file was loaded: data segments may share their first page of the file with others.
 * It may have been replaced by a copy, so the first mapping of anything else counts too.
 */
static const struct mapping *code_beside(const struct process *process,
					 const struct mapping *mapping, int step)
{
	const struct mapping *at = mapping;

	for (int n = 0; n < NEIGHBOURS_MAX && at; n++) {
		if (mapping_is_code(at)) {
			const struct mapping *copy = process_find(process, at->start - 1);

			/* A copy may have cut the loader's first mapping, of the whole file. */
			return copy && mapping_is_code(copy) && mapping_is_from_libhugetlbfs(copy)
				       ? copy
				       : at;
		}
		if (at->path != mapping->path && !mapping_is_from_libhugetlbfs(at))
			break;
		at = step > 0 ? process_next(process, at->end) : process_before(process, at->start);
	}
	return NULL;
}

/* The binary that @file is a mapping of, and where it is loaded, going by the code beside it. */
static struct binary *loaded_binary(struct lookup *lookup, const struct mapping *file, int step,
				    uint64_t *ret_bias)
{
	const struct mapping *code = code_beside(lookup->process, file, step);
	struct binary *binary;

	if (!code)
		return NULL;
	if (code->path != file->path) {
		binary = mapping_is_file(code) && path_length(code->path->str) == code->path->len
				 ? NULL
				 : symbols_copied_code(lookup->symbols, lookup->process, code,
						       ret_bias);
		if (!binary || !streq(binary->path->str, file->path->str))
			return NULL;
	} else {
		binary = symbols_binary(lookup->symbols, lookup->process, code);
		lookup->lacks_file |= !binary;
		if (!binary || !binary_bias(binary, code, ret_bias))
			return NULL;
	}
	lookup->lacks_file |= !binary->symtab.complete;
	return binary;
}

/* With @zeroed, only the part of a segment that is not in the file counts. */
static bool name_in_binary(struct lookup *lookup, const struct mapping *file, int step, bool zeroed,
			   struct datum *ret)
{
	uint64_t bias = 0, address, end;
	struct binary *binary = loaded_binary(lookup, file, step, &bias);
	const struct segment *segment;
	const struct global *global;
	const struct object *bss;
	struct symbol *symbol;
	struct span same;
	bool in_file;

	if (!binary)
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

static struct file_object *file_object_get(struct symbols *symbols, const char *path,
					   const struct file_id *id, uint64_t number)
{
	const uint64_t words[] = { hash_bytes(path, path_length(path)), number,
				   number ? (uint64_t)id->major << 32 | id->minor : 0 };
	const uint64_t key = hash_bytes(words, sizeof(words));
	struct file_object *file = table_get(&symbols->files, key);

	if (file)
		return file;
	file = store_put(&symbols->store, &symbols->files, key, sizeof(*file));
	file->id = *id;
	return file;
}

/*
 * A path is one object, also once it is deleted. Only the inode tells apart the pieces of shared
 * memory that have one name, but a record that has a build id has no inode.
 */
static struct object *path_object(struct symbols *symbols, const struct image *image, bool shared)
{
	const struct text *path = image->path;
	const struct file_id *id = &image->id;
	struct file_object *file = file_object_get(symbols, path->str, id, 0);

	if (shared && (file->id.inode != id->inode || file->id.major != id->major ||
		       file->id.minor != id->minor))
		file = file_object_get(symbols, path->str, id, id->inode + 1);
	if (!file->object.name)
		file->object = path->str[0] == '/' ? (struct object){ OBJECT_FILE, path, path }
						   : (struct object){ OBJECT_SPECIAL, path };
	file->object.shared |= shared;
	return &file->object;
}

static struct datum name_by_path(struct lookup *lookup, const struct mapping *mapping)
{
	struct image *image = symbols_image(lookup->symbols, lookup->process, mapping);
	const bool shared = mapping_is_file(mapping) && (mapping->what->prot & MAP_IS_SHARED);

	if (!image->as_data)
		image->as_data = path_object(lookup->symbols, image, shared);
	if (image->as_data->kind == OBJECT_FILE)
		return datum_at(image->as_data, lookup->address - mapping->start + mapping->offset);
	return (struct datum){ image->as_data };
}

/* Shared anonymous memory is a file without a name. It is called after where it was first seen. */
static struct datum name_shared(struct lookup *lookup, const struct mapping *mapping)
{
	const struct file_id *id = &mapping->what->id;
	const uint64_t start = mapping->start - mapping->offset;
	struct symbols *symbols = lookup->symbols;
	struct file_object *file = file_object_get(symbols, PATH_ANONYMOUS, id, id->inode ?: start);

	if (!file->object.name)
		file->object = (struct object){
			.kind = OBJECT_ANONYMOUS,
			.name = store_printf(&symbols->store, "[anon:0x%" PRIx64 "]", start),
			.start = start,
			.shared = true,
		};
	file->object.size = MAX(file->object.size, mapping->end - start);
	return datum_at(&file->object, lookup->address - start);
}

static struct datum name_file(struct lookup *lookup, const struct mapping *mapping)
{
	const struct mapping *below = code_beside(lookup->process, mapping, -1);
	const struct mapping *above = code_beside(lookup->process, mapping, 1);
	struct datum datum;

	if (name_in_binary(lookup, mapping, -1, false, &datum) ||
	    name_in_binary(lookup, mapping, 1, false, &datum))
		return datum;
	lookup->read_only_data = mapping_is_read_only(mapping) &&
				 !(below && below->path == mapping->path) &&
				 !(above && above->path == mapping->path);
	return name_by_path(lookup, mapping);
}

/* A .bss is anonymous memory that begins where its file's last mapping ends. */
static bool name_in_bss(struct lookup *lookup, uint64_t start, struct datum *ret)
{
	const struct mapping *before = process_find(lookup->process, start - 1);

	return before && mapping_is_file(before) && name_in_binary(lookup, before, -1, true, ret);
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
	if (!process)
		return (struct datum){ &symbols->unknown_object };
	space = symbols_space(symbols, process);
	if (!mapping) {
		object = remap_may_fill(space, process, lookup->address)
				 ? &symbols->remapped_object
				 : space_growing_stack(space, lookup->address);
		return (struct datum){ object ?: &symbols->unknown_object };
	}

	region = space_region(space, lookup->address);
	if (region)
		narrow(lookup, region->span.start, region->span.end);
	if (region && region->contradicted)
		return (struct datum){ &symbols->remapped_object };
	if (mapping_is_file(mapping))
		return name_file(lookup, mapping);
	if (region && (mapping->what->prot & MAP_IS_SHARED))
		return name_shared(lookup, mapping);

	lookup->may_be_stack = region && region_may_be_stack(space, region);
	if (name_in_bss(lookup, region ? region->origin.start : mapping->start, &datum))
		return datum;
	object = space_object(space, lookup->address);
	if (!object)
		return name_by_path(lookup, mapping);
	return object->kind == OBJECT_STACK ? (struct datum){ object }
					    : datum_at(object, lookup->address - object->start);
}

static NOINLINE const struct extent *add_extent(struct symbols *symbols,
						const struct process *process, uint64_t version,
						uint64_t address)
{
	struct lookup lookup = { symbols, process, address };
	const struct datum datum = look_up(&lookup);
	struct extent *extent = &symbols->data_cache[symbols->n_data_misses++ % DATA_CACHE_SIZE];

	*extent = (struct extent){
		version,	  lookup.same,	     datum.object,	  address - datum.offset,
		datum.has_offset, lookup.lacks_file, lookup.may_be_stack, lookup.read_only_data
	};
	return extent;
}

static inline const struct extent *find_extent(struct symbols *symbols,
					       const struct process *process, uint64_t address)
{
	const uint64_t version = process ? process->version : 0;

#pragma GCC unroll 8
	for (const struct extent *extent = symbols->data_cache;
	     extent < symbols->data_cache + DATA_CACHE_SIZE; extent++)
		if (span_holds(&extent->span, address) && extent->version == version)
			return extent;
	return add_extent(symbols, process, version, address);
}

static struct datum extent_datum(const struct extent *extent, uint64_t address)
{
	return (struct datum){ extent->object, extent->has_offset ? address - extent->zero : 0,
			       extent->has_offset };
}

struct datum symbols_data(struct symbols *symbols, const struct process *process, uint64_t address)
{
	return extent_datum(find_extent(symbols, process, address), address);
}

/* Go's names begin with a package and a dot. In C, a dot in a function's name begins a suffix. */
static bool is_in_go(const struct sample *sample)
{
	const char *dot = sample->has & HAS(SYM) ? strchr(sample->sym->str, '.') : NULL;

	return dot && !is_compilers_suffix(dot) && !startswith(dot, ".cold");
}

/* Reads back what symbols_describe() wrote of a global or a .bss. A member's offset is lost. */
static NOINLINE struct datum given_datum(struct symbols *symbols, const struct sample *sample,
					 struct datum own)
{
	const char *s = sample->object->str, *bss = strstr(s, ":.bss+0x"), *plus = strrchr(s, '+');
	const char *dot = is_in_go(sample) ? strpbrk(strrchr(s, '/') ?: s, ".[+") : NULL;
	const size_t package = dot && *dot == '.' ? (size_t)(dot + 1 - s) : 0;
	size_t len =
		bss ? (size_t)(bss - s) + strlen(":.bss") : package + strcspn(s + package, ".[+");
	const struct text *name =
		len && *s != '/' ? text_pool_get(&symbols->store.texts, s, len) : NULL;
	struct global *global = table_get(&symbols->given, (uintptr_t)name);

	if (!name)
		return own;
	if (!global) {
		global = store_put(&symbols->store, &symbols->given, (uintptr_t)name,
				   sizeof(*global));
		global->object = (struct object){ bss ? OBJECT_BSS : OBJECT_GLOBAL, name };
	}
	if (!s[len] || plus == s + len)
		return datum_at(&global->object, s[len] ? strtoull(plus + 1, NULL, 16) : 0);
	return (struct datum){ &global->object };
}

/* Whether @sample shows that what is at its address is not what @extent says. */
static ALWAYS_INLINE bool sample_corrects(struct symbols *symbols, const struct process *process,
					  const struct sample *sample, const struct extent *extent)
{
	const struct object *object = extent->object;
	const bool may_be_gone = object->kind == OBJECT_FILE || object->kind == OBJECT_ANONYMOUS;
	const bool may_be_own_stack =
		extent->may_be_stack ? (sample->has & HAS(TID)) && object->tid != sample->tid
				     : symbols->seeks_stack && object->kind == OBJECT_ANONYMOUS;

	if (may_be_own_stack && thread_stacks_observe_access(symbols, process, sample, extent))
		return true;
	return (extent->read_only_data ||
		(symbols->walk.has_moved && may_be_gone && (sample->has & HAS(IP)) &&
		 sample->ip == symbols->walk.ip)) &&
	       remap_contradicts(symbols, process, sample);
}

static ALWAYS_INLINE const struct extent *
sample_extent(struct symbols *symbols, const struct process *process, const struct sample *sample)
{
	const struct extent *extent;

	/* A guest's addresses mean nothing in the host's tables. */
	if (!(sample->has & HAS(ADDR)) || ((sample->has & HAS(MODE)) && sample->mode > MODE_USER))
		return &symbols->unknown_extent;
	extent = find_extent(symbols, process, sample->addr);
	if (likely(!sample_corrects(symbols, process, sample, extent)))
		return extent;
	symbols_forget_extents(symbols);
	return find_extent(symbols, process, sample->addr);
}

static NOINLINE struct datum site_datum(struct symbols *symbols, const struct sample *sample)
{
	const struct text *name =
		text_pool_get(&symbols->store.texts, sample->site->str, sample->site->len);
	struct object *object = table_get(&symbols->allocations, (uintptr_t)name);

	if (!object) {
		object = store_put(&symbols->store, &symbols->allocations, (uintptr_t)name,
				   sizeof(*object));
		*object = (struct object){ OBJECT_ALLOCATION, name };
	}
	return sample->has & HAS(SITE_OFFSET) ? datum_at(object, sample->site_offset)
					      : (struct datum){ object };
}

static ALWAYS_INLINE struct datum sample_datum(struct symbols *symbols,
					       const struct process *process,
					       const struct sample *sample,
					       const struct extent *extent)
{
	const uint64_t address = sample->has & HAS(ADDR) ? sample->addr : 0;
	const enum object_kind kind = extent->object->kind;

	if (unlikely(extent->object == &symbols->remapped_object))
		return (struct datum){ remap_object(symbols, process, sample) };
	if (unlikely(sample->has & HAS(OBJECT)) && kind != OBJECT_GLOBAL &&
	    (extent->lacks_file || kind == OBJECT_UNKNOWN))
		return given_datum(symbols, sample, extent_datum(extent, address));
	return extent_datum(extent, address);
}

struct datum symbols_sample_data(struct symbols *symbols, const struct process *process,
				 const struct sample *sample)
{
	if (sample->has & HAS(SITE))
		return site_datum(symbols, sample);
	return sample_datum(symbols, process, sample, sample_extent(symbols, process, sample));
}

#define OFFSET_ROOM (3 + DIGITS_ROOM)

static ALWAYS_INLINE char *put_offset(char *to, uint64_t offset)
{
	const unsigned int zeros = (unsigned int)__builtin_clzll(offset | 1) / 4;

	return put_hex_digits((char *)memcpy(to, "+0x", 4) + 3, offset << 4 * zeros, 16 - zeros);
}

/* Writes what follows the name, and returns the end. "+0x0" is shown only for regions. */
static char *put_suffix(char *to, struct datum datum)
{
	const struct layout *layout = object_layout(datum.object);
	uint64_t offset = datum.offset;

	if (!datum.has_offset || datum.object->kind == OBJECT_STACK)
		return to;
	if (layout)
		to = layout_path(layout, &offset, to);
	return offset || datum.object->kind != OBJECT_GLOBAL ? put_offset(to, offset) : to;
}

void symbols_describe(struct symbols *symbols, struct datum datum, struct buf *out)
{
	char suffix[LAYOUT_PATH_ROOM + OFFSET_ROOM];

	buf_add(out, datum.object->name->str, datum.object->name->len);
	buf_add(out, suffix, (size_t)(put_suffix(suffix, datum) - suffix));
}

#define SUFFIX_ROOM (LAYOUT_PATH_ROOM + OFFSET_ROOM + TEXT_PADDING)

/* Puts @name in both forms of the text, each with room for a suffix. */
static NOINLINE void begin_object_text(struct symbols *symbols, const struct text *name)
{
	struct text *text = (void *)buf_reserve(&symbols->object_text,
						sizeof(*text) + name->len + name->json_len +
							2 * (size_t)SUFFIX_ROOM);

	text->refs = 1;
	text->json = (char *)mempcpy(text->str, name->str, name->len) + SUFFIX_ROOM;
	memcpy(text->json, name->json, name->json_len);
	symbols->object_name = name;
}

/* Nearly every sample has its own, so the text is built in place. A suffix needs no escapes. */
static ALWAYS_INLINE const struct text *object_text(struct symbols *symbols, struct datum datum)
{
	const struct text *name = datum.object->name;
	const enum object_kind kind = datum.object->kind;
	char *suffix, *json;
	struct text *text;
	size_t len;

	if (kind == OBJECT_UNKNOWN)
		return NULL;
	if (name != symbols->object_name)
		begin_object_text(symbols, name);

	text = (void *)symbols->object_text.data;
	suffix = text->str + name->len;
	json = text->json + name->json_len - 1;
	if (datum.has_offset && kind != OBJECT_GLOBAL && kind != OBJECT_STACK) {
		len = (size_t)(put_offset(suffix, datum.offset) - suffix);
		put_offset(json, datum.offset); /* quicker than to read what was just written */
	} else {
		len = (size_t)(put_suffix(suffix, (struct datum){ datum.object, datum.offset,
								  datum.has_offset }) -
			       suffix);
		memcpy(json, suffix, len);
	}
	suffix[len] = '\0';
	json[len] = '"';
	text->len = name->len + (uint32_t)len;
	text->json_len = name->json_len + (uint32_t)len;
	return text;
}

static ALWAYS_INLINE void fill_datum(struct symbols *symbols, struct sample *sample,
				     const struct code *code, uint64_t wanted, struct datum datum)
{
	const struct typed_access *access;

	if (wanted & HAS(OBJECT))
		fill_text(sample, HAS(OBJECT), &sample->object, object_text(symbols, datum));
	/* A copy of the whole datum would have to wait for the stores of its members. */
	if (code && (wanted & (HAS(DATA_TYPE) | HAS(MEMBER))) &&
	    sample_may_have_type(sample, code, datum) &&
	    (access = sample_types_find(
		     &symbols->types, sample, code,
		     &(struct datum){ datum.object, datum.offset, datum.has_offset }))) {
		fill_text(sample, wanted & HAS(DATA_TYPE), &sample->data_type, access->type->name);
		fill_text(sample, wanted & HAS(MEMBER), &sample->member, access->member);
	}
}

void symbols_fill_data(struct symbols *symbols, const struct process *process,
		       struct sample *sample, const struct code *code, uint64_t wanted)
{
	/* `object` is the same with and without --heap, so a `site` does not count. */
	const struct extent *extent = sample_extent(symbols, process, sample);

	/* The usual case is apart so that its datum stays in registers. */
	if (likely(extent->object != &symbols->remapped_object && !(sample->has & HAS(OBJECT))))
		fill_datum(symbols, sample, code, wanted, extent_datum(extent, sample->addr));
	else
		fill_datum(symbols, sample, code, wanted,
			   sample_datum(symbols, process, sample, extent));
}
