/* SPDX-License-Identifier: MIT */
/* What the files behind symbols.h share. */
#pragma once

#include "symbols/binary.h"
#include "symbols/space.h"
#include "symbols/types/types.h"

#define CODE_CACHE_BITS 13
#define IMAGE_CACHE_BITS 8
#define DATA_CACHE_SIZE 8
#define SETTLED_CACHE_SIZE 256
#define NO_VERSION                                                                    \
	UINT64_MAX /* stands for a process's with kernel code, or where there is none \
		    */

/* A file as map records name it. Several images may turn out to be one binary. */
struct image {
	const struct text *path;
	struct file_id id;
	struct binary *binary; /* NULL while it has not been found */
	uint64_t tried; /* the serial of the last process through which it was sought */
	uint64_t mapped_at; /* when a live stream last told of it, by the wall clock; or 0 */
	const struct code *placeholder;
	struct object *as_data;
};

/* A run of addresses that all lie in one object. */
struct extent {
	uint64_t version; /* of the process */
	struct span span;
	const struct object *object;
	uint64_t zero; /* the address of offset 0 */
	bool has_offset;
	bool lacks_file; /* a program that might have named it is missing or stripped */
	bool may_be_stack, read_only_data; /* a sample in it may show that it is something else */
};

/* The last sample in memory that no mapping holds. */
struct page_walk {
	uint64_t ip, tid, page;
	bool has_moved; /* that instruction came there from the page beside it */
};

struct symbols {
	struct store store;
	struct table images; /* by path and id */
	struct table binaries; /* by path and what the file itself says that it is */
	struct table spaces; /* by pid */
	struct table placeholders; /* struct code by dso */
	struct table files; /* struct object of files and shared memory; see data.c */
	struct table given; /* what samples carried, by its texts */
	struct table frames_read, frames_written, frame_functions; /* see frames.c */
	struct table outside_headers; /* struct code by the one that it is made from */
	struct table allocations; /* struct object by its site */
	struct table site_choices; /* by struct code; see site.c */
	struct sample_types types;
	struct table accesses, code_blocks; /* see access.c */
	bool has_every_mmap; /* the input is the daemon's, which has lost no record of a mapping */
	struct page_walk walk;
	struct kallsyms *kallsyms;
	bool seeks_stack; /* nothing is known yet of where the current sample's thread runs */
	bool kernel_seen; /* in a sample */
	uint64_t time; /* of the current sample, or 0 */

	const struct text *kernel_dso;
	struct function unknown_function;
	struct code unknown_code;
	struct object unknown_object, remapped_object, kernel_object;
	struct extent unknown_extent;

	/* Threads of which a sample without registers tells nothing new; see settled_thread(). */
	uint64_t settled_threads[SETTLED_CACHE_SIZE];

	/* A process's version is never used again, so these entries need no invalidation. */
	struct cached_code {
		uint64_t version, address;
		const struct code *code;
	} code_cache[1 << CODE_CACHE_BITS];
	struct {
		uint64_t version;
		const struct mapped *what;
		struct image *image;
	} image_cache[1 << IMAGE_CACHE_BITS];

	/* An object may change without a new version, and this one is then emptied. */
	struct extent data_cache[DATA_CACHE_SIZE];
	unsigned int n_data_misses;

	struct buf stack, inlined, object_text;
	const struct text *object_name; /* that `object_text` begins with */
};

static inline size_t cache_slot(uint64_t version, uint64_t key, int bits)
{
	return (key ^ version << 40) * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
}

static inline uint64_t settled_thread(const struct sample *sample)
{
	return ~(sample->pid << 32 | (uint32_t)sample->tid);
}

static inline bool is_kernel_address(uint64_t address)
{
	return address >> 63;
}

static inline bool mapping_is_file(const struct mapping *mapping)
{
	return mapping->path->str[0] == '/' && !path_is_anonymous(mapping->path->str);
}

static inline bool mapping_is_code(const struct mapping *mapping)
{
	return (mapping->what->prot & MAP_EXEC) || !(mapping->what->prot & MAP_PROT_KNOWN);
}

static inline bool mapping_is_read_only(const struct mapping *mapping)
{
	return (mapping->what->prot & (MAP_PROT_KNOWN | MAP_WRITE)) == MAP_PROT_KNOWN;
}

static inline void symbols_forget_extents(struct symbols *symbols)
{
	memset(symbols->data_cache, 0, sizeof(symbols->data_cache));
}

struct image *symbols_image(struct symbols *symbols, const struct process *process,
			    const struct mapping *mapping);
/* NULL if the right file cannot be found. */
struct binary *symbols_binary(struct symbols *symbols, const struct process *process,
			      const struct mapping *mapping);
struct space *symbols_space(struct symbols *symbols, const struct process *process);
/* Opens the file behind @mapping anew. */
bool symbols_open(struct symbols *symbols, const struct process *process,
		  const struct mapping *mapping, struct elf_file *ret);
/*
 * The binary whose code the executable @mapping is a copy of, as on huge pages; or NULL. *@ret_bias
 * is what the process adds to that file's addresses.
 */
struct binary *symbols_copied_code(struct symbols *symbols, const struct process *process,
				   const struct mapping *mapping, uint64_t *ret_bias);

static inline bool mapping_is_from_libhugetlbfs(const struct mapping *mapping)
{
	return strstr(mapping->path->str, "/libhugetlbfs.tmp.");
}

/* Whether @mapping holds code that was made at run time, or copied there. */
bool mapping_is_compiled(const struct mapping *mapping);
/* The binary whose code is in @mapping, mapped or copied, with its bias as above; or NULL. */
struct binary *symbols_code_file(struct symbols *symbols, const struct process *process,
				 const struct mapping *mapping, uint64_t *ret_bias);

void symbols_forget_kernel_code(struct symbols *symbols, uint64_t address);

void frames_observe(struct symbols *symbols, const struct tasks *tasks, struct json_object *json);
/* What a `frame` record said of that instruction; or NULL. */
const struct code *frames_find(struct symbols *symbols, const struct process *process,
			       uint64_t address);

enum {
	ACCESS_WRITES = 1,
	ACCESS_BY_STACK_POINTER = 2,
};

/* Those of the above that the instruction of @sample, which has an address, is known to do. */
unsigned int symbols_access(struct symbols *symbols, const struct process *process,
			    const struct sample *sample);

bool is_in_system_header(const struct source_line *line);

/* False if the instruction at @address is known not to push, pop, call or return. */
bool symbols_may_move_stack(struct symbols *symbols, const struct process *process,
			    uint64_t address);
/* Where the direct call goes that returns to that address; 0 if there is none. */
uint64_t symbols_call_target(struct symbols *symbols, const struct process *process,
			     uint64_t returns_to);

static inline void fill_text(struct sample *sample, uint64_t field, const struct text **member,
			     const struct text *text)
{
	if (field && text) {
		*member = text;
		sample->has |= field;
	}
}

/* The part of symbols_fill() for data. Types need the sample's @code. */
void symbols_fill_data(struct symbols *symbols, const struct process *process,
		       struct sample *sample, const struct code *code, uint64_t wanted);
