/* SPDX-License-Identifier: MIT */
/*
 * What a test can change while the guest runs: X(name, default).
 *
 * log=1		keeps each record for Pmu.records()
 * cycles=N		an instruction takes N cycles
 * timed=1		a counter of all cycles that is far from overflow follows the TSC, so the
 *			NMI watchdog slows nothing down; boot(watchdog=True) sets it
 * tagged=N		load latency sees a random one in N loads, as real CPUs see only some
 * arm=1		an overflow arms the counter, and the next event makes the record
 * skid=N		an interrupt comes N instructions late
 * late_pmi=N		a threshold's interrupt comes N records late, or while software stops the
 *			PMU; more than the headroom overflows the buffer
 * late_record=1	a record lands with the next, or one MSR write after PEBS is switched off
 * collide=N		every Nth record is for all counters that sample
 * last_record=-1, 1	a buffer's last record ends below its maximum, or starts at it
 * fragments=1		architectural records come in fragments
 * poison=1		drained records become 0xdf, and memory fields that an event does not
 *			define 0x51
 * corrupt=1, 2, 3	once: an impossible size, an index past the maximum, or an overflow with
 *			no record or reload
 * chaos=N		at one in N instructions from chaos_begin to chaos_end comes a late
 *			interrupt, a record, or with chaos_nmis a foreign NMI; seed chooses
 * firmware_fixed=0x330	firmware has left fixed counters on
 * reset_on_init=1	a CPU that comes online has lost its registers
 * no_ds, no_pebs, no_bts, vmx, model, version, format
 *			what CPUID, the MSRs and CR4 report
 */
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
