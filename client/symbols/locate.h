/* SPDX-License-Identifier: MIT */
/* Where files are looked for, and how a candidate proves that it is the right one. */
#pragma once

#include "symbols/elf_file.h"
#include "symbols/store.h"

#define DELETED_SUFFIX " (deleted)"

/* A mapped file, as its map record describes it. */
struct wanted {
	const char *path;
	struct file_id id;
	uint32_t pid; /* of a process that maps it, */
	struct span at; /* and where */
	uint64_t mapped_at; /* by the wall clock; 0 if unknown */
};

/* Finds the very file that was mapped. With @report, a failure becomes a problem. */
bool locate_binary(struct store *store, const struct wanted *wanted, bool report,
		   struct elf_file *ret);
/* Finds the separate debug file of @binary. */
bool locate_debug(struct store *store, const struct wanted *wanted, const struct elf_file *binary,
		  struct elf_file *ret);
/* Finds the file that dwz made of what several debug files share. @link is its recorded path. */
bool locate_shared_debug(struct store *store, const struct wanted *wanted, const char *link,
			 const struct file_id *id, struct elf_file *ret);
/* Offers each place of the split DWARF file @name to @accepts. @folder, or NULL, is where it was
 * made. */
bool locate_split(struct store *store, const struct wanted *wanted, const char *name,
		  const char *folder, bool (*accepts)(void *context, struct elf_file *file),
		  void *context);

/* The length of a mapping's path without DELETED_SUFFIX. */
size_t path_length(const char *path);
/* A thread through which /proc shows the process @pid: the first one, unless that has exited. */
uint32_t process_living_thread(uint32_t pid);

static inline uint64_t timespec_ns(struct timespec time)
{
	return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}
