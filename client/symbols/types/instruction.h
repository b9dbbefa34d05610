/* SPDX-License-Identifier: MIT */
/* An x86-64 instruction, reduced to what it does to addresses. */
#pragma once

#include "base/util.h"

/* General registers, as instructions number them. */
enum {
	GPR_NONE = -1,
	GPR_AX = 0,
	GPR_DX = 2,
	GPR_SP = 4,
	GPR_BP = 5,
	GPR_COUNT = 16,
};

enum operation {
	OP_OTHER, /* what it writes becomes unknown */
	OP_NOP,
	OP_MOVE, /* also a load, a store or an extension */
	OP_MOVE_IF,
	OP_EXCHANGE,
	OP_LOAD_ADDRESS,
	OP_ADD,
	OP_SUBTRACT,
	OP_MULTIPLY, /* by `constant` */
	OP_MASK, /* with `constant` */
	OP_PUSH,
	OP_POP,
	OP_LEAVE,
	OP_CALL,
	OP_BRANCH,
	OP_JUMP,
	OP_STOP, /* a return or a trap */
};

/* Where an operand is, if not in a general register. */
enum {
	IN_ELSEWHERE = GPR_NONE, /* another kind of register, or part of a general one */
	IN_MEMORY = -2,
	IN_CONSTANT = -3,
};

struct memory_operand {
	int64_t displacement; /* with is_absolute, the address */
	uint16_t size; /* 0 if there is no such operand */
	int8_t base, index;
	uint8_t scale;
	bool is_absolute; /* it counts from the instruction pointer */
	bool is_thread_local; /* it counts from the thread pointer */
	bool is_unknown; /* it has another segment or a vector of indexes, or there are two */
	bool is_repeated; /* it runs over an unknown length */
	bool is_written;
};

struct instruction {
	uint64_t address;
	int64_t constant; /* also where a direct call or jump goes */
	struct memory_operand memory;
	uint16_t written; /* a mask of general registers */
	uint8_t length;
	uint8_t operation;
	int8_t destination, source; /* a general register or an IN_ value */
	bool is_narrow; /* the result has fewer than 64 bits of its operands */
};

#define INSTRUCTION_BYTES_MAX 15

/* Decodes the instruction at @address, whose @size bytes or fewer are at @bytes. */
bool instruction_decode(struct instruction *ret, uint64_t address, const uint8_t *bytes,
			size_t size);

static inline bool instruction_accesses_memory(const struct instruction *instruction)
{
	return instruction->memory.size && instruction->operation != OP_LOAD_ADDRESS;
}

static inline bool instruction_goes_on(const struct instruction *instruction)
{
	return instruction->operation != OP_JUMP && instruction->operation != OP_STOP;
}
