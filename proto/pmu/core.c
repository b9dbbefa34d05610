/* SPDX-License-Identifier: MIT */
#include "pmu/core.h"

#include <strings.h>

#include "base/units.h"

#define LATENCY_DEFAULT 3 /* the lowest threshold; the kernel's mem-loads has it too */

/* clang-format off */
#define CORE(kind, ...) [kind] = { kind, __VA_ARGS__ }
static const struct core cores[CORE_KIND_COUNT] = {
	/* kind, name, loads, stores, cycles, instructions, max_precise, format */
	CORE(CORE_NEHALEM,      "Nehalem",      0x100b, 0,      0x108000c0, 0x01c0, 2, 1),
	CORE(CORE_SANDY_BRIDGE, "Sandy Bridge", 0x01cd, 0x02cd, 0x108001c2, 0x01c0, 2, 1),
	CORE(CORE_IVY_BRIDGE,   "Ivy Bridge",   0x01cd, 0x02cd, 0x108001c2, 0x01c0, 3, 1),
	CORE(CORE_HASWELL,      "Haswell",      0x01cd, 0x82d0, 0x108001c2, 0x01c0, 3, 2),
	CORE(CORE_BROADWELL,    "Broadwell",    0x01cd, 0x82d0, 0x108001c2, 0x01c0, 3, 2),
	CORE(CORE_SKYLAKE,      "Skylake",      0x01cd, 0x82d0, 0x108000c0, 0x01c0, 3, 3),
	CORE(CORE_ICE_LAKE,     "Ice Lake",     0x01cd, 0x82d0, 0x003c,     0x00c0, 3, 4),
	CORE(CORE_GOLDEN_COVE,  "Golden Cove",  0x01cd, 0x02cd, 0x003c,     0x00c0, 3, 4),
	CORE(CORE_REDWOOD_COVE, "Redwood Cove", 0x01cd, 0x02cd, 0x003c,     0x00c0, 3, 5),
	CORE(CORE_LION_COVE,    "Lion Cove",    0x01cd, 0x02cd, 0x003c,     0x00c0, 3, 6),
	CORE(CORE_PANTHER_COVE, "Panther Cove", 0x01cd, 0x02cd, 0x003c,     0x00c0, 3, 15),
	CORE(CORE_GOLDMONT,     "Goldmont",     0,      0,      0x003c,     0x00c0, 3, 3),
	CORE(CORE_GRACEMONT,    "Gracemont",    0x05d0, 0x06d0, 0x003c,     0x00c0, 3, 4),
	CORE(CORE_CRESTMONT,    "Crestmont",    0x05d0, 0x06d0, 0x003c,     0x00c0, 3, 5),
};

#define FAMILY(family, model) ((family) << 8 | (model))
static const struct model {
	uint16_t numbers[8]; /* of family 6, unless they say otherwise */
	enum core_kind core, atom;
	const char *pfm; /* for `core` */
} models[] = {
	{ { 0x1a, 0x1e, 0x1f },                   CORE_NEHALEM,      0, "nhm" },
	{ { 0x2e },                               CORE_NEHALEM,      0, "nhm_ex" },
	{ { 0x25 },                               CORE_NEHALEM,      0, "wsm" },
	{ { 0x2c, 0x2f },                         CORE_NEHALEM,      0, "wsm_dp" },
	{ { 0x2a },                               CORE_SANDY_BRIDGE, 0, "snb" },
	{ { 0x2d },                               CORE_SANDY_BRIDGE, 0, "snb_ep" },
	{ { 0x3a },                               CORE_IVY_BRIDGE,   0, "ivb" },
	{ { 0x3e },                               CORE_IVY_BRIDGE,   0, "ivb_ep" },
	{ { 0x3c, 0x45, 0x46 },                   CORE_HASWELL,      0, "hsw" },
	{ { 0x3f },                               CORE_HASWELL,      0, "hsw_ep" },
	{ { 0x3d, 0x47 },                         CORE_BROADWELL,    0, "bdw" },
	{ { 0x4f, 0x56 },                         CORE_BROADWELL,    0, "bdw_ep" },
	{ { 0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6 }, CORE_SKYLAKE,      0, "skl" },
	{ { 0x55 },                               CORE_SKYLAKE,      0, "skx" },
	{ { 0x7d, 0x7e, 0x8c, 0x8d, 0xa7 },       CORE_ICE_LAKE,     0, "icl" },
	{ { 0x6a, 0x6c },                         CORE_ICE_LAKE,     0, "icx" },
	{ { 0x8f, 0xcf },                         CORE_GOLDEN_COVE,  0, "spr" },
	{ { 0x97, 0x9a, 0xb7, 0xba, 0xbf },       CORE_GOLDEN_COVE,  CORE_GRACEMONT, "spr" },
	{ { 0xad, 0xae },                         CORE_REDWOOD_COVE },
	{ { 0xaa, 0xac, 0xb5 },                   CORE_REDWOOD_COVE, CORE_CRESTMONT },
	{ { 0xbd, 0xc5, 0xc6, 0xcc, 0xd5 },       CORE_LION_COVE,    CORE_CRESTMONT },
	{ { FAMILY(19, 1) },                      CORE_PANTHER_COVE },
	{ { FAMILY(18, 1), FAMILY(18, 3) },       CORE_PANTHER_COVE, CORE_CRESTMONT },
	{ { 0x5c, 0x5f },                         CORE_GOLDMONT,     0, "glm" },
	{ { 0x7a },                               CORE_GOLDMONT },
	{ { 0x86, 0x96, 0x9c },                   CORE_GOLDMONT,     0, "tmt" },
	{ { 0xbe },                               CORE_GRACEMONT },
	{ { 0xaf, 0xb6, 0xdd },                   CORE_CRESTMONT },
};

