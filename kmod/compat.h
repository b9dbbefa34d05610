/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What differs between the kernel versions that the driver builds for. */
#ifndef DSD_COMPAT_H
#define DSD_COMPAT_H

#include <linux/mm.h>
#include <linux/version.h>

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 3, 0)
static inline void vm_flags_set(struct vm_area_struct *vma, vm_flags_t flags)
{
	vma->vm_flags |= flags;
}
#endif

#endif
