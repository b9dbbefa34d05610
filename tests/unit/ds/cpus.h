/* SPDX-License-Identifier: MIT */
/* CPUs as the driver describes them. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>

#include "decode/ds/pebs.h"

#include <cmocka.h>

#define CPU(name, number, format, more)                             \
	(&(const struct dsd_cpu_info){ .family = 6,                 \
				       .model = (number),           \
				       .core = DSD_ABI_CORE_##name, \
				       .pebs_format = (format),     \
				       .capabilities = DSD_CAP_TRAP | (more) })

#define CORE2 CPU(CORE2, 0x17, 0, 0)
#define NEHALEM CPU(NEHALEM, 0x1a, 1, 0)
#define WESTMERE CPU(NEHALEM, 0x2c, 1, 0)
#define IVY_BRIDGE CPU(SANDY_BRIDGE, 0x3e, 1, 0)
#define HASWELL CPU(HASWELL, 0x3f, 2, 0)
#define COFFEE_LAKE CPU(SKYLAKE, 0x9e, 3, 0)
#define SKYLAKE_SP CPU(SKYLAKE, 0x55, 3, 0)
#define ICE_LAKE CPU(ICE_LAKE, 0x6a, 4, DSD_CAP_BASELINE)
#define SAPPHIRE_RAPIDS CPU(GOLDEN_COVE, 0x8f, 4, DSD_CAP_BASELINE)
#define ALDER_LAKE_P CPU(GOLDEN_COVE, 0x97, 4, DSD_CAP_BASELINE)
#define ALDER_LAKE_E CPU(GRACEMONT, 0x97, 4, DSD_CAP_BASELINE)
#define GRANITE_RAPIDS CPU(REDWOOD_COVE, 0xad, 5, DSD_CAP_BASELINE | DSD_CAP_TIMING)
#define SIERRA_FOREST CPU(CRESTMONT, 0xaf, 5, DSD_CAP_BASELINE)
#define LUNAR_LAKE_P CPU(LION_COVE, 0xbd, 6, DSD_CAP_BASELINE | DSD_CAP_TIMING)
#define LUNAR_LAKE_E CPU(SKYMONT, 0xbd, 6, DSD_CAP_BASELINE)
#define CLEARWATER_FOREST CPU(DARKMONT, 0xdd, 15, 0)
#define DIAMOND_RAPIDS CPU(PANTHER_COVE, 0x01, 15, 0)
#define NOVA_LAKE_E CPU(ARCTIC_WOLF, 0x01, 15, 0)
