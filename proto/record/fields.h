/* SPDX-License-Identifier: MIT */
/*
 * The one table of the fields of `sample` and `branch` records. It drives the struct, the encoder,
 * the parser, --fields, --where, help, the access rules and the history; a test holds the JSON
 * Schema to it.
 */
#pragma once

#include "base/error.h"

enum field_flag {
	/* Who may see it. A field that names nobody is hidden from all but root. */
	SEE_ROOT = 0,
	SEE_OWNER = 1 << 0, /* the user whose own processes the session samples */
	SEE_GROUP = 1 << 1, /* members of the group dsd */
	SEE_ANY = 1 << 2, /* whoever may watch the session */
	/* What supplies it, if not the source. A history keeps only what the source supplies. */
	BY_TASKS = 1 << 3,
	BY_SYMBOLS = 1 << 4,
	/* It describes that address, and is withheld with it where the address is the kernel's. */
	OF_IP = 1 << 5,
	OF_ADDR = 1 << 6,
	NEVER_KEPT = 1 << 7, /* in a history or a recording; dsctl turns it into `stack` */
};

/* X(ID, member and JSON name, kind, flags, help), in the order of output. */
#define SAMPLE_FIELDS(X)                                                                          \
	X(GEN, gen, UINT, SEE_ANY, "Generation: the config record that produced this")            \
	X(EVENT, event, TEXT, SEE_ANY, "Name of the event, as in that config record")             \
	X(TIME, time, UINT, SEE_ANY, "Nanoseconds on the header's clock")                         \
	X(CPU, cpu, UINT, SEE_ANY, "CPU number")                                                  \
	X(PID, pid, UINT, SEE_ANY, "Process id")                                                  \
	X(TID, tid, UINT, SEE_ANY, "Thread id")                                                   \
	X(COMM, comm, TEXT, SEE_ANY | BY_TASKS, "Thread name")                                    \
	X(MODE, mode, MODE, SEE_ANY, "user, kernel, hypervisor, guest-user or guest-kernel")      \
	X(IP, ip, HEX, SEE_ANY | OF_IP, "Address of the sampled instruction")                     \
	X(EXACT, exact, BOOL, SEE_ANY | OF_IP,                                                    \
	  "Whether ip is the very instruction that caused the event")                             \
	X(DSO, dso, TEXT, SEE_ANY | BY_TASKS, "File or region that ip lies in")                   \
	X(OFFSET, offset, HEX, SEE_ANY | BY_TASKS | OF_IP, "Offset of ip in that file")           \
	X(PERIOD, period, UINT, SEE_ANY, "Number of events that this sample stands for")          \
	X(ADDR, addr, HEX, SEE_ANY | OF_ADDR, "Virtual address of the data accessed")             \
	X(LATENCY, latency, UINT, SEE_ANY, "Load or cache latency in core cycles")                \
	X(INSTR_LATENCY, instr_latency, UINT, SEE_ANY,                                            \
	  "Latency of the whole instruction in core cycles")                                      \
	X(RETIRE_LATENCY, retire_latency, UINT, SEE_ANY,                                          \
	  "Core cycles since the previous retirement")                                            \
	X(MEM, mem, MEM, SEE_ANY,                                                                 \
	  "Data source: op, level, hit, remote, snoop, tlb, locked, raw, ...")                    \
	X(CGROUP, cgroup, TEXT, SEE_ANY | BY_TASKS, "Path of the thread's cgroup (if asked for)") \
	X(UNIT, unit, TEXT, SEE_ANY | BY_TASKS, "The systemd unit in that path (if asked for)")   \
	X(CONTAINER, container, TEXT, SEE_ANY | BY_TASKS,                                         \
	  "The container's id or name in that path (if asked for)")                               \
	X(PHYS, phys, HEX, SEE_ROOT, "Physical address of the data accessed")                     \
	X(PAGE_SIZE, page_size, UINT, SEE_ANY | OF_ADDR,                                          \
	  "Size in bytes of the page that holds addr")                                            \
	X(NODE, node, UINT, SEE_ROOT, "NUMA node that holds phys")                                \
	X(TSX, tsx, TSX, SEE_ANY, "Why a transaction aborted")                                    \
	X(TSX_CYCLES, tsx_cycles, UINT, SEE_ANY, "Core cycles spent in the last transaction")     \
	X(REGS, regs, REGS, SEE_OWNER, "Registers by name")                                       \
	X(COUNTS, counts, COUNTS, SEE_ANY, "Running totals of the event's group, by event name")  \
	X(USER_REGS, user_regs, REGS, SEE_OWNER | NEVER_KEPT,                                     \
	  "Registers to unwind from; only on the daemon's socket")                                \
	X(USER_STACK, user_stack, BYTES, SEE_OWNER | NEVER_KEPT,                                  \
	  "The stack from sp up, in base64; only on the daemon's socket")                         \
	X(STACK_CUT, stack_cut, BOOL, SEE_ANY, "The stack ends before its outermost frame")       \
	X(STACK, stack, STACK, SEE_ANY, "Call stack: addresses, leaf first")                      \
	X(LBR, lbr, LBR, SEE_ANY, "Last branches, newest first: from, to, mispredicted, cycles")  \
	X(FROM, from, HEX, SEE_ANY, "Source of the branch")                                       \
	X(TO, to, HEX, SEE_ANY, "Target of the branch")                                           \
	X(MISPREDICTED, mispredicted, BOOL, SEE_ANY, "Whether the branch was mispredicted")       \
	X(SYM, sym, TEXT, SEE_GROUP | BY_SYMBOLS, "Function that holds ip (with --symbols)")      \
	X(INLINED, inlined, TEXTS, SEE_ANY | BY_SYMBOLS,                                          \
	  "Functions inlined at ip, innermost first (with --symbols)")                            \
	X(LINE, line, TEXT, SEE_ANY | BY_SYMBOLS, "Source file and line of ip (with --symbols)")  \
	X(OBJECT, object, TEXT, SEE_ANY | BY_SYMBOLS | OF_ADDR,                                   \
	  "Name of the data at addr (with --symbols)")                                            \
	X(DATA_TYPE, data_type, TEXT, SEE_ANY | BY_SYMBOLS | OF_ADDR,                             \
	  "Type of the object that was accessed (with --symbols)")                                \
	X(MEMBER, member, TEXT, SEE_ANY | BY_SYMBOLS | OF_ADDR,                                   \
	  "Member of data_type that was accessed (with --symbols)")                               \
	X(SITE, site, TEXT, SEE_ANY | BY_SYMBOLS | OF_ADDR,                                       \
	  "Function and line that allocated the object at addr (with --heap)")                    \
	X(SITE_OFFSET, site_offset, UINT, SEE_ANY | BY_SYMBOLS | OF_ADDR,                         \
	  "Offset of addr in that object (with --heap)")                                          \
	X(KERNEL_STACK, kernel_stack, TEXTS, SEE_GROUP | BY_SYMBOLS,                              \
	  "Kernel functions on the stack (with --symbols)")

