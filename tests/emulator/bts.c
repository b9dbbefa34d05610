// SPDX-License-Identifier: MIT
/* The Branch Trace Store. It has no bit in the status register, and no counter gates it. */
#include "pmu.h"

#define PREDICTED BIT(4)

bool bts_is_on(const struct cpu *cpu, bool user)
{
	uint64_t debugctl = cpu->pmu.debugctl;

	return (debugctl & DEBUGCTL_BTS) == DEBUGCTL_BTS &&
	       !(debugctl & (user ? DEBUGCTL_BTS_NO_USER : DEBUGCTL_BTS_NO_KERNEL));
}

void bts_branch(struct cpu *cpu, const struct operation *op)
{
	bool predicted = !(op->events & EVENT_MISPREDICT) && !cpu_is(cpu, CORE2 | E_CORES);
	struct record record;
	enum append result;
	uint64_t offset;

	if (!bts_is_on(cpu, op->next_user))
		return;
	record.counters = 0;
	record.fs_base = settings.log ? machine.fs_base(cpu->id) : 0;
	record.user = op->next_user;
	record.words[0] = op->ip;
	record.words[1] = op->next_ip;
	record.words[2] = predicted ? PREDICTED : 0;
	record.size = 3 * sizeof(*record.words);

	result = ds_append(cpu, BUFFER_BTS, &record, &offset);
	tally_record(cpu, RECORD_BTS, &record, offset, result == APPEND_DROPPED);
	pmi_after_record(cpu);
	if (result == APPEND_AT_THRESHOLD)
		pmi_request(cpu, true);
}
