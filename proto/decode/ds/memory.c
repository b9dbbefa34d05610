// SPDX-License-Identifier: MIT
/*
 * A data source is a code and a few flags. Each kind of core has its own dialect: which place a
 * code names, and where the flags lie. The words that come out are those that Linux 7.3 gives,
 * so that `mem.raw` is the same from every source.
 */
#include "decode/ds/memory.h"

#include <linux/perf_event.h>

#include "record/fields.h"

#define FIELD(name, value) ((uint64_t)(value) << PERF_MEM_##name##_SHIFT)
#define FLAG(name, flag) FIELD(name, PERF_MEM_##name##_##flag)
#define NUMBER(level) FIELD(LVLNUM, PERF_MEM_LVLNUM_##level)
/* A level that the older flags can name too. */
#define HIT(level, flag) (FLAG(LVL, HIT) | FLAG(LVL, flag) | NUMBER(level))
#define REMOTE FLAG(REMOTE, REMOTE)
#define FORWARD FLAG(SNOOPX, FWD)
#define NUMBER_L2_MISS_BUFFER FIELD(LVLNUM, 5) /* newer than some kernel headers */
#define NUMBER_MEMORY_SIDE_CACHE FIELD(LVLNUM, 6)
#define NUMBER_L0 FIELD(LVLNUM, 7)
#define REGION_SHIFT 46

enum place {
	RESERVED,
	BEYOND_L3,
	BEYOND_L3_HITM,
	NO_CACHE,
	L0,
	L1,
	FILL_BUFFER,
	L2,
	L2_HIT,
	L2_HITM,
	L2_MISS_BUFFER,
	L3,
	L3_MISS,
	L3_HIT,
	L3_HITM,
	L3_FORWARD,
	L4,
	PMEM,
	SIDE_CACHE,
	RAM,
	RAM_HIT,
	RAM_MISS,
	FAR_L3_HIT,
	FAR_L3_HITM,
	FAR_CACHE_FORWARD,
	FAR_CACHE_HITM,
	FAR_L4,
	FAR_PMEM,
	FAR_RAM,
	FAR_RAM_HIT,
	FAR_RAM_MISS,
	FAR_RAM_FORWARD,
	FAR_RAM_HITM,
	IO,
	UNCACHED,
};

static const uint64_t place_words[] = {
	[RESERVED] = NUMBER(NA) | FLAG(SNOOP, NA),
	[BEYOND_L3] = FLAG(LVL, MISS) | NUMBER(L3) | FLAG(SNOOP, NA),
	[BEYOND_L3_HITM] = FLAG(LVL, MISS) | FLAG(LVL, L3) | NUMBER(L3) | FLAG(SNOOP, HITM),
	[NO_CACHE] = FLAG(LVL, NA) | NUMBER(NA) | FLAG(SNOOP, NA),
	[L0] = FLAG(LVL, HIT) | NUMBER_L0 | FLAG(SNOOP, NONE),
	[L1] = HIT(L1, L1) | FLAG(SNOOP, NONE),
	[FILL_BUFFER] = HIT(LFB, LFB) | FLAG(SNOOP, NONE),
	[L2] = HIT(L2, L2) | FLAG(SNOOP, NONE),
	[L2_HIT] = HIT(L2, L2) | FLAG(SNOOP, HIT),
	[L2_HITM] = HIT(L2, L2) | FLAG(SNOOP, HITM),
	[L2_MISS_BUFFER] = FLAG(LVL, HIT) | NUMBER_L2_MISS_BUFFER | FLAG(SNOOP, NONE),
	[L3] = HIT(L3, L3) | FLAG(SNOOP, NONE),
	[L3_MISS] = HIT(L3, L3) | FLAG(SNOOP, MISS),
	[L3_HIT] = HIT(L3, L3) | FLAG(SNOOP, HIT),
	[L3_HITM] = HIT(L3, L3) | FLAG(SNOOP, HITM),
	[L3_FORWARD] = HIT(L3, L3) | FORWARD,
	[L4] = HIT(L4, HIT) | FLAG(SNOOP, HIT),
	[PMEM] = HIT(PMEM, HIT) | FLAG(SNOOP, HIT),
	[SIDE_CACHE] = FLAG(LVL, HIT) | NUMBER_MEMORY_SIDE_CACHE | FLAG(SNOOP, NONE),
	[RAM] = HIT(RAM, LOC_RAM) | FLAG(SNOOP, NONE),
	[RAM_HIT] = HIT(RAM, LOC_RAM) | FLAG(SNOOP, HIT),
	[RAM_MISS] = HIT(RAM, LOC_RAM) | FLAG(SNOOP, NONE) | FLAG(SNOOP, MISS),
	[FAR_L3_HIT] = HIT(L3, REM_CCE1) | REMOTE | FLAG(SNOOP, HIT),
	[FAR_L3_HITM] = HIT(L3, REM_CCE1) | REMOTE | FLAG(SNOOP, HITM),
	[FAR_CACHE_FORWARD] = HIT(ANY_CACHE, HIT) | REMOTE | FORWARD,
	[FAR_CACHE_HITM] = HIT(ANY_CACHE, HIT) | REMOTE | FLAG(SNOOP, HITM),
	[FAR_L4] = HIT(L4, HIT) | REMOTE | FLAG(SNOOP, HIT),
	[FAR_PMEM] = HIT(PMEM, HIT) | REMOTE | FLAG(SNOOP, HIT),
	[FAR_RAM] = HIT(RAM, HIT) | REMOTE | FLAG(SNOOP, NONE),
	[FAR_RAM_HIT] = HIT(L3, REM_RAM1) | REMOTE | FLAG(SNOOP, HIT), /* see describe_level() */
	[FAR_RAM_MISS] = HIT(RAM, REM_RAM1) | REMOTE | FLAG(SNOOP, NONE) | FLAG(SNOOP, MISS),
	[FAR_RAM_FORWARD] = HIT(RAM, HIT) | REMOTE | FORWARD,
	[FAR_RAM_HITM] = HIT(RAM, HIT) | REMOTE | FLAG(SNOOP, HITM),
	[IO] = HIT(NA, IO) | FLAG(SNOOP, NONE),
	[UNCACHED] = HIT(NA, UNC) | FLAG(SNOOP, NONE),
};

