/* SPDX-License-Identifier: MIT */
/* An index of the ELF files anywhere beneath --symfs. It is built when it is first needed. */
#pragma once

#include "symbols/elf_file.h"
#include "symbols/store.h"

struct symfs_file {
	const struct symfs_file *next;
	char path[];
};

/* Both give a list of candidates, which the caller must check. */
const struct symfs_file *symfs_with_build_id(struct store *store, const struct file_id *id);
/* For the files of split DWARF, which have no build id. */
const struct symfs_file *symfs_with_name(struct store *store, const char *name);
