/* SPDX-License-Identifier: MIT */
/*
 * The state of the emulated PMU, and what its files offer each other.
 *
 * An instruction is known to have retired only when the next one is about to run, or the CPU is
 * about to take an interrupt. Everything is counted and recorded at that moment, so a record has
 * the registers after the instruction, and an instruction that faults leaves no trace.
 */
#pragma once

#include "hooks.h"
#include "profiles.h"
#include "settings.h"

#define BIT(n) (1ULL << (n))
#define LENGTH(array) (sizeof(array) / sizeof(*(array)))
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define for_each_counter(i, mask)                                                  \
	for (uint64_t rest_ = (mask), i; rest_ && (i = __builtin_ctzll(rest_), 1); \
	     rest_ &= rest_ - 1)

#define MAX_CPUS 31
#define FIXED 32 /* the number of the first fixed counter */
#define COUNTERS (FIXED + 4)
#define COUNTER_MASK (BIT(48) - 1)
#define MAX_RECORD 2048

#define SELECT_USER BIT(16)
#define SELECT_KERNEL BIT(17)
#define SELECT_INTERRUPT BIT(20)
#define SELECT_ENABLE BIT(22)
#define SELECT_INVERT BIT(23)
#define SELECT_ADAPTIVE BIT(34)
#define CONFIG_C_ENABLE BIT(63)

#define STATUS_ARCH_PEBS BIT(54)
#define STATUS_LBR_FROZEN BIT(58)
#define STATUS_FROZEN BIT(59)
#define STATUS_PEBS BIT(62)

#define DEBUGCTL_LBR BIT(0)
#define DEBUGCTL_BTS (BIT(6) | BIT(7))
#define DEBUGCTL_BTINT BIT(8)
#define DEBUGCTL_BTS_NO_KERNEL BIT(9)
#define DEBUGCTL_BTS_NO_USER BIT(10)
#define DEBUGCTL_FREEZE_LBR BIT(11)
#define DEBUGCTL_FREEZE BIT(12)

#define LVT_NMI 0x400
#define LVT_MASKED BIT(16)

/* The kinds of branch come first, in the order of architectural LBR's types. */
enum kind {
	KIND_CONDITIONAL = 1,
	KIND_INDIRECT_JUMP,
	KIND_JUMP,
	KIND_INDIRECT_CALL,
	KIND_CALL,
	KIND_RETURN,
	KIND_FAR,
	KIND_SYSCALL,
	KIND_INTERRUPT, /* a branch, but no instruction */
	KIND_REPEATED,
	KIND_HALT,
	KIND_PLAIN,
};

/* All that is kept of a translated instruction. Never all zero. */
union description {
	struct {
		uint8_t kind, size;
		bool user, locked;
	};
	uint32_t word;
};

/* What an instruction can cause. Those from EVENT_SLOW_LOAD on need the cache model. */
enum event {
	EVENT_CYCLE = 1 << 0,
	EVENT_INSTRUCTION = 1 << 1,
	EVENT_BRANCH = 1 << 2,
	EVENT_TAKEN = 1 << 3,
	EVENT_CALL = 1 << 4,
	EVENT_RETURN = 1 << 5,
	EVENT_MISPREDICT = 1 << 6,
	EVENT_LOAD = 1 << 7,
	EVENT_STORE = 1 << 8,
	EVENT_LOCKED = 1 << 9,
	EVENT_SLOW_LOAD = 1 << 10,
	EVENT_LOAD_L1 = 1 << 11,
	EVENT_LOAD_L2 = 1 << 12,
	EVENT_LOAD_L3 = 1 << 13,
	EVENT_LOAD_HITM = 1 << 14,
	EVENT_LOAD_RAM = 1 << 15,
	EVENT_LOAD_WALK = 1 << 16,
	EVENT_STORE_WALK = 1 << 17,
	EVENT_L3_ACCESS = 1 << 18,
	EVENT_L3_MISS = 1 << 19,
};

