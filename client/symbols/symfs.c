/* SPDX-License-Identifier: MIT */
#include "symbols/symfs.h"

#include <fts.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#define ENTRIES_MAX 1000000

/* Zeros at the end do not count; see build_id_equal(). */
static uint64_t build_id_key(const struct file_id *id)
{
	uint8_t padded[BUILD_ID_MAX] = { 0 };

	return hash_bytes(memcpy(padded, id->build_id, id->build_id_len), sizeof(padded));
}

static void index_add(struct store *store, uint64_t key, const char *path)
{
	struct symfs_file *file = store_alloc(store, sizeof(*file) + strlen(path) + 1);

	file->next = table_get(&store->symfs_files, key);
	memcpy(file->path, path, strlen(path));
	table_put(&store->symfs_files, key, file);
}

static void index_file(struct store *store, const FTSENT *entry)
{
	const char *dot = strrchr(entry->fts_name, '.') ?: "";
	struct elf_file file;

	if (streq(dot, ".dwo") || streq(dot, ".dwp")) {
		index_add(store, hash_bytes(entry->fts_name, entry->fts_namelen), entry->fts_path);
	} else if (elf_file_open(&file, entry->fts_path) == 0) {
		if (file.id.build_id_len)
			index_add(store, build_id_key(&file.id), entry->fts_path);
		elf_file_close(&file);
	}
}

/* The root of a running container has these beneath it. */
static bool is_of_the_kernel(const char *folder)
{
	struct statfs fs;

	return statfs(folder, &fs) == 0 &&
	       (fs.f_type == PROC_SUPER_MAGIC || fs.f_type == SYSFS_MAGIC);
}

/* Links to files count. Links to folders do not, since they may lead out of the tree. */
static void index_build(struct store *store)
{
	FTS *tree = fts_open((char *[]){ store->symfs, NULL },
			     FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
	FTSENT *entry;
	size_t n = 0;

	for (; tree && n < ENTRIES_MAX && (entry = fts_read(tree)); n++) {
		if (entry->fts_info == FTS_F || entry->fts_info == FTS_SL)
			index_file(store, entry);
		else if (entry->fts_info == FTS_D && is_of_the_kernel(entry->fts_path))
			fts_set(tree, entry, FTS_SKIP);
		else if (entry->fts_info == FTS_DNR)
			store_problem(store, entry->fts_path, "denied",
				      "you have no permission to search this folder");
	}
	if (n == ENTRIES_MAX)
		store_problem(store, store->symfs, "unreadable",
			      "only its first million files were searched; name a smaller folder");
	if (tree)
		fts_close(tree);
}

static const struct symfs_file *index_get(struct store *store, uint64_t key)
{
	if (*store->symfs && !store->symfs_indexed)
		index_build(store);
	store->symfs_indexed = true;
	return table_get(&store->symfs_files, key);
}

const struct symfs_file *symfs_with_build_id(struct store *store, const struct file_id *id)
{
	return index_get(store, build_id_key(id));
}

const struct symfs_file *symfs_with_name(struct store *store, const char *name)
{
	return index_get(store, hash_bytes(name, strlen(name)));
}
