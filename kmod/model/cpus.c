// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The modelled CPUs: how they describe themselves, and which counter can sample what. */
#include "model.h"

#include <linux/string.h>

static const struct part parts[] = {
	{ "core2", 0x17, 2, 0, CORE2, CORE2 }, { "nehalem", 0x1a, 3, 1, NHM, NHM },
	{ "haswell", 0x3f, 3, 2, HSW, HSW },   { "skylake", 0x55, 4, 3, SKL, SKL },
	{ "icelake", 0x6a, 5, 4, ICL, ICL },   { "sapphirerapids", 0x8f, 5, 4, GLC, GLC },
	{ "alderlake", 0x97, 5, 4, GLC, GRT }, { "graniterapids", 0xad, 5, 5, RWC, RWC },
	{ "lunarlake", 0xbd, 6, 6, LNC, SKT },
};

static const u8 general_counters[] = {
	[CORE2] = 2, [NHM] = 4, [HSW] = 4,  [SKL] = 4, [ICL] = 8,
	[GLC] = 8,   [RWC] = 8, [LNC] = 10, [GRT] = 6, [SKT] = 8,
};

const struct part *part;

const struct part *part_find(const char *name)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(parts); i++)
		if (!strcmp(parts[i].name, name))
			return &parts[i];
	return NULL;
}

unsigned int part_format(void)
{
	return knobs.format < 0 ? part->format : knobs.format & 0xf;
}

unsigned int part_version(void)
{
	return knobs.version < 0 ? part->version : knobs.version & 0xff;
}

bool part_is_adaptive(void)
{
	return part_format() >= 4;
}

u64 design_counters(enum design design)
{
	return (BIT_ULL(general_counters[design]) - 1) | BIT_ULL(FIXED);
}

bool design_is_load_latency(enum design design, u64 config)
{
	if (design == CORE2)
		return false;
	return config == (design == NHM ? 0x100b : design >= GRT ? 0x05d0 : 0x01cd);
}

u64 design_pebs_counters(enum design design, u64 config)
{
	bool latency = design_is_load_latency(design, config);
	u8 event = config;
	bool memory = event >= 0xd0 && event <= (design == LNC ? 0xdf : 0xd4);

	switch (design) {
	case CORE2:
		return 0x1;
	case NHM:
		return 0xf;
	case HSW:
	case SKL:
		return (config & 0xffff) == 0x01c0 ? 0x2 : event == 0x3c ? 0 : 0xf;
	case ICL:
		return memory ? 0xf : U64_MAX;
	case GLC:
	case RWC:
		if (config == 0x02cd)
			return 0x1;
		return latency || event == 0xc0 ? 0xfe : memory ? 0xf : U64_MAX;
	case LNC:
		return latency ? 0x3fc : config == 0x02cd ? 0x3 : memory ? 0xf : U64_MAX;
	default:
		return latency ? 0x3 : config == 0x06d0 ? 0x3f : U64_MAX;
	}
}

u64 design_capabilities(enum design design)
{
	u64 value = BIT(6) | BIT(7) | part_format() << 8;

	if (design >= HSW)
		value |= BIT(13);
	if (design >= ICL)
		value |= BIT(14);
	if (design == RWC || design == LNC)
		value |= BIT(17);
	return value;
}

struct dsd_cpuid design_cpuid(enum design design, u32 leaf, u32 subleaf)
{
	u32 model = knobs.model < 0 ? part->model : knobs.model & 0xff;
	u32 common = min(general_counters[part->even], general_counters[part->odd]);
	u32 last = part->even == LNC ? 0x23 : design >= ICL ? 0x1b : 0xb;
	bool hybrid = part->even != part->odd;
	struct dsd_cpuid r = {};

	/* Past its last leaf, an Intel CPU answers with that one. */
	switch (min(leaf, last)) {
	case 0:
		r.eax = last;
		memcpy(&r.ebx, "Genu", 4);
		memcpy(&r.edx, "ineI", 4);
		memcpy(&r.ecx, "ntel", 4);
		break;
	case 1:
		r.eax = (model & 0xf0) << 12 | 0x600 | (model & 0xf) << 4 | 4;
		r.ecx = BIT(15) | (knobs.no_ds ? 0 : BIT(2) | BIT(4));
		r.edx = knobs.no_ds ? 0 : BIT(21);
		break;
	case 7:
		r.eax = subleaf == 0 ? design >= GLC : last == 0x23 ? BIT(8) : 0;
		r.edx = subleaf == 0 && hybrid ? BIT(15) : 0;
		break;
	case 0xa:
		r.eax = 7 << 24 | 48 << 16 | common << 8 | part_version();
		r.edx = 48 << 5 | 3;
		break;
	case 0xb:
	case 0x1b:
		r = (struct dsd_cpuid){ U32_MAX, U32_MAX, U32_MAX, U32_MAX };
		break;
	case 0x1a:
		if (hybrid)
			r.eax = (design >= GRT ? 0x20 : 0x40) << 24 | (last == 0x23 ? 3 : 1);
		break;
	case 0x23:
		r.eax = subleaf == 0 ? 0x3 : (u32)design_counters(design);
		r.ebx = subleaf == 0 ? 0 : 0x7;
		break;
	}
	return r;
}