/* The memory fields that a PEBS record defines for an event. */
enum fields {
	FIELDS_NONE,
	FIELDS_ADDRESS,
	FIELDS_STORE_STATUS,
	FIELDS_ALL
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order of the table */
struct event_row {
	uint16_t config;
	enum design designs;
	uint32_t events;
	uint64_t pebs_counters;
	enum fields fields;
};

struct access {
	uint64_t address, physical;
	enum level level;
	bool tlb_miss, walk; /* of the first level, and of both */
	uint16_t latency;
};

/* An instruction as it retires. The accesses are valid as far as @events says. */
struct operation {
	uint64_t ip, next_ip;
	union description is;
	bool next_user;
	uint32_t events;
	struct access load, store;
};

struct counter {
	uint64_t value, select, config_c;
	const struct event_row *row;
	struct event_tally *tally;
	bool near_overflow; /* when it was last written */
	bool armed; /* its next event makes a record */
	uint64_t waited; /* events since it found the buffer full */
};

struct lbr {
	uint64_t select, control, top, depth, last_cycle;
	struct lbr_entry {
		uint64_t from, to, info;
	} entries[32];
};

struct ibs {
	uint64_t msrs[14], count, target;
	uint32_t lvt[4];
};

enum buffer {
	BUFFER_BTS,
	BUFFER_PEBS
};

struct record {
	uint64_t counters, fs_base;
	bool user;
	size_t size;
	uint64_t words[MAX_RECORD / 8];
};

/* All that a reset clears. */
struct pmu {
	struct counter counters[COUNTERS];
	uint64_t global_ctrl, status, fixed_ctrl, debugctl;
	uint64_t ds_area, pebs_enable, data_cfg, latency_threshold, pebs_base, pebs_index;
	uint64_t other_msrs[3];
	struct lbr lbr;
	struct ibs ibs;

	struct {
		bool recording;
		uint64_t index; /* as the CPU left it */
		uint64_t base, end; /* what it has written since recording last resumed */
		size_t record_size;
	} buffers[2];
	struct {
		bool pending, masked;
		uint64_t records, instructions; /* it is due once either has run out */
	} pmi;
	struct record late_record; /* none if its size is 0 */
	uint64_t late_record_due;
};

#define TALLIES(X)       \
	X(pebs)          \
	X(pebs_dropped)  \
	X(bts)           \
	X(bts_dropped)   \
	X(ibs)           \
	X(overflows)     \
	X(collisions)    \
	X(mixed_buffers) \
	X(pmis)          \
	X(late_pmis)     \
	X(nmis)          \
	X(msr_accesses)

struct event_tally {
	unsigned int counter;
	uint64_t config, events, overflows, records, dropped;
};

struct cpu {
	/* Worked out from the registers by counters_update(). Arrays are by [user]. */
	uint64_t counting[2], sampling, timed;
	uint32_t counted[2];
	uint32_t kinds_of_interest; /* those of instructions that matter without an access */
	bool tracing[2], needs_cache;

	bool alert; /* the next instruction takes the slow path */
	bool interrupt_raised;
	union description running;
	uint64_t ip, instructions, turn_end, last_tsc;
	struct accesses *accesses;
	void *caller; /* of the step() in progress */

