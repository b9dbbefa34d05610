/* SPDX-License-Identifier: MIT */
/* The driver's refusal codes in words. */
#pragma once

#include "abi/dsd_abi.h"
#include "base/error.h"

struct ds_refusal_text {
	const char *id; /* stable; `doctor` shows it after "kmod-" */
	enum reason reason;
	const char *why;
	const char *remedy;
};

/* Also for a code that is newer than this version. */
const struct ds_refusal_text *ds_refusal_text(unsigned int code);
/* Why, with what @cpu (which may be NULL) reports of the matter. */
void ds_refusal_why(unsigned int code, const struct dsd_cpu_info *cpu, char *to, size_t size);
/* "Why; remedy", and the fitting reason. */
void ds_refusal_explain(unsigned int code, const struct dsd_cpu_info *cpu, struct error *err);