#define CODES 32 /* no higher code has a meaning yet */
/* Cores before Lion Cove differ only in codes 5 to 13. */
#define PLACES(...)                                                           \
	{                                                                     \
		BEYOND_L3, L1, FILL_BUFFER, L2, L3, __VA_ARGS__, IO, UNCACHED \
	}

static const uint8_t nehalem[CODES] = PLACES(L3_HIT, L3_HITM, L3_HITM, FAR_L3_HIT, FAR_L3_HITM,
					     RAM_HIT, FAR_RAM_HIT, RAM_MISS, FAR_RAM_MISS);
static const uint8_t sandy_bridge[CODES] = PLACES(L3_MISS, L3_HIT, L3_HITM, FAR_L3_HIT, FAR_L3_HITM,
						  RAM_HIT, FAR_RAM_HIT, RAM_MISS, FAR_RAM_MISS);
static const uint8_t client[CODES] = PLACES(L3_MISS, L3_HIT, L3_HITM, L4, FAR_L4, RAM_HIT, FAR_RAM,
					    FAR_CACHE_FORWARD, FAR_CACHE_HITM);
static const uint8_t server[CODES] = PLACES(L3_MISS, L3_HIT, L3_HITM, PMEM, FAR_PMEM, RAM_HIT,
					    FAR_RAM, FAR_CACHE_FORWARD, FAR_CACHE_HITM);
static const uint8_t gracemont[CODES] = PLACES(L3_HIT, L3_HITM, L3_HITM, L3_FORWARD, FAR_L3_HITM,
					       RAM_HIT, FAR_RAM_HIT, RAM_MISS, FAR_RAM_MISS);
static const uint8_t crestmont[CODES] = PLACES(L3_MISS, L3_HIT, L3_FORWARD, L3_HITM, FAR_L3_HITM,
					       RAM, FAR_RAM, FAR_RAM_FORWARD, FAR_RAM_HITM);
static const uint8_t lion_cove[CODES] = {
	[0x0] = BEYOND_L3,   [0x1] = L1,
	[0x2] = L1,	     [0x3] = FILL_BUFFER,
	[0x5] = L2,	     [0x6] = L2_MISS_BUFFER,
	[0x8] = L3,	     [0xc] = L3_FORWARD,
	[0xd] = L3_HITM,     [0xf] = BEYOND_L3_HITM,
	[0x10] = SIDE_CACHE, [0x11] = RAM,
};
/* These two name only what lies within the core's module. */
static const uint8_t panther_cove[CODES] = { NO_CACHE, L0, L1, FILL_BUFFER,	L2, [0x7] = L2_HIT,
					     L2_HITM,  L2, L2, [0xf] = UNCACHED };
