/* SPDX-License-Identifier: MIT */
/* Goes into target/i386/cpu.h, so that every place with a hook sees it. */

/* In the flags of a translated block: its instructions are reported to the plugin. */
#define HOOKS_WATCHED (1U << 30)

/* How long a CPU may run while another waits for its turn. */
#define HOOKS_TURN_NS 4000000

extern const struct plugin *hooks_plugin;
/* The accesses of the instruction in translation that are still to be reported: load 1, store 2. */
extern unsigned int hooks_unreported;

void hooks_between(CPUState *cs);
void hooks_interrupted(CPUState *cs, int vector, bool by_instruction, uint64_t next_ip);
void hooks_init(CPUState *cs);
uint64_t hooks_read_cr4(CPUState *cs);
void hooks_cpuid(CPUState *cs);
bool hooks_read_msr(CPUState *cs, uintptr_t caller);
bool hooks_write_msr(CPUState *cs, uintptr_t caller);
void hooks_read_pmc(CPUState *cs, uintptr_t caller);
bool hooks_read_apic(uint64_t offset, uint32_t *ret);
bool hooks_write_apic(uint64_t offset, uint32_t value);
