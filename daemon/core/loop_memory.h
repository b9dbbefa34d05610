/* SPDX-License-Identifier: MIT */
#pragma once

/* Gives libevent a reserve for small allocations. Call it before any other use of libevent. */
void loop_memory_install(void);
