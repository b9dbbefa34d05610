/* SPDX-License-Identifier: MIT */
#include "symbols/types/flow.h"

#define INSTRUCTIONS_MAX (128 * KIB)
#define PARTS_MAX 64
#define TABLE_ENTRIES_MAX (4 * KIB)
#define TABLES_MAX (4 * KIB)

void flow_done(struct flow *flow)
{
	for (size_t i = 0; i < flow->n_tables; i++)
		free(flow->tables[i].targets);
	free(flow->tables);
	free(flow->starts_block);
	free(flow->instructions);
}

size_t flow_rank(const struct flow *flow, uint64_t address)
{
	/* An instruction begins with its address, as a span does. */
	return address ? spans_rank(flow->instructions, flow->n, sizeof(*flow->instructions),
				    address - 1)
		       : 0;
}

static int decode_part(struct flow *flow, const struct contents *contents, struct span part)
{
	const uint8_t *bytes = contents_at(contents, part.start, part.end - part.start);

	if (!bytes)
		return -ENOEXEC;
	for (uint64_t at = part.start; at < part.end; at += flow->instructions[flow->n++].length) {
		if (flow->n == INSTRUCTIONS_MAX)
			return -E2BIG;
		array_grow(&flow->instructions, flow->n);
		if (!instruction_decode(&flow->instructions[flow->n], at, bytes + (at - part.start),
					part.end - at))
			return -ENOEXEC;
	}
	return 0;
}

/* The first range holds the entry. The others are code that the compiler thought cold. */
static int decode_parts(struct flow *flow, const struct contents *contents, Dwarf_Die *function)
{
	struct span parts[PARTS_MAX];
	Dwarf_Addr base, start, end, entry;
	size_t n = 0;
	int r = 0;

	for (ptrdiff_t at = 0; (at = dwarf_ranges(function, at, &base, &start, &end)) > 0;) {
		if (n == PARTS_MAX)
			return -E2BIG;
		if (start < end)
			parts[n++] = (struct span){ start, end };
	}
	if (!n)
		return -ENOEXEC;

	entry = parts[0].start;
	spans_sort(parts, n, sizeof(*parts));
	for (size_t i = 0; r == 0 && i < n; i++)
		r = i && parts[i].start < parts[i - 1].end ? -ENOEXEC
							   : decode_part(flow, contents, parts[i]);
	flow->entry = flow_find(flow, entry);
	return r;
}

/* An entry is an address, or in position-independent code the distance from the table. */
static size_t table_entry(const struct flow *flow, struct contents *contents, uint64_t table,
			  size_t i, size_t width)
{
	const uint8_t *bytes;
	int32_t distance;

	if (width == sizeof(uint64_t))
		return flow_find(flow, contents_pointer(contents, table + i * width));
	bytes = contents_at(contents, table + i * width, width);
	if (!bytes)
		return flow->n;
	memcpy(&distance, bytes, sizeof(distance));
	return flow_find(flow, table + (uint64_t)(int64_t)distance);
}

/* Nothing says how long a table is: it ends at the next, or at an entry that leads elsewhere. */
static void read_table(struct flow *flow, struct contents *contents, struct jump_table *table,
		       uint64_t limit, size_t width)
{
	for (size_t i = 0; i < TABLE_ENTRIES_MAX && table->address + i * width < limit; i++) {
		size_t target = table_entry(flow, contents, table->address, i, width);

		/* clang points the cases that cannot occur at the function's end. */
		if (target == flow->n &&
		    table_entry(flow, contents, table->address, i + 1, width) == flow->n)
			break;
		if (target == flow->n)
			continue;
		array_grow(&table->targets, table->n_targets);
		table->targets[table->n_targets++] = (uint32_t)target;
		flow->starts_block[target] = true;
	}
}

/* The address of what @at might use as a jump table, or 0. */
static uint64_t table_candidate(const struct instruction *at, const struct contents *contents)
{
	const struct memory_operand *memory = &at->memory;

	if (memory->is_absolute ? at->operation == OP_LOAD_ADDRESS
				: contents->is_fixed && memory->size && memory->scale == 8)
		return (uint64_t)memory->displacement;
	return contents->is_fixed && at->operation == OP_MOVE && at->source == IN_CONSTANT
		       ? (uint64_t)at->constant
		       : 0;
}

static int find_tables(struct flow *flow, struct contents *contents)
{
	CLEANUP(freep) struct span *found = NULL;
	size_t n = 0;

	for (size_t i = 0; i < flow->n; i++) {
		uint64_t address = table_candidate(&flow->instructions[i], contents);

		if (!address)
			continue;
		array_grow(&found, n);
		found[n++] = (struct span){ address, address };
	}
	spans_sort(found, n, sizeof(*found));

	for (size_t i = 0; i < n; i++) {
		uint64_t limit = i + 1 < n ? found[i + 1].start : UINT64_MAX;
		struct jump_table *table;

		if (flow->n_tables == TABLES_MAX)
			return -E2BIG;
		array_grow(&flow->tables, flow->n_tables);
		table = &flow->tables[flow->n_tables++];
		*table = (struct jump_table){ found[i].start };
		read_table(flow, contents, table, limit, sizeof(int32_t));
		if (!table->n_targets)
			read_table(flow, contents, table, limit, sizeof(uint64_t));
		flow->n_tables -= !table->n_targets;
	}
	return 0;
}

int flow_read(struct flow *flow, struct contents *contents, Dwarf_Die *function)
{
	bool jumps_indirectly = false;
	int r = decode_parts(flow, contents, function);

	if (r < 0)
		return r;
	flow->starts_block = calloc(flow->n + 1, sizeof(*flow->starts_block));

	flow->starts_block[flow->entry] = true;
	for (size_t i = 0; i < flow->n; i++) {
		const struct instruction *at = &flow->instructions[i];

		flow->starts_block[flow_target(flow, i)] = true;
		flow->starts_block[i] |= !flow_falls_into(flow, i);
		jumps_indirectly |= at->operation == OP_JUMP && at->source != IN_CONSTANT;
	}
	return jumps_indirectly ? find_tables(flow, contents) : 0;
}
