/* SPDX-License-Identifier: MIT */
/* For workloads: the emulator counts records by address space, and this gives one a name. */
#pragma once

#include <cpuid.h>

/* In the range that no CPU uses, so the call does nothing elsewhere. */
#define LABEL_LEAF 0x40000d5dU

/* The label lasts until the process exits. A child has an address space of its own. */
static inline void emulator_label(unsigned int label)
{
	unsigned int eax, ebx, ecx, edx;

	__cpuid_count(LABEL_LEAF, label, eax, ebx, ecx, edx);
}
