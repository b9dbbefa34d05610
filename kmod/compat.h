/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What differs between kernels. probes.sh finds out which this one is. */
#ifndef DSD_COMPAT_H
#define DSD_COMPAT_H

#include "kernel_features.h"

#include <linux/mm.h>
#include <asm/msr.h>
#include <asm/processor.h>

#ifdef HAVE_CPUID_API_H
#include <asm/cpuid/api.h>
#endif

#ifndef HAVE_RDMSRQ
#define rdmsrq rdmsrl
#define wrmsrq wrmsrl
#endif

#ifndef HAVE_VM_FLAGS_SET
static inline void vm_flags_set(struct vm_area_struct *vma, vm_flags_t flags)
{
	vma->vm_flags |= flags;
}
#endif

static inline u64 dsd_read_msr(u32 msr)
{
	u64 value;

	rdmsrq(msr, value);
	return value;
}

#endif
