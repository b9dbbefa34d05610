/* SPDX-License-Identifier: MIT */
/* What a test can change while the guest runs: X(name, default). docs/emulator.md explains each. */
#pragma once

#include <stdint.h>

#define SETTINGS(X)          \
	X(seed, 1)           \
	X(log, 0)            \
	X(cycles, 1)         \
	X(timed, 0)          \
	X(tagged, 1)         \
	X(arm, 0)            \
	X(skid, 0)           \
	X(late_pmi, 0)       \
	X(late_record, 0)    \
	X(collide, 0)        \
	X(last_record, 0)    \
	X(fragments, 0)      \
	X(poison, 0)         \
	X(corrupt, 0)        \
	X(chaos, 0)          \
	X(chaos_nmis, 1)     \
	X(chaos_begin, 0)    \
	X(chaos_end, 0)      \
	X(firmware_fixed, 0) \
	X(reset_on_init, 0)  \
	X(no_ds, 0)          \
	X(no_pebs, 0)        \
	X(no_bts, 0)         \
	X(vmx, 0)            \
	X(model, -1)         \
	X(version, -1)       \
	X(format, -1)

struct settings {
#define MEMBER(name, initial) int64_t name;
	SETTINGS(MEMBER)
#undef MEMBER
};

enum corruption {
	CORRUPT_SIZE = 1,
	CORRUPT_INDEX,
	CORRUPT_NO_RECORD
};

extern struct settings settings;
