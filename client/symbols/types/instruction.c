/* SPDX-License-Identifier: MIT */
#include "symbols/types/instruction.h"

#include <Zydis/Zydis.h>

static int8_t general_register(ZydisRegister reg)
{
	ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);

	return whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15
		       ? (int8_t)(whole - ZYDIS_REGISTER_RAX)
		       : GPR_NONE;
}

static enum operation operation_of(const ZydisDecodedInstruction *decoded)
{
	switch (decoded->mnemonic) {
	case ZYDIS_MNEMONIC_MOV:
	case ZYDIS_MNEMONIC_MOVSXD:
	case ZYDIS_MNEMONIC_CDQE:
		return OP_MOVE;
	case ZYDIS_MNEMONIC_XCHG:
		return OP_EXCHANGE;
	case ZYDIS_MNEMONIC_LEA:
		return OP_LOAD_ADDRESS;
	case ZYDIS_MNEMONIC_ADD:
	case ZYDIS_MNEMONIC_INC:
		return OP_ADD;
	case ZYDIS_MNEMONIC_SUB:
	case ZYDIS_MNEMONIC_DEC:
		return OP_SUBTRACT;
	case ZYDIS_MNEMONIC_IMUL:
	case ZYDIS_MNEMONIC_SHL:
	case ZYDIS_MNEMONIC_NEG:
		return OP_MULTIPLY;
	case ZYDIS_MNEMONIC_AND:
		return OP_MASK;
	case ZYDIS_MNEMONIC_PUSH:
		return OP_PUSH;
	case ZYDIS_MNEMONIC_POP:
		return OP_POP;
	case ZYDIS_MNEMONIC_LEAVE:
		return OP_LEAVE;
	case ZYDIS_MNEMONIC_UD1:
	case ZYDIS_MNEMONIC_UD2:
	case ZYDIS_MNEMONIC_HLT:
	case ZYDIS_MNEMONIC_INT3:
		return OP_STOP;
	default:
		break;
	}

	switch (decoded->meta.category) {
	case ZYDIS_CATEGORY_NOP:
	case ZYDIS_CATEGORY_WIDENOP:
		return OP_NOP;
	case ZYDIS_CATEGORY_CMOV:
		return OP_MOVE_IF;
	case ZYDIS_CATEGORY_CALL:
		return OP_CALL;
	case ZYDIS_CATEGORY_COND_BR:
		return OP_BRANCH;
	case ZYDIS_CATEGORY_UNCOND_BR:
		return OP_JUMP;
	case ZYDIS_CATEGORY_RET:
		return OP_STOP;
	default:
		return OP_OTHER;
	}
}

static void read_memory(struct instruction *to, const ZydisDecodedInstruction *decoded,
			const ZydisDecodedOperand *operand)
{
	const ZydisDecodedOperandMem *from = &operand->mem;
	bool is_absolute = from->base == ZYDIS_REGISTER_RIP;

	/* The stack's side of a push or a call is not the program's data. */
	if (operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN &&
	    (from->base == ZYDIS_REGISTER_RSP || to->operation == OP_LEAVE))
		return;

	to->memory = (struct memory_operand){
		.displacement = from->disp.value,
		.size = MAX(operand->size / 8, 1),
		.base = general_register(from->base),
		.index = general_register(from->index),
		.scale = from->scale,
		.is_absolute = is_absolute,
		.is_thread_local = from->segment == ZYDIS_REGISTER_FS,
		.is_unknown = to->memory.size || from->segment == ZYDIS_REGISTER_GS ||
			      from->type == ZYDIS_MEMOP_TYPE_VSIB,
		.is_repeated = decoded->meta.category == ZYDIS_CATEGORY_STRINGOP,
		.is_written = to->memory.is_written ||
			      (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE),
	};
	if (is_absolute)
		to->memory.displacement += (int64_t)(to->address + to->length);
}

/* Notes what @operand holds or changes, and returns where it is. */
static int8_t read_operand(struct instruction *to, const ZydisDecodedInstruction *decoded,
			   const ZydisDecodedOperand *operand)
{
	int8_t reg;

	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
		read_memory(to, decoded, operand);
		return IN_MEMORY;
	}
	if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
		to->constant = (int64_t)(operand->imm.value.u +
					 (operand->imm.is_relative ? to->address + to->length : 0));
		return IN_CONSTANT;
	}

	reg = operand->type == ZYDIS_OPERAND_TYPE_REGISTER ? general_register(operand->reg.value)
							   : GPR_NONE;
	if (reg != GPR_NONE && (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
		to->written |= (uint16_t)BIT(reg);
	return operand->size >= 32 ? reg : IN_ELSEWHERE;
}

/* Brings the many ways of writing one operation to one form. */
static void simplify(struct instruction *to, const ZydisDecodedInstruction *decoded)
{
	ZydisMnemonic mnemonic = decoded->mnemonic;
	int n = decoded->operand_count_visible;

	if ((mnemonic == ZYDIS_MNEMONIC_XOR || mnemonic == ZYDIS_MNEMONIC_SUB) &&
	    to->destination >= 0 && to->destination == to->source) {
		to->operation = OP_MOVE;
		to->source = IN_CONSTANT;
	} else if (mnemonic == ZYDIS_MNEMONIC_INC || mnemonic == ZYDIS_MNEMONIC_DEC) {
		to->source = IN_CONSTANT;
		to->constant = 1;
	} else if (mnemonic == ZYDIS_MNEMONIC_NEG) {
		to->source = to->destination;
		to->constant = -1;
	} else if (mnemonic == ZYDIS_MNEMONIC_SHL && to->source == IN_CONSTANT) {
		to->source = to->destination;
		to->constant = (int64_t)BIT(to->constant & 63);
	} else if ((to->operation == OP_MULTIPLY && n != 3) ||
		   (to->operation == OP_MASK && to->source != IN_CONSTANT)) {
		to->operation = OP_OTHER;
	} else if (to->operation == OP_PUSH || to->operation == OP_CALL ||
		   to->operation == OP_BRANCH || to->operation == OP_JUMP) {
		to->source = to->destination;
		to->destination = IN_ELSEWHERE;
	}
}

bool instruction_decode(struct instruction *ret, uint64_t address, const uint8_t *bytes,
			size_t size)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecodedInstruction decoded;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, bytes, size, &decoded, operands)))
		return false;

	*ret = (struct instruction){ .address = address,
				     .length = decoded.length,
				     .operation = operation_of(&decoded),
				     .destination = IN_ELSEWHERE,
				     .source = IN_ELSEWHERE };
	for (int i = 0; ret->operation != OP_NOP && i < decoded.operand_count; i++) {
		int8_t where = read_operand(ret, &decoded, &operands[i]);

		if (i < 2)
			*(i ? &ret->source : &ret->destination) = where;
		if (i < 2 && where >= 0 && operands[i].size < 64)
			ret->is_narrow = true;
	}
	simplify(ret, &decoded);
	return true;
}