static const uint8_t arctic_wolf[CODES] = {
	NO_CACHE, L1, FILL_BUFFER, L2, L2_HIT, L2_HITM, UNCACHED
};

/* The numbers are masks of the hardware's word; 0 where it has no such flag. */
struct source_dialect {
	enum {
		SOURCE_CODE,
		SOURCE_STORE_STATUS, /* bit 0 is an L1 hit, with flags */
		SOURCE_L1_HIT, /* the same without flags */
		SOURCE_NONE,
	} form;
	const uint8_t *places;
	uint16_t code, tlb_miss, locked, data_blocked, address_blocked;
	uint16_t off_module; /* with this flag, the lowest byte is read by place_off_module() */
};

static const struct
	source_dialect nehalem_loads = { SOURCE_CODE, nehalem, 0xf },
		       westmere_loads = { SOURCE_CODE, nehalem, 0xf, 0x10, 0x20 },
		       sandy_bridge_loads = { SOURCE_CODE, sandy_bridge, 0xf, 0x10, 0x20 },
		       client_accesses = { SOURCE_CODE, client, 0xf, 0x10, 0x20 },
		       server_accesses = { SOURCE_CODE, server, 0xf, 0x10, 0x20 },
		       client_cove_loads = { SOURCE_CODE, client, 0xf, 0x10, 0x20, 0x40, 0x80 },
		       server_cove_loads = { SOURCE_CODE, server, 0xf, 0x10, 0x20, 0x40, 0x80 },
		       gracemont_accesses = { SOURCE_CODE, gracemont, 0xf, 0x20, 0x10, 0x40 },
		       crestmont_accesses = { SOURCE_CODE, crestmont, 0x1f, 0x40, 0x20, 0x80 },
		       lion_cove_accesses = { SOURCE_CODE, lion_cove, 0xff,  0x400,
					      0x800,	   0x1000,    0x2000 },
		       panther_cove_accesses = { SOURCE_CODE, panther_cove, 0xf,    0x800,
						 0x1000,      0x2000,	    0x4000, 0x100 },
		       arctic_wolf_accesses = { SOURCE_CODE, arctic_wolf, 0xf,	  0x800,
						0x1000,	     0x2000,	  0x4000, 0x100 },
		       store_status = { SOURCE_STORE_STATUS, NULL, 0, 0x10, 0x20 },
		       l1_hit = { SOURCE_L1_HIT }, no_source = { SOURCE_NONE };

#define EVENT_NEHALEM_LATENCY 0x100b
#define EVENT_LATENCY 0x01cd
#define EVENT_STORE_SAMPLE 0x02cd
#define EVENT_ATOM_LATENCY 0x05d0
#define EVENT_ATOM_STORE_SAMPLE 0x06d0

static bool model_is(const struct dsd_cpu_info *cpu, const char *models)
{
	return cpu->model && strchr(models, cpu->model);
}

bool ds_core_is_atom(enum dsd_abi_core core)
{
	return core == DSD_ABI_CORE_GRACEMONT || core == DSD_ABI_CORE_CRESTMONT ||
	       core == DSD_ABI_CORE_SKYMONT || core == DSD_ABI_CORE_DARKMONT ||
	       core == DSD_ABI_CORE_ARCTIC_WOLF;
}

static const struct source_dialect *latency_dialect(const struct dsd_cpu_info *cpu, bool store)
{
	static const struct source_dialect *const by_core[DSD_ABI_CORE_ARCTIC_WOLF + 1] = {
		[DSD_ABI_CORE_SANDY_BRIDGE] = &sandy_bridge_loads,
		[DSD_ABI_CORE_HASWELL] = &sandy_bridge_loads,
		[DSD_ABI_CORE_LION_COVE] = &lion_cove_accesses,
		[DSD_ABI_CORE_GRACEMONT] = &gracemont_accesses,
		[DSD_ABI_CORE_CRESTMONT] = &crestmont_accesses,
		[DSD_ABI_CORE_SKYMONT] = &crestmont_accesses,
		[DSD_ABI_CORE_DARKMONT] = &crestmont_accesses,
		[DSD_ABI_CORE_PANTHER_COVE] = &panther_cove_accesses,
		[DSD_ABI_CORE_ARCTIC_WOLF] = &arctic_wolf_accesses,
	};
	bool xeon = model_is(cpu, "\x55\x6a\x6c\x8f\xcf\xad\xae");

	if (by_core[cpu->core])
		return by_core[cpu->core];
	if (cpu->core == DSD_ABI_CORE_NEHALEM)
		return model_is(cpu, "\x25\x2c\x2f") ? &westmere_loads : &nehalem_loads;
	if (store || cpu->core < DSD_ABI_CORE_GOLDEN_COVE)
		return xeon ? &server_accesses : &client_accesses;
	return xeon ? &server_cove_loads : &client_cove_loads;
}

