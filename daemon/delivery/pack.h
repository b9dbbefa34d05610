/* SPDX-License-Identifier: MIT */
/* Records packed for the history: whole words, and never out of this process. */
#pragma once

#include "record/record.h"

/* A record's size and time, followed by its content. */
struct packed {
	uint32_t size; /* with this header */
	uint32_t type;
	uint64_t time;
};

/* Appends @record. Event names go into @names, which must outlive the bytes. */
void pack_record(const struct record *record, uint64_t time, struct text_pool *names,
		 struct buf *out);
/* @ret borrows from @packed. A sample comes without the fields that a task table gives. */
void unpack_record(const struct packed *packed, struct record *ret);
