/* SPDX-License-Identifier: MIT */
/* Drains a target: reads all its rings in time order, names each sample, and passes it on. */
#pragma once

#include "target/target.h"

/* The sink of an input. */
void merge_put(struct sink *sink, struct record *record);
void merge_put_tracked(struct sink *sink, struct record *record);
/* Makes the rings of @input part of the merge. */
int merge_add(struct input *input);

/* Drains while the job has time. Returns whether that has finished the drain. */
bool merge_turn(struct target *target);
/* Drains until every record from before @time has been passed on. */
int merge_step(struct target *target, uint64_t time);
/* Passes on what is left in the rings of an input that has stopped. */
int merge_rest_step(struct input *input);
/* Tells the listeners that no more records come for now. */
void merge_notify(struct target *target);