static struct ds_memory memory_with_latency(const struct dsd_cpu_info *cpu, bool store)
{
	bool split = cpu->core >= DSD_ABI_CORE_GOLDEN_COVE;

	return (struct ds_memory){
		.fields = HAS(ADDR) | HAS(MEM) | HAS(LATENCY) | (split ? HAS(INSTR_LATENCY) : 0),
		.op = store ? PERF_MEM_OP_STORE : PERF_MEM_OP_LOAD,
		.dialect = latency_dialect(cpu, store),
	};
}

static struct ds_memory memory_with_address(uint64_t op, const struct source_dialect *dialect)
{
	return (struct ds_memory){ HAS(ADDR) | HAS(MEM), op, dialect };
}

/* Retired loads and stores. In event 0xd0, the two lowest bits of the umask say which. */
static struct ds_memory memory_of_retired(enum dsd_abi_core core, unsigned int code)
{
	unsigned int event = code & 0xff, which = code >> 8 & 3;

	if (event < 0xd0 || event > (core >= DSD_ABI_CORE_ICE_LAKE ? 0xd4 : 0xd3))
		return (struct ds_memory){};
	if (event != 0xd0 || which == 1)
		return memory_with_address(PERF_MEM_OP_LOAD, &no_source);
	if (which == 2)
		return memory_with_address(PERF_MEM_OP_STORE,
					   ds_core_is_atom(core) ? &no_source : &l1_hit);
	return (struct ds_memory){ .fields = HAS(ADDR) };
}

struct ds_memory ds_memory_of(const struct dsd_cpu_info *cpu, uint64_t config)
{
	const enum dsd_abi_core core = cpu->core;
	const unsigned int code = config & 0xffff;

	if (core < DSD_ABI_CORE_NEHALEM || core > DSD_ABI_CORE_ARCTIC_WOLF)
		return (struct ds_memory){};
	if (core == DSD_ABI_CORE_NEHALEM) {
		if (code == EVENT_NEHALEM_LATENCY)
			return memory_with_latency(cpu, false);
	} else if (ds_core_is_atom(core)) {
		if (code == EVENT_ATOM_LATENCY || code == EVENT_ATOM_STORE_SAMPLE)
			return memory_with_latency(cpu, code == EVENT_ATOM_STORE_SAMPLE);
	} else if (code == EVENT_LATENCY) {
		return memory_with_latency(cpu, false);
	} else if (code == EVENT_STORE_SAMPLE && core == DSD_ABI_CORE_SANDY_BRIDGE) {
		return memory_with_address(PERF_MEM_OP_STORE, &store_status);
	} else if (code == EVENT_STORE_SAMPLE && core >= DSD_ABI_CORE_GOLDEN_COVE) {
		return memory_with_latency(cpu, true);
	}
	return core >= DSD_ABI_CORE_HASWELL ? memory_of_retired(core, code) : (struct ds_memory){};
}

