/* SPDX-License-Identifier: MIT */
#include "base/cpuset.h"

#include <ctype.h>

unsigned int cpuset_next(const struct cpuset *set, unsigned int cpu)
{
	for (; cpu < CPUSET_MAX; cpu = (cpu | 63) + 1) {
		uint64_t rest = set->words[cpu / 64] >> cpu % 64;

		if (rest)
			return cpu + (unsigned int)__builtin_ctzll(rest);
	}
	return CPUSET_MAX;
}

unsigned int cpuset_count(const struct cpuset *set)
{
	unsigned int count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
		count += (unsigned int)__builtin_popcountll(set->words[i]);
	return count;
}

void cpuset_and(struct cpuset *set, const struct cpuset *other)
{
	for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
		set->words[i] &= other->words[i];
}

void cpuset_or(struct cpuset *set, const struct cpuset *other)
{
	for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
		set->words[i] |= other->words[i];
}

/* Takes a CPU number and the blanks around it; CPUSET_MAX if there is none. */
static unsigned long take_cpu(const char **s)
{
	unsigned long cpu;
	char *end;

	*s += strspn(*s, " \t");
	if (!isdigit((unsigned char)**s))
		return CPUSET_MAX;
	cpu = strtoul(*s, &end, 10);
	*s = end + strspn(end, " \t\n");
	return cpu;
}

int cpuset_parse(const char *s, struct cpuset *ret, struct error *err)
{
	const char *p = s + strspn(s, " \t\n");
	struct cpuset set = { 0 };

	while (*p) {
		unsigned long first = take_cpu(&p), last = first;

		if (*p == '-') {
			p++;
			last = take_cpu(&p);
		}
		if (first > last || last >= CPUSET_MAX || (*p && *p++ != ','))
			return error_set(err, -EINVAL, REASON_INVALID,
					 "cpus: '%s' is not a list of CPUs; write it like 0,2-5",
					 s);
		while (first <= last)
			cpuset_add(&set, (unsigned int)first++);
	}
	*ret = set;
	return 0;
}

void cpuset_format(const struct cpuset *set, struct buf *out)
{
	const char *separator = "";

	cpuset_for_each(cpu, set) {
		unsigned int first = cpu;

		while (cpuset_has(set, cpu + 1))
			cpu++;
		buf_printf(out, "%s%u", separator, first);
		if (cpu > first)
			buf_printf(out, "-%u", cpu);
		separator = ",";
	}
}
