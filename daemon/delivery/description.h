/* SPDX-License-Identifier: MIT */
/* The task and map records of one process, encoded a few at a time as a socket takes them. */
#pragma once

#include "delivery/outbox.h"
#include "filter/view.h"
#include "stream/snapshot.h"

/* Queues what @view allows of @snapshot. It borrows both for the call. */
void description_put(struct outbox *outbox, struct snapshot *snapshot, const struct view *view);
