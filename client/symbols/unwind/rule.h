/* SPDX-License-Identifier: MIT */
/* How to get from an instruction's frame to its caller's: call-frame information, made simple. */
#pragma once

#include "symbols/symtab.h"

/* What a place is relative to. The first three are the registers that are followed. */
enum frame_base {
	BASE_BX,
	BASE_BP,
	BASE_SP,
	BASE_CFA, /* the caller's sp */
	BASE_UNCHANGED, /* the caller's register has the same value */
	BASE_UNKNOWN,
};

/* The value base + offset, or with @loads the word at that address; and then @addend. */
struct frame_place {
	int32_t offset;
	int16_t addend;
	uint8_t base; /* enum frame_base */
	bool loads;
};

enum frame_kind {
	FRAME_NO_CODE, /* the address is not in executable memory */
	FRAME_NO_FILE, /* nothing is known, since the file is missing */
	FRAME_UNUSABLE, /* its rule is corrupt, or needs what we do not follow */
	FRAME_BARE, /* there is no rule, as in compiled code; it may keep a frame pointer */
	FRAME_GO, /* only @cfa is set; the frame pointer is kept wherever there is a frame */
	FRAME_CALL,
	FRAME_SIGNAL, /* its caller was interrupted, and has no return address */
	FRAME_OUTERMOST,
};

struct frame_rule {
	struct frame_place cfa, ip, saved[BASE_SP]; /* bx and bp */
	const void *function; /* the same for all its instructions; or NULL */
	uint8_t kind; /* enum frame_kind */
	uint8_t word; /* the bytes in a pointer */
	bool keeps_frame; /* bp points to the caller's bp, and the return address follows */
};

/* Sets all but rule->function and rule->word. False if @frames lacks @address. */
bool frame_rule_read(struct frame_rule *rule, const struct frame_list *frames, uint64_t address);
