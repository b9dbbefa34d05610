/* SPDX-License-Identifier: MIT */
/*
 * What the memory fields of a PEBS record mean. That follows from the core and the event, never
 * from the record: a field that the event does not define holds whatever was there before.
 */
#pragma once

#include "abi/dsd_abi.h"
#include "base/util.h"

struct source_dialect;

struct ds_memory {
	uint64_t fields; /* of ADDR, MEM, LATENCY and INSTR_LATENCY, those that are defined */
	uint64_t op; /* PERF_MEM_OP_* */
	const struct source_dialect *dialect;
};

/* @config is the event as programmed. Reads only the core and the model of @cpu. */
struct ds_memory ds_memory_of(const struct dsd_cpu_info *cpu, uint64_t config);

/* The hardware's data source as perf's data_src word. Needs MEM in memory->fields. */
uint64_t ds_memory_source(const struct ds_memory *memory, uint64_t word);

bool ds_core_is_atom(enum dsd_abi_core core);
/* "Golden Cove", ...; "unknown" for a value that this version does not know. */
const char *ds_core_name(enum dsd_abi_core core);
