/* SPDX-License-Identifier: MIT */
/*
 * Finds what each instruction of a function accesses. DWARF says which variables are in which
 * registers; from there the types are carried forward over every path, through loads, arithmetic,
 * spills and calls. Where paths meet, only what they agree on is kept.
 */
#pragma once

#include "symbols/binary.h"
#include "symbols/types/route.h"

struct typed_instruction {
	struct span span; /* of its own bytes */
	struct typed_address address;
	const char *type_name; /* in place of that, for what the ABI defines; or NULL */
	uint16_t size; /* of the access; 0 if unknown */
	bool is_repeated; /* so the member is unknown */
	bool also_pushes; /* so it may have been sampled for its access to the stack */
	const struct typed_access *access; /* for whoever names it */
};

struct typed_function {
	size_t n;
	struct typed_instruction instructions[]; /* sorted; only those whose type is known */
};

/* The result is malloc'ed. NULL if the function is corrupt, too large, or not to be had. */
struct typed_function *walk_function(struct binary *binary, Dwarf_Die *function);