/* Where a load that missed L2 was served, and what a snoop of the other caches found. */
static uint64_t place_off_module(uint64_t word)
{
	enum {
		LOCAL_SHARED_CACHE = 2,
		LAST_CACHE = 6,
		MMIO = 7
	}; /* then eight memory regions */
	static const uint64_t shared_snoops[] = { FLAG(SNOOP, NA), FLAG(SNOOP, MISS),
						  FLAG(SNOOP, HIT), FLAG(SNOOP, NONE) };
	const uint64_t origin = word & 0xf;
	const bool remote = word & 0x10, modified = word & 0x20;
	uint64_t place = remote ? REMOTE : 0;

	if (origin < LOCAL_SHARED_CACHE)
		return place | FLAG(SNOOP, NONE) | (origin ? 0 : place_words[NO_CACHE]);
	place |= origin << REGION_SHIFT;
	if (origin > LAST_CACHE)
		return place | HIT(RAM, HIT) | FLAG(SNOOP, NONE) |
		       (origin == MMIO ? 0
			: remote       ? FLAG(LVL, REM_RAM1)
				       : FLAG(LVL, LOC_RAM));

	place |= HIT(L3, L3) | (remote ? FLAG(LVL, REM_CCE1) : 0);
	if (origin == LOCAL_SHARED_CACHE)
		return place | (modified ? FLAG(SNOOP, HITM) : shared_snoops[word >> 6 & 3]);
	return place | (modified ? FLAG(SNOOP, HITM) : FLAG(SNOOP, HIT)) |
	       (word & 0x40 ? FORWARD : 0);
}

static uint64_t source_from_code(const struct source_dialect *dialect, uint64_t word)
{
	const unsigned int code = word & dialect->code;
	uint64_t source = place_words[code < CODES ? dialect->places[code] : RESERVED], blocked;

	if (word & dialect->off_module)
		source = place_off_module(word);
	if (!dialect->tlb_miss)
		return source | FLAG(TLB, NA) | FLAG(LOCK, NA);

	source |= FLAG(TLB, L2) |
		  (word & dialect->tlb_miss ? FLAG(TLB, MISS) : FLAG(TLB, L1) | FLAG(TLB, HIT));
	source |= word & dialect->locked ? FLAG(LOCK, LOCKED) : 0;
	blocked = (word & dialect->data_blocked ? FLAG(BLK, DATA) : 0) |
		  (word & dialect->address_blocked ? FLAG(BLK, ADDR) : 0);
	return source | (blocked ?: FLAG(BLK, NA));
}

uint64_t ds_memory_source(const struct ds_memory *memory, uint64_t word)
{
	const struct source_dialect *dialect = memory->dialect;
	const uint64_t nothing = FLAG(SNOOP, NA) | FLAG(LOCK, NA) | FLAG(TLB, NA) | NUMBER(NA);
	const uint64_t l1 = FLAG(LVL, L1) | (word & 1 ? FLAG(LVL, HIT) : FLAG(LVL, MISS));

	switch (dialect->form) {
	case SOURCE_CODE:
		return memory->op | source_from_code(dialect, word);
	case SOURCE_STORE_STATUS:
		return memory->op | l1 | FLAG(SNOOP, NA) | FLAG(TLB, L2) |
		       (word & dialect->tlb_miss ? FLAG(TLB, MISS) : FLAG(TLB, HIT)) |
		       (word & dialect->locked ? FLAG(LOCK, LOCKED) : 0);
	case SOURCE_L1_HIT:
		return memory->op | l1 | nothing;
	default:
		return memory->op | FLAG(LVL, NA) | nothing;
	}
}

const char *ds_core_name(enum dsd_abi_core core)
{
	static const char *const names[] = {
		[DSD_ABI_CORE_UNKNOWN] = "unknown",
		[DSD_ABI_CORE_CORE2] = "Core 2",
		[DSD_ABI_CORE_NEHALEM] = "Nehalem",
		[DSD_ABI_CORE_SANDY_BRIDGE] = "Sandy Bridge",
		[DSD_ABI_CORE_HASWELL] = "Haswell",
		[DSD_ABI_CORE_SKYLAKE] = "Skylake",
		[DSD_ABI_CORE_ICE_LAKE] = "Ice Lake",
		[DSD_ABI_CORE_GOLDEN_COVE] = "Golden Cove",
		[DSD_ABI_CORE_REDWOOD_COVE] = "Redwood Cove",
		[DSD_ABI_CORE_LION_COVE] = "Lion Cove",
		[DSD_ABI_CORE_GRACEMONT] = "Gracemont",
		[DSD_ABI_CORE_CRESTMONT] = "Crestmont",
		[DSD_ABI_CORE_SKYMONT] = "Skymont",
		[DSD_ABI_CORE_DARKMONT] = "Darkmont",
		[DSD_ABI_CORE_PANTHER_COVE] = "Panther Cove",
		[DSD_ABI_CORE_ARCTIC_WOLF] = "Arctic Wolf",
	};

	return names[(size_t)core < ARRAY_SIZE(names) ? core : DSD_ABI_CORE_UNKNOWN];
}
