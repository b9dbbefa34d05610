/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A register-level stand-in for Intel's PMU. It takes no register number, offset or constraint
 * from the driver, so that a mistake in one shows up against the other.
 *
 * A struct pmu is touched only on its CPU, with interrupts off. The only NMIs are the model's own,
 * and it sends them where its state is consistent, since the driver's handler comes straight back.
 */
#ifndef DSD_MODEL_H
#define DSD_MODEL_H

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include "../hw.h"

#include <linux/bits.h>
#include <linux/hrtimer.h>
#include <linux/percpu.h>

#define FIXED 32 /* fixed counter 0, the only one that is modelled */
#define COUNTERS (FIXED + 1)
#define COUNTER_MASK GENMASK_ULL(47, 0)

#define EVT_USR BIT_ULL(16)
#define EVT_OS BIT_ULL(17)
#define EVT_EDGE BIT_ULL(18)
#define EVT_INT BIT_ULL(20)
#define EVT_ANY BIT_ULL(21)
#define EVT_EN BIT_ULL(22)
#define EVT_ADAPTIVE BIT_ULL(34)
#define EVT_CONFIG 0xff80ffffULL

#define CTL_TR_BTS 0xc0ULL
#define CTL_BTINT BIT_ULL(8)
#define CTL_OFF_OS BIT_ULL(9)
#define CTL_OFF_USR BIT_ULL(10)
#define CTL_OF_BTS 0x7c0ULL
#define CTL_OF_OTHERS 0x4004ULL /* as the rest of the kernel has set them */

/* Left by perf's last event. perf takes it to be there still when the next one starts. */
#define DATA_CFG_OF_PERF 0x1f000009ULL

#define OVF_BUFFER BIT_ULL(62)
#define LVT_NMI 0x400
#define LVT_MASK 0x10000

/* The DS area is an array of words: four for each buffer, then the reset values. */
enum {
	BTS = 0,
	PEBS = 4,
	RESETS = 8,
	DS_WORDS = 0x1c0 / 8
};
enum {
	BASE,
	INDEX,
	MAXIMUM,
	THRESHOLD
};

#define BRANCH_SIZE 24
#define RECORD_WORDS 26 /* the largest record: basic, memory and registers */

enum design {
	CORE2,
	NHM,
	HSW,
	SKL,
	ICL,
	GLC,
	RWC,
	LNC,
	GRT,
	SKT
};

struct part {
	const char *name;
	u8 model, version, format;
	enum design even, odd; /* by CPU number */
};

struct knobs {
	unsigned int tick_us, events, branches, late_pmi, collide, corrupt;
	int format, version, model, last_record;
	bool late_record, stray_nmi, no_ds, no_pebs, no_bts, vmx, foreign;
};

struct tally {
	u64 produced, dropped, config;
};

struct pmu {
	unsigned int cpu;
	enum design design;
	struct hrtimer timer;
	struct task_struct *vmx_task; /* that ran when VMX came on; only ever compared */

	struct_group(registers, u64 count[COUNTERS]; u64 select[FIXED];
		     u64 fixed_ctrl, global_ctrl, status, pebs_enable, data_cfg, ldlat, debugctl;
		     u64 * ds; u32 lvtpc;

		     u64 armed; /* counters whose next event makes a record */
		     u64 primed, sound; /* Nehalem: selects ready for an event; given one then */
		     u64 seen[DS_WORDS]; /* the DS area as the hardware last left it */
		     u64 dirty[2]; /* BTS, PEBS: where the last record ended */

		     /* The PEBS record on its way to the buffer. */
		     u64 flying; /* its counters, or 0 */
		     u64 record[RECORD_WORDS]; u32 record_size, last_size; bool mixed;

		     /* The PMI on its way: it arrives when either count runs out. */
		     unsigned int pmi_records, pmi_accesses;
		     bool stalled, stray;);

	struct_group(statistics, struct tally pebs[COUNTERS]; struct tally bts;
		     u64 pmis, late_pmis, msr_accesses, mixed_buffers, stray_nmis;);
};

/* main.c */
extern struct knobs knobs;
DECLARE_PER_CPU(struct pmu, pmus);
__printf(2, 3) void breach(const struct pmu *pmu, const char *format, ...);

/* cpus.c */
extern const struct part *part;
const struct part *part_find(const char *name);
unsigned int part_format(void);
unsigned int part_version(void);
bool part_is_adaptive(void);
/* The general-purpose counters, and FIXED. */
u64 design_counters(enum design design);
/* The counters on which @config makes PEBS records. */
u64 design_pebs_counters(enum design design, u64 config);
bool design_is_load_latency(enum design design, u64 config);
u64 design_capabilities(enum design design);
struct dsd_cpuid design_cpuid(enum design design, u32 leaf, u32 subleaf);

/* registers.c */
extern struct dsd_hw model_hw;
void pmu_power_on(struct pmu *pmu);
/* The event select of a counter; for FIXED, what it would be. */
u64 pmu_select(const struct pmu *pmu, unsigned int counter);
/* The counters whose select is enabled. */
u64 pmu_selected(const struct pmu *pmu);
/* The counters that are enabled for PEBS. */
u64 pmu_sampling(const struct pmu *pmu);
/* Whether the hardware may write to the buffer BTS or PEBS at any moment. */
bool pmu_is_live(const struct pmu *pmu, unsigned int buffer);

/* rules.c: each reports what it finds as breaches. */

/* Before recording into @buffer starts. False if it would be unsafe even to try. */
bool rules_check_buffer(const struct pmu *pmu, unsigned int buffer);
void rules_check_events(const struct pmu *pmu);
/* Before a change to @what, which describes the PEBS records. */
void rules_check_drained(const struct pmu *pmu, const char *what);
/* At any time: the DS area is as the hardware left it. Stops the recording if not. */
void rules_check_untouched(struct pmu *pmu);
/* In an NMI, after the driver's handler. */
void rules_check_threshold_hidden(const struct pmu *pmu);
/* True if the PMU has been given back. */
bool rules_check_idle(const struct pmu *pmu, const char *when);

/* records.c */
u32 records_size(u64 groups);
u64 *records_reset_slot(const struct pmu *pmu, unsigned int counter);
void records_poison(struct pmu *pmu, unsigned int buffer);
void records_land(struct pmu *pmu);
/* A register access is over, and a late PMI may arrive. */
void records_after_access(struct pmu *pmu);
enum hrtimer_restart records_tick(struct hrtimer *timer);
ktime_t records_interval(void);

#define for_each_counter(counter, mask, rest) \
	for (rest = (mask); rest && (counter = __ffs64(rest), true); rest &= rest - 1)

#endif
