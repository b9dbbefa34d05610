/* SPDX-License-Identifier: MIT */
/*
 * The one table of the fields of `sample` and `branch` records. It drives the struct, the encoder,
 * the parser, --fields, --where and help; a test holds the JSON Schema to it.
 */
#pragma once

#include "base/error.h"

/* X(ID, member and JSON name, kind, help), in the order of output. */
#define SAMPLE_FIELDS(X)                                                                         \
	X(GEN, gen, UINT, "Generation: the config record that produced this")                    \
	X(EVENT, event, TEXT, "Name of the event, as in that config record")                     \
	X(TIME, time, UINT, "Nanoseconds on the header's clock")                                 \
	X(CPU, cpu, UINT, "CPU number")                                                          \
	X(PID, pid, UINT, "Process id")                                                          \
	X(TID, tid, UINT, "Thread id")                                                           \
	X(COMM, comm, TEXT, "Thread name")                                                       \
	X(MODE, mode, MODE, "user, kernel, hypervisor, guest-user or guest-kernel")              \
	X(IP, ip, HEX, "Address of the sampled instruction")                                     \
	X(EXACT, exact, BOOL, "Whether ip is the very instruction that caused the event")        \
	X(DSO, dso, TEXT, "File or region that ip lies in")                                      \
	X(OFFSET, offset, HEX, "Offset of ip in that file")                                      \
	X(PERIOD, period, UINT, "Number of events that this sample stands for")                  \
	X(ADDR, addr, HEX, "Virtual address of the data accessed")                               \
	X(LATENCY, latency, UINT, "Load or cache latency in core cycles")                        \
	X(INSTR_LATENCY, instr_latency, UINT, "Latency of the whole instruction in core cycles") \
	X(RETIRE_LATENCY, retire_latency, UINT, "Core cycles since the previous retirement")     \
	X(MEM, mem, MEM, "Data source: op, level, hit, remote, snoop, tlb, locked, raw, ...")    \
	X(PHYS, phys, HEX, "Physical address of the data accessed")                              \
	X(PAGE_SIZE, page_size, UINT, "Size in bytes of the page that holds addr")               \
	X(NODE, node, UINT, "NUMA node that holds phys")                                         \
	X(TSX, tsx, TSX, "Why a transaction aborted")                                            \
	X(TSX_CYCLES, tsx_cycles, UINT, "Core cycles spent in the last transaction")             \
	X(REGS, regs, REGS, "Registers by name")                                                 \
	X(COUNTS, counts, COUNTS, "Running totals of the event's group, by event name")          \
	X(STACK, stack, STACK, "Call stack: addresses, leaf first")                              \
	X(LBR, lbr, LBR, "Last branches, newest first: from, to, mispredicted, cycles")          \
	X(FROM, from, HEX, "Source of the branch")                                               \
	X(TO, to, HEX, "Target of the branch")                                                   \
	X(MISPREDICTED, mispredicted, BOOL, "Whether the branch was mispredicted")               \
	X(SYM, sym, TEXT, "Function that holds ip (with --symbols)")                             \
	X(INLINED, inlined, TEXTS, "Functions inlined at ip, innermost first (with --symbols)")  \
	X(LINE, line, TEXT, "Source file and line of ip (with --symbols)")                       \
	X(OBJECT, object, TEXT, "Name of the data at addr (with --symbols)")                     \
	X(KERNEL_STACK, kernel_stack, TEXTS, "Kernel functions on the stack (with --symbols)")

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
};

enum field_id {
#define X(id, name, kind, help) FIELD_##id,
	SAMPLE_FIELDS(X)
#undef X
	FIELD_COUNT
};

/* A field's bit in sample.has and in a view: HAS(IP). */
#define HAS(id) BIT(FIELD_##id)
#define FIELDS_ALL (BIT(FIELD_COUNT) - 1)
/* What only symbol tables can supply. */
#define FIELDS_SYMBOLIC (HAS(SYM) | HAS(INLINED) | HAS(LINE) | HAS(OBJECT) | HAS(KERNEL_STACK))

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
