// SPDX-License-Identifier: MIT
/*
 * allocator PAIRS LIVE FILE: keeps LIVE small objects, and replaces one of them PAIRS times. Writes
 * the nanoseconds of CPU time that a malloc and its free took to FILE.
 */
#include "base/util.h"

int main(int argc, char **argv)
{
	const size_t pairs = argc == 4 ? strtoul(argv[1], NULL, 10) : 0;
	const size_t live = argc == 4 ? strtoul(argv[2], NULL, 10) : 0;
	void *volatile *objects = pairs && live ? calloc(live, sizeof(*objects)) : NULL;
	FILE *file = objects ? fopen(argv[3], "w") : NULL;
	const uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	for (size_t i = 0, slot = 0; file && i < pairs;
	     i++, slot = slot + 1 < live ? slot + 1 : 0) {
		free(objects[slot]);
		objects[slot] = malloc(16 + slot % 4 * 16);
	}
	if (file)
		fprintf(file, "%f\n",
			(double)(clock_ns(CLOCK_THREAD_CPUTIME_ID) - start) / (double)pairs);
	free((void *)objects);
	return !file || fclose(file);
}
