/* SPDX-License-Identifier: MIT */
/* A program with DWARF. Each of its instructions is asked for its type, and each struct for an
 * order. */
#include <sys/mman.h>

#include "analysis/types/order.h"
#include "base/file.h"
#include "fuzz.h"
#include "symbols/binary.h"
#include "symbols/types/types.h"

#define CODE_BYTES_MAX (2 * KIB)

/* Every part comes once, aligned, and after the one before it. */
static void check_order(const struct struct_parts *parts, const struct struct_order *order)
{
	uint64_t end = 0;

	CHECK(order->n == parts->n);
	for (const struct placed_part *at = order->at; at < order->at + order->n; at++) {
		CHECK(at->part->is_fixed ||
		      (at->offset >= end && at->offset % at->part->alignment == 0));
		end = at->offset + at->part->size;
	}
	CHECK(end <= order->size);
}

static void check_access(const struct typed_access *access, uint64_t seed)
{
	const struct layout *layout = access->type->layout;
	CLEANUP(struct_parts_done) struct struct_parts parts = { 0 };
	struct struct_order order;

	CHECK(access->type->name && (!access->member || access->member->len));
	if (!layout || !layout->n_members)
		return;
	CHECK(access->offset + access->size <= layout->size || layout->is_open);
	struct_parts_init(&parts, layout);
	struct_parts_heat(&parts, access->offset, access->size);
	struct_parts_rival(&parts, access->offset, seed % 128);
	if (struct_propose(&parts, &order))
		check_order(&parts, &order);
}

static void check_code(struct binary *binary, struct sample_types *types, struct span span)
{
	static const struct object heap = { OBJECT_HEAP };
	static const struct function placeholder;
	const struct sample sample = { .has = HAS(IP) | HAS(ADDR) | HAS(EXACT),
				       .addr = MIB,
				       .exact = true };

	for (uint64_t at = span.start; at < span.end && at - span.start < CODE_BYTES_MAX; at++) {
		struct code code = { &placeholder, .address = at, .typed = binary };
		const struct typed_access *access =
			sample_types_find(types, &sample, &code, &(struct datum){ &heap });

		if (access)
			check_access(access, at);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(store_done) struct store store = { .symfs = strdup(""), .wants_types = true };
	CLEANUP(sample_types_done) struct sample_types types = { .catalog.store = &store };
	int fd = memfd_create("program", MFD_CLOEXEC);
	struct binary *binary;
	struct elf_file file;

	/* A file that has lost its DWARF would be looked for on these servers. */
	unsetenv("DEBUGINFOD_URLS");
	CHECK(fd >= 0 && file_write_all(fd, data, size) == 0);
	if (elf_file_adopt(&file, fd) < 0)
		return 0;

	binary = binary_new(&store, &(struct wanted){ .path = "/nonexistent/program" }, &file);
	CHECK(binary);
	for (size_t i = 0; i < binary->contents.n_sections; i++)
		check_code(binary, &types, binary->contents.sections[i].span);
	binary_free(binary);
	return 0;
}
