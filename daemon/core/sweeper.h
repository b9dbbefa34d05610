/* SPDX-License-Identifier: MIT */
/* Frees the tables of mappings that nobody has any more, as a job, since one may have millions. */
#pragma once

/* After loop_open(). */
void sweeper_open(void);
/* Frees what is left. From then on, tables are freed at once. */
void sweeper_close(void);