enum field_kind {
	KIND_UINT,
	KIND_HEX,
	KIND_BOOL,
	KIND_MODE,
	KIND_MEM,
	KIND_TSX,
	KIND_TEXT, /* the kinds before this one are held in a uint64_t */
	KIND_TEXTS,
	KIND_REGS,
	KIND_COUNTS,
	KIND_STACK,
	KIND_LBR,
	KIND_BYTES,
};

enum field_id {
#define X(id, name, kind, flags, help) FIELD_##id,
	SAMPLE_FIELDS(X)
#undef X
	FIELD_COUNT
};

/* A field's bit in sample.has and in a view: HAS(IP). */
#define HAS(id) BIT(FIELD_##id)
#define FIELDS_ALL (BIT(FIELD_COUNT) - 1)
/* A sample is printed with these only if --fields or --where names them. */
#define FIELDS_CGROUP (HAS(CGROUP) | HAS(UNIT) | HAS(CONTAINER))
#define FIELDS_DEFAULT (FIELDS_ALL & ~FIELDS_CGROUP)
#define FIELDS_UNWOUND (HAS(STACK) | HAS(STACK_CUT) | fields_with(NEVER_KEPT))
#define FIELDS_SYMBOLIC fields_with(BY_SYMBOLS)

/* The fields that have any of the flags in @wanted. A constant folds to a constant. */
static inline __attribute__((always_inline)) uint64_t fields_with(unsigned int wanted)
{
	uint64_t fields = 0;

#define X(id, name, kind, flags, help) fields |= (uint64_t)((wanted & (flags)) != 0) << FIELD_##id;
	SAMPLE_FIELDS(X)
#undef X
	return fields;
}

struct field {
	const char *name;
	enum field_kind kind;
	size_t offset; /* in struct sample */
	const char *help;
};

extern const struct field sample_fields[FIELD_COUNT];

/* The field's id; or -ENOENT, with the nearest name in @err (which may be NULL). */
int field_find(const char *name, size_t len, struct error *err);
/* A comma-separated list of names to a mask. `type` is accepted, and always there. */
int fields_parse(const char *list, uint64_t *ret, struct error *err);
/* As an array of names. A name that this version does not know is skipped. */
struct json_object *fields_to_json(uint64_t fields);
uint64_t fields_from_json(struct json_object *list);
