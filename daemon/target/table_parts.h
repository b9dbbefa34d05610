/* SPDX-License-Identifier: MIT */
/* Goes through a table in steps, while entries come and go between them. */
#pragma once

#include "base/table.h"

#define TABLE_PART 1024 /* slots, for work that takes under a microsecond an entry */

/* Zeroed is at the start. */
struct table_cursor {
	size_t next, mask;
};

/*
 * Gives about @slots more of @table, as a table that is good only for table_for_each(). After the
 * last it returns false, and is at the start again. An entry that is there all the time comes at
 * least once: a part ends at a free slot, and a removal moves nothing across one.
 */
static inline bool table_next_part(const struct table *table, struct table_cursor *cursor,
				   size_t slots, struct table *ret)
{
	const size_t first = cursor->mask == table->mask ? cursor->next : 0;
	size_t last = MIN(first + slots, table->mask);

	if (!table->count || first > table->mask) {
		*cursor = (struct table_cursor){ 0 };
		return false;
	}
	while (last < table->mask && table->slots[last].value)
		last++;
	*cursor = (struct table_cursor){ last + 1, table->mask };
	*ret = (struct table){ table->slots + first, last - first };
	return true;
}
