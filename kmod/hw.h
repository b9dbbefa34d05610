/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The driver's only way to the hardware, which a test module may replace. */
#ifndef DSD_HW_H
#define DSD_HW_H

#include <linux/types.h>

struct module;

struct dsd_cpuid {
	u32 eax, ebx, ecx, edx;
};

/* Each operation acts on the calling CPU, with interrupts off, and may be called from an NMI. */
struct dsd_hw {
	struct module *owner;
	const char *name;
	u32 info_flags; /* DSD_INFO_* */
	struct dsd_cpuid (*cpuid)(u32 leaf, u32 subleaf);
	u64 (*read_msr)(u32 msr);
	void (*write_msr)(u32 msr, u64 value);
	u32 (*read_lvtpc)(void);
	void (*write_lvtpc)(u32 value);
	unsigned long (*read_cr4)(void);
};

/* Replaces the native operations; -EBUSY while the device is open. Open files pin @hw->owner. */
int dsd_hw_attach(const struct dsd_hw *hw);

/* Undoes dsd_hw_attach(), from the owner's exit function. */
void dsd_hw_detach(void);

#endif
