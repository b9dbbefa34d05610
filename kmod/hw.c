// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The native hardware operations, and which set of operations is in use. */
#include "dsd.h"

#include <linux/module.h>
#include <asm/apic.h>
#include <asm/msr.h>
#include <asm/processor.h>

static struct dsd_cpuid hw_cpuid(u32 leaf, u32 subleaf)
{
	struct dsd_cpuid r;

	cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
	return r;
}

static u64 hw_read_msr(u32 msr)
{
	u64 value;

	rdmsrl(msr, value);
	return value;
}

static void hw_write_msr(u32 msr, u64 value)
{
	wrmsrl(msr, value);
}

/* Modules cannot link to apic_read() and apic_write() on every kernel. */
static u32 hw_read_lvtpc(void)
{
	return apic->read(APIC_LVTPC);
}

static void hw_write_lvtpc(u32 value)
{
	apic->write(APIC_LVTPC, value);
}

static unsigned long hw_read_cr4(void)
{
	return __read_cr4();
}

static const struct dsd_hw hw_native = {
	.name = "native",
	.cpuid = hw_cpuid,
	.read_msr = hw_read_msr,
	.write_msr = hw_write_msr,
	.read_lvtpc = hw_read_lvtpc,
	.write_lvtpc = hw_write_lvtpc,
	.read_cr4 = hw_read_cr4,
};

const struct dsd_hw *dsd_hw = &hw_native;
static unsigned int hw_users;

int dsd_hw_get(void)
{
	lockdep_assert_held(&dsd_lock);
	if (!try_module_get(dsd_hw->owner))
		return -EAGAIN;
	hw_users++;
	return 0;
}

void dsd_hw_put(void)
{
	lockdep_assert_held(&dsd_lock);
	hw_users--;
	module_put(dsd_hw->owner);
}

int dsd_hw_attach(const struct dsd_hw *hw)
{
	int err = 0;

	mutex_lock(&dsd_lock);
	if (hw_users || dsd_hw != &hw_native)
		err = -EBUSY;
	else
		dsd_hw = hw;
	mutex_unlock(&dsd_lock);
	return err;
}
EXPORT_SYMBOL_GPL(dsd_hw_attach);

void dsd_hw_detach(void)
{
	mutex_lock(&dsd_lock);
	dsd_hw = &hw_native;
	mutex_unlock(&dsd_lock);
}
EXPORT_SYMBOL_GPL(dsd_hw_detach);
