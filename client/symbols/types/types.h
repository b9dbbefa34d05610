/* SPDX-License-Identifier: MIT */
/* From a sample to the type and member that it touched. */
#pragma once

#include "symbols/types/catalog.h"

#define GLOBAL_CACHE_BITS 8

/* What its address says of a byte of a global. */
struct global_type {
	const struct layout *layout;
	uint64_t offset;
	const struct typed_access *access; /* or NULL */
	bool is_final; /* else it may only be storage for what the instruction knows */
};

/* Start with only .catalog.store set. */
struct sample_types {
	struct type_catalog catalog;
	struct table events; /* where the ip of each one's samples is, by a hash of its name */
	struct text *recent_event;
	const void *recent_place;
	struct global_type globals[BIT(GLOBAL_CACHE_BITS)]; /* a cache */
};

void sample_types_done(struct sample_types *types);
void sample_types_configure(struct sample_types *types, struct json_object *config);
/* Whether the instruction at the ip of @sample, which has an address, is the one that touched it.
 */
bool sample_ip_made_access(struct sample_types *types, const struct sample *sample);
/* How many bytes the instruction at @code reads or writes; 0 if unknown. */
size_t code_access_size(const struct code *code);
/* @code and @datum are @sample's own. NULL if unknown. */
const struct typed_access *sample_types_find(struct sample_types *types,
					     const struct sample *sample, const struct code *code,
					     const struct datum *datum);