	unsigned int id, n_event_tallies;
	const struct core *core;
	struct pmu pmu;
	struct {
#define MEMBER(name) uint64_t name;
		TALLIES(MEMBER)
#undef MEMBER
	} tally;
	struct event_tally event_tallies[256];
};

/* plugin.c */
extern struct machine machine;
extern const struct profile *profile;
extern struct cpu cpus[MAX_CPUS];
void power_on(struct cpu *cpu);
uint64_t random_below(uint64_t limit);

static inline bool cpu_is(const struct cpu *cpu, enum design designs)
{
	return cpu->core->design & designs;
}

static inline unsigned int perfmon_version(void)
{
	return settings.version < 0 ? profile->version : settings.version & 0xff;
}

static inline unsigned int pebs_format(void)
{
	return settings.format < 0 ? profile->format : settings.format & 0xf;
}

static inline bool has_baseline(const struct cpu *cpu)
{
	return cpu_is(cpu, FROM_ICE_LAKE) && !profile->guest;
}

static inline bool has_retire_latency(const struct cpu *cpu)
{
	return cpu_is(cpu, REDWOOD_COVE | LION_COVE) || pebs_format() == FORMAT_ARCHITECTURAL;
}

/* Linux takes it that a hybrid part's P-cores have the top-down metrics. They read as 0. */
static inline bool has_metrics(const struct cpu *cpu)
{
	return profile->cores[1] && cpu_is(cpu, COVES);
}

static inline uint64_t all_counters(const struct core *core)
{
	return (BIT(core->general) - 1) | (BIT(core->fixed) - 1) << FIXED;
}

/* Writes @value to a register, unless it has bits outside @valid. Reads it if !@write. */
static inline enum msr_result msr_access(uint64_t *msr, uint64_t *value, bool write, uint64_t valid)
{
	if (!write)
		*value = *msr;
	else if (*value & ~valid)
		return MSR_FAULT;
	else
		*msr = *value;
	return MSR_DONE;
}

/* instruction.c */
uint32_t instruction_describe(const uint8_t *bytes, unsigned int size, bool user, bool long_mode);
uint32_t instruction_branch_events(const struct cpu *cpu, const struct operation *op);

/* cache.c */
void cache_start(void);
void cache_forget_pages(void);
void cache_access(struct cpu *cpu, struct access *access, bool store);

/* turns.c */
void turn_begin(struct cpu *cpu);
void turn_contend(struct cpu *cpu, uint32_t others);
void turn_end(struct cpu *cpu, bool sent_interrupt);

/* cpuid.c */
void cpuid_answer(const struct cpu *cpu, uint32_t leaf, uint32_t subleaf, uint32_t regs[4]);

/* intel.c, amd.c */
enum msr_result intel_msr(struct cpu *cpu, uint32_t msr, uint64_t *value, bool write);
enum msr_result amd_msr(struct cpu *cpu, uint32_t msr, uint64_t *value, bool write);
bool amd_apic(struct cpu *cpu, uint32_t offset, uint32_t *value, bool write);
bool ibs_is_counting(const struct cpu *cpu);
void ibs_count(struct cpu *cpu, const struct operation *op);

/* events.c */
const struct event_row *event_find(const struct cpu *cpu, uint64_t select);
uint32_t events_of_access(const struct cpu *cpu, const struct access *access, bool store);

/* counters.c */
uint64_t counter_select(const struct cpu *cpu, unsigned int i);
enum msr_result counter_msr(struct counter *counter, uint64_t *value, bool write);
void counters_update(struct cpu *cpu);
void counters_count_time(struct cpu *cpu);
void counters_count(struct cpu *cpu, const struct operation *op);

/* ds.c */
enum append {
	APPEND_DROPPED,
	APPEND_DONE,
	APPEND_AT_THRESHOLD
};
uint64_t *ds_word(struct cpu *cpu, unsigned int offset);
void ds_set_recording(struct cpu *cpu, enum buffer buffer, bool recording);
bool ds_has_room(struct cpu *cpu, enum buffer buffer, size_t size);
bool ds_is_past_threshold(struct cpu *cpu, enum buffer buffer);
enum append ds_append(struct cpu *cpu, enum buffer buffer, const struct record *record,
		      uint64_t *ret_offset);

/* pebs.c, layout.c */
uint64_t pebs_enabled(const struct cpu *cpu);
void pebs_take(struct cpu *cpu, const struct operation *op, uint64_t counters);
void pebs_land_late_record(struct cpu *cpu);
void layout_record(struct cpu *cpu, const struct operation *op, struct record *record);

/* bts.c, lbr.c */
bool bts_is_on(const struct cpu *cpu, bool user);
void bts_branch(struct cpu *cpu, const struct operation *op);
bool lbr_is_on(const struct cpu *cpu, bool user);
void lbr_branch(struct cpu *cpu, const struct operation *op);
struct lbr_entry *lbr_newest(struct cpu *cpu, unsigned int age);
enum msr_result lbr_msr(struct cpu *cpu, uint32_t msr, uint64_t *value, bool write);

/* pmi.c */
void interrupt_raise(struct cpu *cpu, uint32_t entry);
void pmi_request(struct cpu *cpu, bool by_record);
void pmi_after_record(struct cpu *cpu);
void pmi_after_msr(struct cpu *cpu);
void pmi_after_unmask(struct cpu *cpu);
void pmi_deliver(struct cpu *cpu);

/* chaos.c */
void chaos_step(struct cpu *cpu, uint64_t ip);
unsigned int chaos_places(void);
void chaos_reset(void);

/* tally.c */
enum record_kind {
	RECORD_BTS,
	RECORD_PEBS,
	RECORD_IBS
};
void tally_start(int log_fd);
struct event_tally *tally_for_event(struct cpu *cpu, unsigned int counter, uint64_t select);
void tally_record(struct cpu *cpu, enum record_kind kind, const struct record *record,
		  uint64_t offset, bool dropped);
void tally_label(const struct cpu *cpu, uint32_t label);
void tally_syscall(const struct cpu *cpu);
void tally_print(FILE *out);
void tally_reset(void);
__attribute__((format(printf, 2, 3))) void breach(const struct cpu *cpu, const char *format, ...);

/* control.c */
void control_command(char *text, FILE *reply);
const char *control_set(char *words);
enum msr_result cpu_msr(struct cpu *cpu, uint32_t msr, uint64_t *value, bool write);
