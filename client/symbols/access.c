/* SPDX-License-Identifier: MIT */
/* What a sample's instruction shows about its access, which the sample itself does not say. */
#include <Zydis/Zydis.h>

#include "symbols/internal.h"

#define BLOCK_BYTES (16 * KIB)
#define ACCESS_DECODED 0x100 /* so that no entry of the table is NULL */

/* A binary keeps no descriptor, so the file is found again for each block of its code. */
static const uint8_t *read_code(struct symbols *symbols, const struct process *process,
				const struct mapping *mapping, const struct binary *binary,
				uint64_t offset)
{
	const uint64_t key = hash_pair((uintptr_t)binary, offset / BLOCK_BYTES);
	const size_t size = BLOCK_BYTES + ZYDIS_MAX_INSTRUCTION_LENGTH;
	CLEANUP(elf_file_close) struct elf_file file = { 0 };
	uint8_t *block = table_get(&symbols->code_blocks, key);

	if (!block) {
		block = store_put(&symbols->store, &symbols->code_blocks, key, size);
		/* Without the file, it is filled with an instruction that touches no memory. */
		if (!symbols_open(symbols, process, mapping, &file) ||
		    pread(file.fd, block, size, (off_t)(offset - offset % BLOCK_BYTES)) < 0)
			memset(block, 0x90, size);
	}
	return block + offset % BLOCK_BYTES;
}

/* The binary that is mapped there, if its instructions are those of x86. */
static const struct binary *x86_binary(struct symbols *symbols, const struct process *process,
				       const struct mapping *mapping)
{
	const struct binary *binary = mapping && mapping_is_file(mapping)
					      ? symbols_binary(symbols, process, mapping)
					      : NULL;
	GElf_Ehdr header;

	if (!binary || !gelf_getehdr(binary->file.elf, &header))
		return NULL;
	return header.e_machine == EM_X86_64 || header.e_machine == EM_386 ? binary : NULL;
}

/* An instruction may touch two places, and a sample does not say which, so both must agree. */
static unsigned int decode(const uint8_t *bytes, bool narrow)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	unsigned int access = ACCESS_WRITES | ACCESS_BY_STACK_POINTER, n = 0;
	ZydisDecodedInstruction instruction;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder,
			 narrow ? ZYDIS_MACHINE_MODE_LONG_COMPAT_32 : ZYDIS_MACHINE_MODE_LONG_64,
			 narrow ? ZYDIS_STACK_WIDTH_32 : ZYDIS_STACK_WIDTH_64);
	if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, bytes, ZYDIS_MAX_INSTRUCTION_LENGTH,
					       &instruction, operands)))
		return 0;

	for (const ZydisDecodedOperand *at = operands; at < operands + instruction.operand_count;
	     at++) {
		if (at->type != ZYDIS_OPERAND_TYPE_MEMORY || at->mem.type == ZYDIS_MEMOP_TYPE_AGEN)
			continue;
		n++;
		if (!(at->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
			access &= ~(unsigned int)ACCESS_WRITES;
		if (at->mem.base != (narrow ? ZYDIS_REGISTER_ESP : ZYDIS_REGISTER_RSP))
			access &= ~(unsigned int)ACCESS_BY_STACK_POINTER;
	}
	return n ? access : 0;
}

unsigned int symbols_access(struct symbols *symbols, const struct process *process,
			    const struct sample *sample)
{
	const struct mapping *mapping = sample_ip_made_access(&symbols->types, sample)
						? process_find(process, sample->ip)
						: NULL;
	const struct binary *binary = x86_binary(symbols, process, mapping);
	uint64_t offset, key;
	uintptr_t access;

	if (!binary)
		return 0;
	offset = sample->ip - mapping->start + mapping->offset;
	key = hash_pair((uintptr_t)binary, offset);
	access = (uintptr_t)table_get(&symbols->accesses, key);
	if (!access) {
		access = ACCESS_DECODED |
			 decode(read_code(symbols, process, mapping, binary, offset),
				gelf_getclass(binary->file.elf) == ELFCLASS32);
		table_put(&symbols->accesses, key, (void *)access);
	}
	return (unsigned int)access & ~(unsigned int)ACCESS_DECODED;
}

/* Decodes the instruction at @address, without its operands. */
static bool decode_at(struct symbols *symbols, const struct process *process, uint64_t address,
		      ZydisDecodedInstruction *ret)
{
	const struct mapping *mapping = process_find(process, address);
	const struct binary *binary = x86_binary(symbols, process, mapping);
	const uint8_t *bytes = binary ? read_code(symbols, process, mapping, binary,
						  address - mapping->start + mapping->offset)
				      : NULL;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	return bytes && ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(
				&decoder, NULL, bytes, ZYDIS_MAX_INSTRUCTION_LENGTH, ret));
}

bool symbols_may_move_stack(struct symbols *symbols, const struct process *process,
			    uint64_t address)
{
	ZydisDecodedInstruction at;

	return !decode_at(symbols, process, address, &at) || at.mnemonic == ZYDIS_MNEMONIC_LEAVE ||
	       at.meta.category == ZYDIS_CATEGORY_PUSH || at.meta.category == ZYDIS_CATEGORY_POP ||
	       at.meta.category == ZYDIS_CATEGORY_CALL || at.meta.category == ZYDIS_CATEGORY_RET;
}

uint64_t symbols_call_target(struct symbols *symbols, const struct process *process,
			     uint64_t returns_to)
{
	const uint64_t length = 5; /* of a direct call */
	ZydisDecodedInstruction at;

	if (!decode_at(symbols, process, returns_to - length, &at) || at.length != length ||
	    at.mnemonic != ZYDIS_MNEMONIC_CALL || !at.raw.imm[0].is_relative)
		return 0;
	return returns_to + (uint64_t)at.raw.imm[0].value.s;
}
