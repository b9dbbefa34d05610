/* SPDX-License-Identifier: MIT */
/* In place of access.c and types/instruction.c, in a build that cannot decode instructions. */
#include <err.h>

#include "symbols/internal.h"
#include "symbols/types/instruction.h"

unsigned int symbols_access(struct symbols *symbols, const struct process *process,
			    const struct sample *sample)
{
	return 0;
}

bool symbols_may_move_stack(struct symbols *symbols, const struct process *process,
			    uint64_t address)
{
	return true;
}

uint64_t symbols_call_target(struct symbols *symbols, const struct process *process,
			     uint64_t returns_to)
{
	return 0;
}

bool instruction_decode(struct instruction *ret, uint64_t address, const uint8_t *bytes,
			size_t size)
{
	static bool told;

	if (!told)
		warnx("types and members are left out, since this was built without Zydis 4");
	told = true;
	return false;
}
