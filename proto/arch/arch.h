/* SPDX-License-Identifier: MIT */
/*
 * All that is particular to x86 outside the PMU and its records. A build for another architecture
 * reads the files of x86 alike, and samples without whatever takes registers or instructions.
 */
#pragma once

#include <sys/types.h>

#include "base/util.h"

#ifdef __x86_64__
#define ARCH_IS_X86 1
#else
#define ARCH_IS_X86 0
#endif

/* The kernel's addresses begin here. */
#define KERNEL_START BIT(63)
/* No process has addresses from here on, even with five levels of page tables. */
#define USER_END BIT(56)
/* Nor from here on, unless it asks for them by address. */
#define USER_USUAL_END BIT(47)

/* Registers, in perf's numbering. An XMM register takes two numbers. */
#define REG_BX 1
#define REG_BP 6
#define REG_SP 7
#define REG_IP 8
#define REG_XMM0 32

/* Those that unwinding follows. The loader keeps its frame's address in bx. */
#define UNWIND_REGS (BIT(REG_BX) | BIT(REG_BP) | BIT(REG_SP) | BIT(REG_IP))

/* The same in DWARF's numbering. */
struct dwarf_regs {
	uint8_t bx, bp, sp, ip;
};

static inline const struct dwarf_regs *arch_dwarf_regs(size_t word)
{
	static const struct dwarf_regs wide = { 3, 6, 7, 16 }, narrow = { 3, 5, 4, 8 };

	return word == sizeof(uint64_t) ? &wide : &narrow;
}

/* Whether an ELF file is for x86-64 or i386. */
static inline bool arch_runs_elf(unsigned int machine, size_t word)
{
	return machine == (word == sizeof(uint64_t) ? 62 : 3);
}

/* Those of a system call's result and first arguments: ax, dx, si, di and r10. */
#define SYSCALL_REGS (BIT(0) | BIT(3) | BIT(4) | BIT(5) | BIT(18))

struct syscall_regs {
	uint64_t result, arguments[4];
};

/* Takes the values of SYSCALL_REGS, in perf's order. */
static inline struct syscall_regs arch_syscall_regs(const uint64_t *values)
{
	return (struct syscall_regs){ values[0], { values[3], values[2], values[1], values[4] } };
}

/* The words that JSON uses. Unused numbers are NULL. */
extern const char *const reg_names[64];

/* Waits for earlier instructions first. Only PEBS and the clock source `tsc` lead here. */
static inline uint64_t arch_read_tsc(void)
{
#if ARCH_IS_X86
	__builtin_ia32_lfence();
	return __builtin_ia32_rdtsc();
#else
	abort();
#endif
}

/* @word of code, with a trap instruction (int3) in its first byte. */
static inline long arch_with_trap(long word)
{
	return (word & ~0xffL) | 0xcc;
}

/* These take a thread that is stopped under ptrace, and return -errno if ptrace fails. */

/* The bytes in one of its pointers. */
int arch_word_size(pid_t tid);
/* If the trap at @address stopped it, moves it back there and returns 1; else 0. */
int arch_rewind_trap(pid_t tid, uint64_t address);
