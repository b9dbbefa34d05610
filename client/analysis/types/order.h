/* SPDX-License-Identifier: MIT */
/* A struct as parts that can be moved, what the samples say of each, and a better order for them.
 */
#pragma once

#include "analysis/contention.h"
#include "symbols/layout.h"

#define PARTS_MAX 256 /* a struct with more gets no proposal */
#define THREAD_GROUPS 32

/* A direct member; or several that share bytes, such as bit fields. */
struct struct_part {
	uint64_t offset, size, alignment; /* the offset comes first, for spans_rank() */
	const struct member *first;
	size_t n_members;
	bool is_fixed; /* a base class or the pointer to the virtual functions, which come first */

	bool is_hot;
	struct span hot; /* the bytes of it that are, from its start */
	bool is_contended; /* its line is known, or for a lock likely, to move between cores */
	float threads[THREAD_GROUPS]; /* its accesses, by a hash of their thread */
	uint64_t
		rivals[PARTS_MAX / 64]; /* a bit for each part that it shares a line with falsely */
};

/* Zeroed is empty. */
struct struct_parts {
	const struct layout *layout;
	struct struct_part *at; /* by offset */
	size_t n;
	bool rivals_neighbour; /* it shares a line falsely with another object */
};

void struct_parts_init(struct struct_parts *parts, const struct layout *layout);
void struct_parts_done(struct struct_parts *parts);
/* The part that holds @offset, or NULL. */
struct struct_part *struct_part_at(const struct struct_parts *parts, uint64_t offset);
/* Notes that @size bytes at @offset are hot. */
void struct_parts_heat(struct struct_parts *parts, uint64_t offset, uint64_t size);
/* Notes false sharing between two offsets. The second may lie outside the object. */
void struct_parts_rival(struct struct_parts *parts, uint64_t offset, uint64_t other);

struct placed_part {
	const struct struct_part *part;
	uint64_t offset;
	bool starts_line; /* it has to be aligned to one */
};

/* Lines are counted for an object that begins at one. */
struct struct_order {
	struct placed_part at[PARTS_MAX];
	size_t n;
	uint64_t size, hot_lines;
	const struct struct_part *parted[2]; /* two that no longer share a line falsely; or NULL */
	bool pads_object; /* it ends false sharing between objects */
};

static inline uint64_t lines_of(uint64_t size)
{
	return (size + LINE_BYTES - 1) / LINE_BYTES;
}

/* How many lines hold something hot now. */
uint64_t struct_hot_lines(const struct struct_parts *parts);
/* Whether there is an order that saves a line or ends false sharing. */
bool struct_propose(const struct struct_parts *parts, struct struct_order *ret);
