/* SPDX-License-Identifier: MIT */
/*
 * All that QEMU and the plugin know of each other. QEMU's side is in qemu/ and knows of no PMU.
 *
 * The CPUs take turns on one thread, and every call in either direction is made on that thread.
 * A change to this file or to qemu/ builds QEMU again.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum {
	WATCH_KERNEL = 1,
	WATCH_USER = 2
};

enum msr_result {
	MSR_NOT_MINE,
	MSR_DONE,
	MSR_FAULT
};

/* The first load and the first store of the instruction that ran last. 0 stands for none. */
struct accesses {
	uint64_t load, store;
};

struct registers {
	uint64_t flags;
	uint64_t general[16]; /* ax, cx, dx, bx, sp, bp, si, di, r8 to r15 */
	uint64_t xmm[16][2];
};

/* What the plugin may ask of QEMU. */
struct machine {
	unsigned int cpus;

	/* QEMU fills these in while the CPU is watched, and the plugin clears them. */
	struct accesses *(*accesses)(unsigned int cpu);
	/* Chooses the modes in which step() is called. Other code runs at QEMU's full speed. */
	void (*watch)(unsigned int cpu, unsigned int modes);
	/* Brings on a call of between() at the end of the current block of instructions. */
	void (*leave_block)(unsigned int cpu);
	/* Lets the next CPU run from then on. */
	void (*end_turn)(unsigned int cpu);

	/* From step(): has the CPU take its interrupts, and report the instruction again later. */
	void (*restart)(unsigned int cpu, void *caller);

	/* Here and above, @caller is the return address of step(), or NULL outside of it. */
	void (*registers)(unsigned int cpu, void *caller, struct registers *ret);
	uint64_t (*cr3)(unsigned int cpu);
	uint64_t (*fs_base)(unsigned int cpu);
	uint64_t (*tsc)(unsigned int cpu);
	bool (*in_user_mode)(unsigned int cpu);
	bool (*in_nmi)(unsigned int cpu);

	/* The physical address behind an access that has just been made, or UINT64_MAX. */
	uint64_t (*physical)(unsigned int cpu, uint64_t address, bool store);
	/* RAM that the kernel may write under the live page tables, to its page's end; or NULL. */
	void *(*map)(unsigned int cpu, uint64_t address);
	void (*write_physical)(uint64_t address, const void *data, size_t size);

	/* The local APIC's entry for performance interrupts. */
	uint32_t *(*lvt)(unsigned int cpu);
	/* Delivers an interrupt as an entry of the local vector table describes it. */
	void (*interrupt)(unsigned int cpu, uint32_t entry);
};

/* What QEMU tells the plugin. */
struct plugin {
	/* Called as an instruction is translated. step() gets the result each time that it runs. */
	uint32_t (*describe)(const uint8_t *bytes, unsigned int size, bool user, bool long_mode);
	/*
	 * An instruction is about to run in a watched mode, on the CPU that between() last named.
	 * IRET and SYSRET are reported in any mode. Translated code calls this directly.
	 */
	void (*step)(uint64_t ip, uint32_t description);
	/*
	 * The CPU is between two instructions, and about to look for interrupts. This follows
	 * each instruction that changes its mode or flushes its TLB.
	 */
	void (*between)(unsigned int cpu, uint64_t ip);
	/* An interrupt or exception is about to be delivered. It will return to @ip. */
	void (*interrupted)(unsigned int cpu, uint64_t ip, unsigned int vector);
	/* The CPU gets INIT, as it does when it is brought online. */
	void (*init)(unsigned int cpu);

	/* @regs holds QEMU's answer, as eax, ebx, ecx and edx. */
	void (*cpuid)(unsigned int cpu, uint32_t leaf, uint32_t subleaf, uint32_t regs[4]);
	enum msr_result (*read_msr)(unsigned int cpu, uint32_t msr, uint64_t *ret);
	enum msr_result (*write_msr)(unsigned int cpu, uint32_t msr, uint64_t value);
	bool (*read_pmc)(unsigned int cpu, uint32_t index, uint64_t *ret);
	uint64_t (*read_cr4)(unsigned int cpu, uint64_t value);
	/* These return true for a register of the local APIC that is the plugin's. */
	bool (*read_apic)(unsigned int cpu, uint32_t offset, uint32_t *ret);
	bool (*write_apic)(unsigned int cpu, uint32_t offset, uint32_t value);

	/* One message on the socket $QEMU_HOOKS_FD. What is written to @reply goes back as one. */
	void (*command)(char *text, FILE *reply);
};

/* The one export of $QEMU_HOOKS_PLUGIN. It gets $QEMU_HOOKS_ARGUMENT, and ends QEMU on errors. */
const struct plugin *plugin_start(const struct machine *qemu, const char *argument);
