/* SPDX-License-Identifier: MIT */
/* Terms into config words, by the formats of event->pmu in sysfs. */
#pragma once

#include "pmu/resolve.h"

int term_apply(const struct request *request, const struct term *term, struct resolved *event,
	       struct error *err);
/* Applies an event from sysfs, as in "event=0xcd,umask=0x1,ldlat=3". */
int alias_apply(const struct request *request, const char *alias, struct resolved *event,
		struct error *err);
/* Refuses @key, and lists what @pmu takes. Without a PMU, those are the terms of every event. */
int unknown_term(const struct request *request, const struct pmu *pmu, const char *key,
		 struct error *err);
