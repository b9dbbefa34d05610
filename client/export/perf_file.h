/* SPDX-License-Identifier: MIT */
/* The frame of a perf.data: what comes before and after its records. */
#pragma once

#include "export/export.h"
#include "export/perfdata_tmp.h"

/* Writes the file; to a pipe, the form that `perf record -o -` writes, since perf cannot seek. */
int perf_file_write(struct export *export, struct perfdata_tmp *tmp, struct error *err);