#define RANGE(first, last) (BIT(CORE_##last + 1) - BIT(CORE_##first))
#define RECENT RANGE(SKYLAKE, REDWOOD_COVE)
#define GOLDEN BIT(CORE_GOLDEN_COVE)
#define ATOMS RANGE(GOLDMONT, CRESTMONT)
#define BY_UOP (RANGE(SANDY_BRIDGE, BROADWELL) | ATOMS)

const struct core_event core_events[] = {
	{ "mem_inst_retired.all_loads", 0x81d0, RANGE(SKYLAKE, PANTHER_COVE), "Loads" },
	{ "mem_inst_retired.all_stores", 0x82d0, RANGE(SKYLAKE, PANTHER_COVE), "Stores" },
	{ "mem_inst_retired.lock_loads", 0x21d0, RECENT, "Locked loads" },
	{ "mem_inst_retired.split_loads", 0x41d0, RECENT, "Loads across two cache lines" },
	{ "mem_inst_retired.split_stores", 0x42d0, RECENT, "Stores across two cache lines" },
	{ "mem_inst_retired.stlb_miss_loads", 0x11d0, RECENT, "Loads that missed the TLBs" },
	{ "mem_inst_retired.stlb_miss_stores", 0x12d0, RECENT, "Stores that missed the TLBs" },
	{ "mem_load_retired.l1_hit", 0x01d1, RECENT, "Loads that hit L1" },
	{ "mem_load_retired.l2_hit", 0x02d1, RECENT, "Loads that hit L2" },
	{ "mem_load_retired.l3_hit", 0x04d1, RECENT, "Loads that hit L3" },
	{ "mem_load_retired.l1_miss", 0x08d1, RECENT, "Loads that missed L1" },
	{ "mem_load_retired.l2_miss", 0x10d1, RECENT, "Loads that missed L2" },
	{ "mem_load_retired.l3_miss", 0x20d1, RECENT, "Loads that missed L3" },
	{ "mem_load_retired.fb_hit", 0x40d1, RECENT, "Loads that hit a fill buffer" },
	{ "mem_trans_retired.store_sample", 0x02cd, RANGE(GOLDEN_COVE, PANTHER_COVE),
	  "Stores, with data source" },
	{ "mem_uops_retired.all_loads", 0x81d0, BY_UOP, "Loads" },
	{ "mem_uops_retired.all_stores", 0x82d0, BY_UOP, "Stores" },
	{ "mem_uops_retired.store_latency", 0x06d0, RANGE(GRACEMONT, CRESTMONT),
	  "Stores, with data source" },
	{ "mem_load_uops_retired.l3_miss", 0x20d1, RANGE(HASWELL, BROADWELL),
	  "Loads that missed L3" },
	{ "mem_load_uops_retired.dram_hit", 0x80d1, RANGE(GOLDMONT, GRACEMONT), "Loads from RAM" },
	{ "inst_retired.prec_dist", 0x01c0, RANGE(SANDY_BRIDGE, SKYLAKE),
	  "Instructions, evenly distributed" },
	{ "inst_retired.prec_dist", 0x0100, RANGE(ICE_LAKE, REDWOOD_COVE),
	  "Instructions, evenly distributed" },
	{ "inst_retired.any_p", 0x00c0, RANGE(SANDY_BRIDGE, CRESTMONT), "Instructions" },
	{ "br_inst_retired.all_branches", 0x00c4, RANGE(SANDY_BRIDGE, CRESTMONT), "Branches" },
	{ "br_misp_retired.all_branches", 0x00c5, RANGE(SANDY_BRIDGE, CRESTMONT),
	  "Mispredicted branches" },
	{ "br_misp_retired.all_branches_pebs", 0x04c5, RANGE(SANDY_BRIDGE, SKYLAKE),
	  "Mispredicted branches, in the form that PEBS takes" },

	/* libpfm4 4.13 encodes these otherwise than Intel's own lists do. */
	{ "uops_retired.stall_cycles", 0x018002c2, RANGE(SKYLAKE, SKYLAKE),
	  "Cycles in which nothing retired" },
	{ "uops_retired.total_cycles", 0x108002c2, RANGE(SKYLAKE, SKYLAKE),
	  "Cycles, counted at retirement" },
	{ "mem_load_misc_retired.uc", 0x04d4, RANGE(SKYLAKE, GOLDEN_COVE), "Uncached loads" },
	{ "topdown.backend_bound_slots", 0x02a4, RANGE(ICE_LAKE, GOLDEN_COVE),
	  "Slots that waited for the back end" },
	{ "topdown.bad_spec_slots", 0x04a4, GOLDEN, "Slots lost to wrong speculation" },
	{ "topdown.br_mispredict_slots", 0x08a4, GOLDEN, "Slots lost to mispredicted branches" },
	{ "topdown.memory_bound_slots", 0x10a4, GOLDEN, "Slots that waited for memory" },
	{ "arith.idiv_active", 0x010008b0, GOLDEN, "Cycles of the integer divider" },
	{ "arith.int_divider_active", 0x010008b0, GOLDEN, "The same, by its older name" },
	{ "inst_retired.any", 0x00c0, GOLDEN, "Instructions" },
	{ "int_misc.unknown_branch_cycles", 0x40ad, GOLDEN, "Cycles lost to unknown branches", 7 },
	{ "uops_retired.ms", 0x04c2, GOLDEN, "Operations from microcode", 8 },
	{ NULL },
};
/* clang-format on */

