// SPDX-License-Identifier: MIT
#include "profiles.h"

#include <string.h>

/* clang-format off */
/* design, general and fixed counters, id, LBR, codes from L1 to RAM, page walk and lock bits */
static const struct core
core2        = { CORE2,        2,  3, 0, LBR_PLAIN,         4 },
nehalem      = { NEHALEM,      4,  3, 0, LBR_FLAGS,         16, { 1, 3, 4, 5, 6, 10 },   4,  5 },
haswell      = { HASWELL,      4,  3, 0, LBR_TSX_FLAGS,     16, { 1, 3, 4, 6, 7, 12 },   4,  5 },
skylake      = { SKYLAKE,      4,  3, 0, LBR_INFO,          32, { 1, 3, 4, 6, 7, 10 },   4,  5 },
ice_lake     = { ICE_LAKE,     8,  4, 0, LBR_INFO,          32, { 1, 3, 4, 6, 7, 10 },   4,  5 },
kvm_ice_lake = { ICE_LAKE,     8,  3 },
golden_cove  = { GOLDEN_COVE,  8,  4, 1, LBR_ARCHITECTURAL, 32, { 1, 3, 4, 6, 7, 10 },   4,  5 },
redwood_cove = { REDWOOD_COVE, 8,  4, 2, LBR_ARCHITECTURAL, 32, { 1, 3, 4, 6, 7, 10 },   4,  5 },
lion_cove    = { LION_COVE,    10, 4, 3, LBR_ARCHITECTURAL, 32, { 1, 5, 8, 12, 13, 17 }, 10, 11 },
gracemont    = { GRACEMONT,    6,  3, 1, LBR_ARCHITECTURAL, 32, { 1, 3, 4, 5, 6, 10 },   5,  4 },
crestmont    = { CRESTMONT,    8,  3, 2, LBR_ARCHITECTURAL, 32, { 1, 3, 4, 5, 8, 10 },   6,  5 },
skymont      = { SKYMONT,      8,  3, 3, LBR_ARCHITECTURAL, 32, { 1, 3, 4, 5, 8, 10 },   6,  5 },
darkmont     = { DARKMONT,     8,  3, 4, LBR_ARCHITECTURAL, 32, { 1, 3, 4, 5, 8, 10 },   6,  5 },
zen4         = { ZEN4,         6,  0, 0, LBR_AMD,           16, { 0, 0, 1, 1, 1, 3 } };

/* name, title, model, perfmon version, PEBS format, cores */
static const struct profile profiles[] = {
	{ "core2",            "Core 2",            0x17, 2, 0,  { &core2 } },
	{ "nehalem",          "Nehalem",           0x1a, 3, 1,  { &nehalem } },
	{ "haswell",          "Haswell",           0x3f, 3, 2,  { &haswell } },
	{ "skylake",          "Skylake",           0x55, 4, 3,  { &skylake } },
	{ "icelake",          "Ice Lake",          0x6a, 5, 4,  { &ice_lake } },
	{ "kvm",              "Ice Lake in KVM",   0x6a, 2, 4,  { &kvm_ice_lake }, .guest = true },
	{ "sapphirerapids",   "Sapphire Rapids",   0x8f, 5, 4,  { &golden_cove } },
	{ "alderlake",        "Alder Lake",        0x97, 5, 4,  { &golden_cove, &gracemont } },
	{ "graniterapids",    "Granite Rapids",    0xad, 5, 5,  { &redwood_cove } },
	{ "lunarlake",        "Lunar Lake",        0xbd, 6, 6,  { &lion_cove, &skymont } },
	{ "arrowlake-h",      "Arrow Lake-H",      0xc5, 5, 5,  { &lion_cove, &skymont,
								  &crestmont } },
	{ "pantherlake",      "Panther Lake",      0xcc, 6, 15, { &lion_cove, &darkmont } },
	{ "clearwaterforest", "Clearwater Forest", 0xdd, 6, 15, { &darkmont } },
	{ "zen4",             "Zen 4",             0x11, 2, 0,  { &zen4 } },
};
/* clang-format on */

const struct profile *profile_find(const char *name)
{
	for (size_t i = 0; i < sizeof(profiles) / sizeof(*profiles); i++)
		if (strcmp(profiles[i].name, name) == 0)
			return &profiles[i];
	return NULL;
}

unsigned int profile_core_types(const struct profile *profile)
{
	return profile->cores[2] ? 3 : profile->cores[1] ? 2 : 1;
}
