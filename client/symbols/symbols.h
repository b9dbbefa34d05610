/* SPDX-License-Identifier: MIT */
/*
 * Names for code and data addresses. A name is right or absent: a file is used only if it is the
 * one that was mapped, and symbols_problems() tells which were not.
 *
 * Show every record to symbols_observe(), in order, and look addresses up while their sample is
 * the current record. Lookups are cached, so make them per sample. They cannot fail and never
 * return NULL: what is unknown has a placeholder that can be grouped like anything else.
 *
 * Unless a comment says otherwise, every pointer stays valid until symbols_free(), and equal
 * things are the same pointer, so pointers serve as keys. Functions, code and globals are shared
 * by all processes that map their file. Texts are users' bytes: escape them for a terminal.
 */
#pragma once

#include "stream/tasks.h"
#include "symbols/types/access.h"

struct symbols_options {
	const char *symfs; /* a folder with more files, which is searched before /; or NULL */
	bool live; /* the pids are this machine's, now, so /proc may be asked */
	/* The input's path, or NULL. A file without a build id must not be newer than that. */
	const char *recording;
};

struct function {
	/* Demangled, without parameters. NULL in stripped code and for a placeholder. */
	const struct text *name;
	/* Never NULL: the name; "libz.so.1+0x3340" for a stripped range; "[unknown]". */
	const struct text *label;
	const struct text *dso; /* the whole path, "[kernel]", "[jit]", ...; NULL if unknown */
	/* Its range as the file counts addresses. The size is 0 where that is unknown. */
	uint64_t start, size;
};

struct source_line {
	const struct text *text; /* "/src/triad.c:42" */
	const struct text *file;
	uint32_t number;
};

struct inlined_frame {
	const struct function *function; /* one per name and dso; it has no range */
	const struct source_line *called_at; /* in the next frame outwards; or NULL */
};

/* One instruction. */
struct code {
	/* The outermost function. Never NULL: there is one placeholder per dso, and one for none.
	 */
	const struct function *function;
	const struct source_line *line; /* of the innermost frame; or NULL */
	const struct inlined_frame *inlined; /* innermost first */
	size_t n_inlined;
	/* In function->start's terms, so as objdump shows it. 0 in a placeholder or a given name.
	 */
	uint64_t address;
	uint64_t offset; /* in its file, only from symbols_by_offset(); else 0 */
	struct binary *typed; /* its file, if that can tell the types of accesses; else NULL */
	struct typed_instruction *instruction; /* types.c keeps here what it has found of it */
};

enum object_kind {
	OBJECT_UNKNOWN, /* "[unknown]": no mapping holds the address */
	OBJECT_GLOBAL, /* "stats" */
	OBJECT_BSS, /* "triad:.bss": of that file, but in no known global */
	OBJECT_STACK, /* "[stack]" for the first thread, else "[stack:TID]" */
	OBJECT_HEAP, /* "[heap]" */
	OBJECT_ANONYMOUS, /* "[anon:0x7f31c0404000]": what one mmap() added; "[anon:remapped]" */
	OBJECT_FILE, /* "/var/lib/db/index" */
	OBJECT_SPECIAL, /* "[vvar]", "[kernel]", ... */
	OBJECT_ALLOCATION, /* "add_order (orders.cc:9)": all objects of that allocation site */
	OBJECT_KIND_COUNT,
};

/* "unknown", "global", "bss", "stack", "heap", "anonymous", "file", "special", "allocation". */
extern const char *const object_kind_names[OBJECT_KIND_COUNT];

/*
 * Read an object's members when you print: an anonymous mapping turns out to be a stack only once
 * its thread shows up, a heap grows, and a buffer moves. Names need not be unique; pointers are.
 */
struct object {
	enum object_kind kind;
	const struct text *name; /* never NULL */
	const struct text *dso; /* the file of a global, a .bss or a file object; else NULL */
	const struct source_line *declared; /* of a global with DWARF; else NULL */
	uint64_t start; /* a global's address in its file; a region's in its process; else 0 */
	uint64_t size; /* 0 if unknown */
	uint32_t pid; /* of a stack, a heap or an anonymous mapping; else 0 */
	uint32_t tid; /* of a stack; else 0 */
	const struct object
		*group; /* "[thread stacks]" for all stacks but a first thread's; or NULL */
	bool shared; /* it is mapped shared, and one object for all processes */
	/* Why its name says little, as a clause that follows a number of samples; or NULL. */
	const char *why;
};

/* One byte of data. */
struct datum {
	const struct object *object; /* never NULL */
	uint64_t offset; /* into a global, a file, a .bss, a mapping or an allocated object */
	bool has_offset;
};

