// SPDX-License-Identifier: MIT
#include "symbols/site.h"

#include "preload/log.h"
#include "symbols/die.h"
#include "symbols/internal.h"

/* A wrapper that only its signature gives away is at most this long; one without a name, this. */
#define WRAPPER_BYTES_MAX 256
#define NAMELESS_WRAPPER_BYTES_MAX 64
#define FRAMES_MAX 64
#define ENTRIES_TRIED 256

/* Lists of prefixes, each followed by a space. */
#define ALLOCATORS "libjemalloc libtcmalloc libmimalloc "
#define STANDARD_LIBRARIES \
	ALLOCATORS "libc.so libstdc++ libc++ libstd- libgcc_s ld-linux libasan libtsan "
#define STANDARD_NAMESPACES \
	"std:: __gnu_cxx:: alloc:: core:: hashbrown:: <std:: <alloc:: <core:: <hashbrown:: "

/* What one instruction's frames hold. Both may be NULL. */
struct site_choice {
	const struct text *site, *fallback;
};

static bool starts_with_any(const char *s, const char *prefixes)
{
	for (const char *end; (end = strchr(prefixes, ' ')); prefixes = end + 1)
		if (!strncmp(s, prefixes, (size_t)(end - prefixes)))
			return true;
	return false;
}

static bool is_standard(const struct function *function, const struct source_line *line)
{
	const char *name = function->label->str;

	return (function->dso &&
		starts_with_any(basename(function->dso->str), STANDARD_LIBRARIES)) ||
	       starts_with_any(name, STANDARD_NAMESPACES) ||
	       (name[0] == '<' && strstr(name, " as alloc::")) ||
	       (line && is_in_system_header(line));
}

/* xmalloc, g_malloc0, pool_alloc, Arena::allocate, xstrdup, operator new[]. */
static bool is_named_as_wrapper(const char *name)
{
	static const char *const parts[] = { "malloc",	    "calloc",	  "realloc",	 "memalign",
					     "strdup",	    "strndup",	  "memdup",	 "__rust_",
					     "__rdl_alloc", "__rg_alloc", "operator new" };
	size_t len = strcspn(name, "<.");

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		const char *found = strcasestr(name, parts[i]);

		if (found && found < name + len)
			return true;
	}
	return (len >= 5 && !strncasecmp(name + len - 5, "alloc", 5)) ||
	       (len >= 8 && !strncasecmp(name + len - 8, "allocate", 8));
}

/* The tag of @die's type, without typedefs and qualifiers, which goes to @ret; 0 for void. */
static int type_tag(Dwarf_Die *die, Dwarf_Die *ret)
{
	return die_follow(die, DW_AT_type, ret) && !dwarf_peel_type(ret, ret) ? dwarf_tag(ret) : 0;
}

static bool takes_a_number(Dwarf_Die *function)
{
	Dwarf_Die child = { 0 }, origin, type;
	Dwarf_Off seen = 0;

	if (!die_follow(function, DW_AT_abstract_origin, &origin))
		origin = *function;
	while (die_next_child(&origin, &child, &seen))
		if (dwarf_tag(&child) == DW_TAG_formal_parameter &&
		    type_tag(&child, &type) == DW_TAG_base_type)
			return true;
	return false;
}

/* With -g1 a unit has functions and variables, but no types. */
static bool has_types(Dwarf_Die *die)
{
	Dwarf_Die unit, child = { 0 };
	Dwarf_Off seen = 0;

	if (!dwarf_diecu(die, &unit, NULL, NULL))
		return false;
	for (int i = 0; i < ENTRIES_TRIED && die_next_child(&unit, &child, &seen); i++)
		if (dwarf_tag(&child) != DW_TAG_subprogram && dwarf_tag(&child) != DW_TAG_variable)
			return true;
	return false;
}

/*
 * A wrapper does not know what its memory is for: it takes a size and returns `void *`. A function
 * that returns no pointer, or one to a struct, is none, whatever its name. @die may be NULL.
 */
static bool is_wrapper(const struct function *function, Dwarf_Die *die)
{
	Dwarf_Die type;
	int target;

	if (!function->name)
		return function->size && function->size <= NAMELESS_WRAPPER_BYTES_MAX;
	if (!die || type_tag(die, &type) != DW_TAG_pointer_type)
		return is_named_as_wrapper(function->name->str) && !(die && has_types(die));
	target = type_tag(&type, &type);
	if (is_named_as_wrapper(function->name->str))
		return (target != DW_TAG_structure_type && target != DW_TAG_class_type) ||
		       strstr(function->name->str, "::allocate");
	return !target && function->size <= WRAPPER_BYTES_MAX && takes_a_number(die);
}

