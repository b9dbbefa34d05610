/* SPDX-License-Identifier: MIT */
/* Registers, a stack, and then an .eh_frame or .debug_frame for the code that is walked through. */
#include <elf.h>

#include "fuzz.h"
#include "symbols/unwind/walk.h"

#define CODE_START 0x1000
#define CODE_BYTES 0x100
#define STACK_START 0x7000
#define STACK_BYTES 128

struct tiny_elf {
	Elf64_Ehdr header;
	Elf64_Shdr sections[3];
	char names[16];
	uint8_t frames[];
};

struct fuzzed_rules {
	struct rule_source source;
	struct frame_list frames;
	uint8_t word;
};

static struct tiny_elf *tiny_elf_new(const struct bytes *frames)
{
	struct tiny_elf *file = malloc(sizeof(*file) + frames->size);

	CHECK(file);
	*file = (struct tiny_elf){
		.header = { { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			      EV_CURRENT },
			    ET_EXEC,
			    EM_X86_64,
			    EV_CURRENT,
			    .e_shoff = sizeof(Elf64_Ehdr),
			    .e_ehsize = sizeof(Elf64_Ehdr),
			    .e_shentsize = sizeof(Elf64_Shdr),
			    .e_shnum = 3,
			    .e_shstrndx = 1 },
		.sections = { { 0 },
			      { 0, SHT_STRTAB, .sh_offset = offsetof(struct tiny_elf, names),
				.sh_size = sizeof(file->names) },
			      { 1, SHT_PROGBITS, .sh_offset = sizeof(*file),
				.sh_size = frames->size } },
		.names = "\0.eh_frame",
	};
	memcpy(file->frames, frames->data, frames->size);
	return file;
}

static bool is_code(uint64_t address)
{
	return address - CODE_START < CODE_BYTES;
}

static const struct frame_rule *find_rule(struct rule_source *source, uint64_t address)
{
	struct fuzzed_rules *rules = container_of(source, struct fuzzed_rules, source);
	static struct frame_rule found[CODE_BYTES];
	static const struct frame_rule no_code;
	struct frame_rule *rule = &found[address % CODE_BYTES];

	if (!is_code(address))
		return &no_code;
	*rule = (struct frame_rule){ .cfa = { address % 64, 0, BASE_SP },
				     .kind = address & 0x40 ? FRAME_GO : FRAME_BARE,
				     .word = rules->word,
				     .keeps_frame = address & 1 };
	frame_rule_read(rule, &rules->frames, address);
	return rule;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct bytes input = { data, size };
	const uint8_t ip = bytes_take_one(&input), bp = bytes_take_one(&input);
	struct fuzzed_rules rules = { { find_rule }, .word = bp & 1 ? 4 : 8 };
	const size_t filled = bytes_take_one(&input) % (STACK_BYTES + 1);
	CLEANUP(freep) uint8_t *stack = malloc(filled ?: 1);
	struct stack_walk walk = {
		&rules.source,
		{ filled, stack },
		STACK_START,
		{ STACK_START + ip, STACK_START + (bp & ~3U), STACK_START },
	};
	CLEANUP(freep) uint64_t *frames = calloc(walk_room(walk.stack), sizeof(*frames));
	CLEANUP(freep) struct tiny_elf *file = NULL;
	Elf *elf;

	bytes_take(&input, stack, filled);
	file = tiny_elf_new(&input);
	elf_version(EV_CURRENT);
	elf = elf_memory((char *)file, sizeof(*file) + input.size);
	CHECK(elf);
	frame_list_read(&rules.frames, elf, elf_getscn(elf, 2), bp & 2);

	walk.frames = frames;
	stack_walk(&walk, CODE_START + ip);
	CHECK(walk.n >= 1 && frames[0] == CODE_START + (uint64_t)ip);
	for (size_t i = 1; i < walk.n; i++)
		CHECK(is_code(frames[i] - 1) || is_code(frames[i] - 2));
	free(rules.frames.ranges.at);
	elf_end(elf);
	return 0;
}