/* A file whose symbols were missing or refused, or could not be checked. */
struct symbols_problem {
	const struct text *path;
	const char *kind; /* missing, denied, changed, unreadable, stripped or unchecked */
	const char *why; /* a clause for people, with the way out: "its build id is ..., not ..." */
};

struct symbols;

/* Copies @options, which may be NULL. Fails if symfs is no folder. */
int symbols_new(struct symbols **ret, const struct symbols_options *options, struct error *err);
struct symbols *symbols_free(struct symbols *symbols);
DEFINE_CLEANUP(struct symbols, symbols_free)

/*
 * Takes every record of a stream, samples too, after @tasks has applied it and before any lookup
 * for it. This is how mappings that the kernel merged are told apart, and stacks get their thread.
 */
void symbols_observe(struct symbols *symbols, const struct tasks *tasks,
		     const struct record *record);

/* The part of that which is enough for unwinding. */
void symbols_observe_files(struct symbols *symbols, const struct record *record);

/*
 * Adds the build id to a live stream's record of mapped code, if it lacks one and the very file can
 * still be opened. Returns whether it did. Call it before the record goes anywhere else.
 */
bool symbols_identify(struct symbols *symbols, struct map_record *map);

/* Where the files of a live stream are kept open; see held.h. NULL for other inputs. */
struct held_files *symbols_held_files(const struct symbols *symbols);

/* The instruction at @address: a branch's end, or a leaf. @process may be NULL. */
const struct code *symbols_code(struct symbols *symbols, const struct process *process,
				uint64_t address);

/* The call that returns to @address. */
static inline const struct code *symbols_caller(struct symbols *symbols,
						const struct process *process, uint64_t address)
{
	return symbols_code(symbols, process, address - 1);
}

/*
 * The instruction at a sample's ip. Prefer this to symbols_code(): it knows guests, and takes the
 * `sym`, `inlined` and `line` that the sample carries over its own.
 */
const struct code *symbols_sample_code(struct symbols *symbols, const struct process *process,
				       const struct sample *sample);

/* If @code only stands for its file, one that stands for that offset in it; else @code. */
const struct code *symbols_by_offset(struct symbols *symbols, const struct code *code,
				     uint64_t offset);

/*
 * @code without the innermost frames that were inlined from system headers, so that an access by
 * std::atomic is at the line that uses it. Where all its lines are in such headers, @code itself.
 */
const struct code *symbols_outside_headers(struct symbols *symbols, const struct code *code);

/*
 * A sample's call stack, leaf first, from `stack` and `kernel_stack`; without either, its ip alone.
 * Return addresses are resolved to their calls. Sets *@ret_n, which is at least 1. The array is
 * valid until the next call; what it points to stays.
 */
const struct code *const *symbols_sample_stack(struct symbols *symbols,
					       const struct process *process,
					       const struct sample *sample, size_t *ret_n);

/* Sends a `frame` record for each address of the sample's `stack` that has had none. */
void symbols_describe_stack(struct symbols *symbols, const struct process *process,
			    const struct sample *sample, struct sink *sink);

/* The data at @address. @process may be NULL. */
struct datum symbols_data(struct symbols *symbols, const struct process *process, uint64_t address);

/*
 * The data at a sample's addr; the unknown object if it has none. Prefer this to symbols_data():
 * where the file is gone, it falls back on the `object` that the sample carries. A `site` comes
 * first.
 */
struct datum symbols_sample_data(struct symbols *symbols, const struct process *process,
				 const struct sample *sample);

/*
 * Appends what a sample's `object` field says: "stats.rx", "table[3].name[2]", without DWARF
 * "stats+0x8", "/var/lib/db/index+0x2000", "[heap]+0x2a0", "[stack:815]".
 */
void symbols_describe(struct symbols *symbols, struct datum datum, struct buf *out);

/* Types need more of each file than names do, so call this before the first lookup. */
void symbols_want_types(struct symbols *symbols);

/* Whether a sample with that code and data can have a type. It costs next to nothing. */
static inline bool sample_may_have_type(const struct sample *sample, const struct code *code,
					struct datum datum)
{
	return code->typed || datum.object->kind == OBJECT_GLOBAL || (sample->has & HAS(DATA_TYPE));
}

/* The type and the member that a sample touched, or NULL. It falls back on those that it carries.
 */
const struct typed_access *symbols_sample_access(struct symbols *symbols,
						 const struct process *process,
						 const struct sample *sample);

/*
 * Sets those of the symbolic fields that are in @fields, are known, and that the sample
 * lacks. What it sets is valid until the next call.
 */
void symbols_fill(struct symbols *symbols, const struct process *process, struct sample *sample,
		  uint64_t fields);

/* Of the files that lookups have needed so far, oldest first. Valid until the next lookup. */
const struct symbols_problem *symbols_problems(struct symbols *symbols, size_t *ret_n);