/* A C function's copies, such as resize.lto_priv.0, are one site. */
static const struct text *site_text(struct store *store, const struct function *function,
				    const struct source_line *line)
{
	const char *name = function->label->str;
	int len = 0;

	while (name[len] && !(function->name && is_compilers_suffix(name + len)))
		len++;
	if (!line)
		return store_printf(store, "%.*s", len, name);
	return store_printf(store, "%.*s (%s)", len, name, basename(line->text->str));
}

static void choose(struct symbols *symbols, const struct binary *binary, const struct code *code,
		   struct site_choice *choice)
{
	const struct source_line *line = code->line;
	Dwarf_Die dies[FRAMES_MAX];
	const size_t n_dies = binary && binary->info ? debuginfo_frames(binary->info, code->address,
									dies, ARRAY_SIZE(dies))
						     : 0;

	for (size_t i = 0; i <= code->n_inlined && !choice->site; i++) {
		const bool inlined = i < code->n_inlined;
		const struct function *function =
			inlined ? code->inlined[i].function : code->function;

		if (!is_wrapper(function,
				n_dies > code->n_inlined ? &dies[code->n_inlined - i] : NULL)) {
			const struct text *text = site_text(&symbols->store, function, line);

			choice->fallback = choice->fallback ?: text;
			choice->site = is_standard(function, line) ? NULL : text;
		}
		line = inlined ? code->inlined[i].called_at : NULL;
	}
}

static const struct site_choice *choice_at(struct symbols *symbols, const struct process *process,
					   uint64_t address)
{
	const struct code *code = symbols_caller(symbols, process, address);
	struct site_choice *choice = table_get(&symbols->site_choices, (uintptr_t)code);
	const struct mapping *mapping;

	if (choice || code->function->label == symbols->unknown_function.label)
		return choice;
	choice = store_put(&symbols->store, &symbols->site_choices, (uintptr_t)code,
			   sizeof(*choice));
	mapping = code->line ? process_find(process, address - 1) : NULL;
	choose(symbols, mapping ? symbols_binary(symbols, process, mapping) : NULL, code, choice);
	return choice;
}

const struct text *symbols_site(struct symbols *symbols, const struct process *process,
				const uint64_t *frames, size_t n, size_t *ret_frame)
{
	const struct text *fallback = NULL;

	*ret_frame = n;
	for (size_t i = 0; i < n; i++) {
		const struct mapping *mapping = process_find(process, frames[i] - 1);
		const struct site_choice *choice;

		if (mapping && streq(basename(mapping->path->str), HEAP_LIBRARY))
			continue;
		/* Code of which nothing is known may be the site. Data here is from another time.
		 */
		if (mapping && !mapping_is_code(mapping))
			return NULL;
		choice = choice_at(symbols, process, frames[i]);
		if (!choice)
			return NULL;
		if (choice->site) {
			*ret_frame = i;
			return choice->site;
		}
		fallback = fallback ?: choice->fallback;
	}
	return fallback;
}

enum allocator_part symbols_allocator_part(struct symbols *symbols, const struct process *process,
					   const struct sample *sample, enum object_kind kind)
{
	const char *file = sample->has & HAS(DSO) ? basename(sample->dso->str) : "", *name;
	const bool in_libc = startswith(file, "libc.so");
	const struct function *function;

	if ((kind != OBJECT_HEAP && kind != OBJECT_ANONYMOUS) ||
	    (!in_libc && !starts_with_any(file, ALLOCATORS)))
		return ALLOCATOR_NONE;
	function = symbols_sample_code(symbols, process, sample)->function;
	name = function->name ? function->name->str : "";
	/* realloc() is logged as a free and an allocation, and calls both. */
	if (strstr(name, "free"))
		return ALLOCATOR_FREES;
	if (strstr(name, "realloc") || strstr(name, "consolidate") || strstr(name, "chunk") ||
	    strstr(name, "trim"))
		return ALLOCATOR_EITHER;
	if (strstr(name, "alloc") || strstr(name, "memalign") || strstr(name, "new_heap") ||
	    strstr(name, "arena"))
		return ALLOCATOR_ALLOCATES;
	return !in_libc || kind == OBJECT_HEAP ? ALLOCATOR_EITHER : ALLOCATOR_PERHAPS;
}
