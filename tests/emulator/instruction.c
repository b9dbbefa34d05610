// SPDX-License-Identifier: MIT
/* Tells branches from other instructions, and predicts them. */
#include "pmu.h"

#include <string.h>

#define PREDICTIONS 4096

/* For each CPU and branch: a saturating count of 0 to 3 if conditional, else the last target. */
static uint64_t predictions[MAX_CPUS][PREDICTIONS];

static bool is_prefix(uint8_t byte, bool long_mode)
{
	static const uint8_t legacy[] = { 0xf0, 0xf2, 0xf3, 0x26, 0x2e, 0x36,
					  0x3e, 0x64, 0x65, 0x66, 0x67 };

	return (long_mode && byte >> 4 == 4) || memchr(legacy, byte, sizeof(legacy));
}

static enum kind kind_of(const uint8_t *opcode, bool repeated)
{
	static const enum kind group5[8] = { KIND_PLAIN, KIND_PLAIN,	     KIND_INDIRECT_CALL,
					     KIND_FAR,	 KIND_INDIRECT_JUMP, KIND_FAR,
					     KIND_PLAIN, KIND_PLAIN };

	switch (opcode[0]) {
	case 0x70 ... 0x7f:
	case 0xe0 ... 0xe3:
		return KIND_CONDITIONAL;
	case 0xe8:
		return KIND_CALL;
	case 0xe9:
	case 0xeb:
		return KIND_JUMP;
	case 0xc2:
	case 0xc3:
		return KIND_RETURN;
	case 0xca:
	case 0xcb:
	case 0xcf:
		return KIND_FAR;
	case 0xff:
		return group5[opcode[1] >> 3 & 7];
	case 0xf4:
		return KIND_HALT;
	case 0x6c ... 0x6f:
	case 0xa4 ... 0xa7:
	case 0xaa ... 0xaf:
		return repeated ? KIND_REPEATED : KIND_PLAIN;
	case 0x0f:
		if (opcode[1] >> 4 == 8)
			return KIND_CONDITIONAL;
		if (opcode[1] == 0x05)
			return KIND_SYSCALL;
		return opcode[1] == 0x07 || (opcode[1] | 1) == 0x35 ? KIND_FAR : KIND_PLAIN;
	default:
		return KIND_PLAIN;
	}
}

/* @bytes is padded with zeros to 16. */
uint32_t instruction_describe(const uint8_t *bytes, unsigned int size, bool user, bool long_mode)
{
	union description is = { .size = size, .user = user };
	bool repeated = false;
	unsigned int i;

	for (i = 0; i + 1 < size && is_prefix(bytes[i], long_mode); i++) {
		is.locked |= bytes[i] == 0xf0;
		repeated |= (bytes[i] | 1) == 0xf3;
	}
	is.locked |= (bytes[i] | 1) == 0x87; /* XCHG */
	is.kind = kind_of(bytes + i, repeated);
	return is.word;
}

uint32_t instruction_branch_events(const struct cpu *cpu, const struct operation *op)
{
	uint64_t *prediction = &predictions[cpu->id][op->ip % PREDICTIONS];
	uint32_t events = EVENT_BRANCH | EVENT_TAKEN;
	bool taken;

	switch (op->is.kind) {
	case KIND_CONDITIONAL:
		taken = op->next_ip != op->ip + op->is.size;
		*prediction &= 3;
		events = EVENT_BRANCH | (taken ? EVENT_TAKEN : 0) |
			 (taken != (*prediction >= 2) ? EVENT_MISPREDICT : 0);
		*prediction += taken ? *prediction < 3 : -(*prediction > 0);
		return events;
	case KIND_INDIRECT_CALL:
	case KIND_INDIRECT_JUMP:
		events |= *prediction != op->next_ip ? EVENT_MISPREDICT : 0;
		*prediction = op->next_ip;
		return events | (op->is.kind == KIND_INDIRECT_CALL ? EVENT_CALL : 0);
	case KIND_CALL:
		return events | EVENT_CALL;
	case KIND_RETURN:
		return events | EVENT_RETURN;
	case KIND_INTERRUPT:
		return 0;
	default:
		return events;
	}
}