static const struct model *model_find(unsigned int family, unsigned int number)
{
	const unsigned int key = family == 6 ? number : FAMILY(family, number);

	for (size_t i = 0; family && i < ARRAY_SIZE(models); i++)
		for (const uint16_t *n = models[i].numbers; *n; n++)
			if (*n == key)
				return &models[i];
	return NULL;
}

const struct core *core_find(unsigned int family, unsigned int model, bool atom)
{
	const struct model *found = model_find(family, model);

	return found ? &cores[atom && found->atom ? found->atom : found->core] : NULL;
}

static const char *zen_pfm_name(unsigned int family, unsigned int model)
{
	if (family == 0x17)
		return model < 0x30 ? "amd64_fam17h_zen1" : "amd64_fam17h_zen2";
	if (family == 0x19)
		return model < 0x10 || (model >= 0x20 && model < 0x60) ? "amd64_fam19h_zen3"
								       : "amd64_fam19h_zen4";
	return NULL;
}

const char *core_pfm_name(const struct machine *machine, const struct pmu *pmu)
{
	const struct model *model = model_find(machine->family, machine->model);

	if (streq(machine->vendor, "AuthenticAMD"))
		return zen_pfm_name(machine->family, machine->model);
	if (!pmu->core || !model || pmu->core->kind != model->core)
		return NULL;
	return machine->model == 0x55 && machine->stepping >= 5 ? "clx" : model->pfm;
}

/* Intel lists load latency once for each power of two, as ..._GT_4 to ..._GT_2048. */
static uint64_t named_latency(const struct core *core, const char *name)
{
	const char *prefix = core->kind >= CORE_GOLDMONT ? "mem_uops_retired.load_latency_gt_"
							 : "mem_trans_retired.load_latency_gt_";
	size_t len = strlen(prefix);
	uint64_t n;

	if (strncasecmp(name, prefix, len) != 0 || parse_uint(name + len, name, &n, NULL) < 0)
		return 0;
	return n >= 4 && n <= 2048 && !(n & (n - 1)) ? n : 0;
}

bool core_find_event(const struct core *core, const char *name, uint64_t *ret)
{
	uint64_t extra =
		!strcasecmp(name, "mem-loads") ? LATENCY_DEFAULT : named_latency(core, name);
	uint64_t code = extra ? core->loads : 0;

	if (!strcasecmp(name, "mem-stores"))
		code = core->stores;
	if (!strcasecmp(name, "mem-loads-aux") && core->kind == CORE_GOLDEN_COVE)
		code = CODE_LOADS_AUX;
	for (const struct core_event *event = core_events; !code && event->name; event++) {
		if ((event->kinds & BIT(core->kind)) && !strcasecmp(name, event->name)) {
			code = event->code;
			extra = event->extra;
		}
	}
	if (!code)
		return false;
	ret[0] = code;
	ret[1] = extra;
	return true;
}

enum plan_memory core_memory(const struct pmu *pmu, uint64_t config)
{
	const struct core *core = pmu->core;
	unsigned int code = config & CODE_MASK, event = code & 0xff;

	if (!core || !code)
		return MEMORY_NONE;
	if (code == core->loads)
		return MEMORY_LOAD_LATENCY;
	if (code == core->stores)
		return core->kind >= CORE_GOLDEN_COVE ? MEMORY_STORE_LATENCY : MEMORY_STORE;
	if (core->kind < CORE_HASWELL)
		return MEMORY_NONE;
	/* Of MEM_INST_RETIRED's umask, bit 0 is loads and bit 1 stores. */
	if (event == 0xd0 && (code & 0x300) == 0x200 && core->kind < CORE_GOLDMONT)
		return MEMORY_STORE;
	if (event >= 0xd0 && event <= (core->format >= 4 ? 0xd4 : 0xd3))
		return MEMORY_ADDRESS;
	return MEMORY_NONE;
}

bool core_needs_companion(const struct pmu *pmu)
{
	if (pmu->core)
		return pmu->core->kind == CORE_GOLDEN_COVE;
	return pmu_list_find(&pmu->events, "mem-loads-aux");
}
