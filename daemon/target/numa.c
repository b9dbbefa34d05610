/* SPDX-License-Identifier: MIT */
#include "target/numa.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>

#include "base/file.h"

#define SEVERAL_NODES ((void *)UINTPTR_MAX)

void numa_done(struct numa *numa)
{
	table_done(&numa->blocks);
	numa->block_size = 0;
}

/* @path ends in /nodeN/memoryM. */
static int numa_add(struct numa *numa, const char *path)
{
	const char *block = strrchr(path, '/'), *node = memrchr(path, '/', (size_t)(block - path));
	uint64_t key = strtoull(block + strlen("/memory"), NULL, 10);
	uintptr_t value = strtoul(node + strlen("/node"), NULL, 10) + 1;

	return table_put(&numa->blocks, key,
			 table_get(&numa->blocks, key) ? SEVERAL_NODES : (void *)value);
}

void numa_read(struct numa *numa, const char *root)
{
	CLEANUP(buf_done) struct buf size = { 0 };
	CLEANUP(globfree) glob_t links = { 0 };
	char path[PATH_MAX];

	numa_done(numa);
	snprintf(path, sizeof(path), "%s/sys/devices/system/memory/block_size_bytes", root);
	if (file_read(AT_FDCWD, path, 64, &size) < 0)
		return;

	snprintf(path, sizeof(path), "%s/sys/devices/system/node/node[0-9]*/memory[0-9]*", root);
	if (glob(path, GLOB_NOSORT, NULL, &links))
		return;
	for (size_t i = 0; i < links.gl_pathc; i++)
		if (numa_add(numa, links.gl_pathv[i]) < 0)
			return;
	numa->block_size = strtoull(buf_string(&size), NULL, 16);
}

int numa_node(const struct numa *numa, uint64_t phys)
{
	void *value = numa->block_size ? table_get(&numa->blocks, phys / numa->block_size) : NULL;

	return value && value != SEVERAL_NODES ? (int)((uintptr_t)value - 1) : -1;
}
