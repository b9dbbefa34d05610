/* SPDX-License-Identifier: MIT */
#include "symbols/locate.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <elfutils/libdwelf.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <sys/vfs.h>
#include <zlib.h>

#define DEBUG_ROOT "/usr/lib/debug"
#define CRC_BYTES_MAX (1024 * MIB)

struct search {
	struct store *store;
	const struct wanted *wanted;
	bool (*accepts)(struct search *search, const struct elf_file *file);
	struct file_id id;
	uint32_t crc; /* of a debug file, for a binary without a build id */
	struct elf_file *found;

	char path[PATH_MAX]; /* the binary's, without DELETED_SUFFIX */
	int folder_len;
	char roots[2][PATH_MAX]; /* what stands for / */
	size_t n_roots;

	int error; /* why the last candidate could not be opened, or -ESTALE if it was refused */
	struct file_id refused;
};

static void search_init(struct search *search, struct store *store, const struct wanted *wanted,
			struct elf_file *ret)
{
	size_t len = strlen(wanted->path), suffix = strlen(DELETED_SUFFIX);
	const char *slash;

	*search = (struct search){ .store = store, .wanted = wanted, .found = ret, .n_roots = 1 };
	if (len > suffix && streq(wanted->path + len - suffix, DELETED_SUFFIX))
		len -= suffix;
	snprintf(search->path, PATH_MAX, "%.*s", (int)MIN(len, PATH_MAX), wanted->path);
	slash = strrchr(search->path, '/');
	search->folder_len = slash ? (int)(slash - search->path) : 0;

	snprintf(search->roots[0], PATH_MAX, "%s", store->symfs);
	if (store->live)
		snprintf(search->roots[search->n_roots++], PATH_MAX, "/proc/%u/root", wanted->pid);
}

static bool search_judge(struct search *search, struct elf_file *file)
{
	if (search->accepts(search, file)) {
		*search->found = *file;
		return true;
	}
	search->error = -ESTALE;
	search->refused = file->id;
	elf_file_close(file);
	return false;
}

PRINTF(2, 3) static bool search_try(struct search *search, const char *format, ...)
{
	struct elf_file file;
	char path[PATH_MAX];
	va_list args;
	int len;

	va_start(args, format);
	len = vsnprintf(path, sizeof(path), format, args);
	va_end(args);

	search->error = len < PATH_MAX ? elf_file_open(&file, path) : -ENAMETOOLONG;
	return search->error == 0 && search_judge(search, &file);
}

/* The distribution's index by build id, then perf's cache. */
static bool search_indexes(struct search *search, const char *suffix, const char *cached)
{
	const struct build_id_text id = build_id_format(&search->id);
	const char *home = getenv("HOME");

	if (!search->id.build_id_len)
		return false;
	for (size_t i = 0; i < search->n_roots; i++)
		if (search_try(search, "%s" DEBUG_ROOT "/.build-id/%.2s/%s%s", search->roots[i],
			       id.s, id.s + 2, suffix))
			return true;
	return home && !*search->store->symfs &&
	       search_try(search, "%s/.debug/.build-id/%.2s/%s/%s", home, id.s, id.s + 2, cached);
}

/* The library is loaded on demand: with curl and TLS behind it, it would slow every start. */
static bool search_debuginfod(struct search *search, const char *function)
{
	const char *urls = getenv(DEBUGINFOD_URLS_ENV_VAR);
	__typeof__(debuginfod_find_debuginfo) *find;
	__typeof__(debuginfod_begin) *begin;
	__typeof__(debuginfod_end) *end;
	CLEANUP(freep) char *path = NULL;
	CLEANUP(closep) int fd = -1;
	debuginfod_client *client;
	void *library;

	if (!urls || !*urls || !search->id.build_id_len)
		return false;

	library = dlopen("libdebuginfod.so.1", RTLD_NOW | RTLD_NODELETE);
	if (!library) {
		store_problem(search->store, "libdebuginfod.so.1", "missing",
			      "DEBUGINFOD_URLS has no effect without it; install libdebuginfod1");
		return false;
	}
	begin = dlsym(library, "debuginfod_begin");
	find = dlsym(library, function);
	end = dlsym(library, "debuginfod_end");
	client = begin && find && end ? begin() : NULL;
	if (client) {
		fd = find(client, search->id.build_id, search->id.build_id_len, &path);
		end(client);
	}
	dlclose(library);
	return fd >= 0 && search_try(search, "%s", path);
}

static bool has_build_id(struct search *search, const struct elf_file *file)
{
	return build_id_equal(&search->id, &file->id);
}

/* On these file systems stat() gives another device than the kernel's record of a mapping. */
static bool hides_device(const struct elf_file *file)
{
	struct statfs fs;

	return fstatfs(file->fd, &fs) == 0 &&
	       (fs.f_type == OVERLAYFS_SUPER_MAGIC || fs.f_type == BTRFS_SUPER_MAGIC);
}

/* A rebuilt file often gets the number of the inode that it replaced, so time counts too. */
static bool has_inode(struct search *search, const struct elf_file *file)
{
	uint64_t limit = search->wanted->mapped_at ?: search->store->recorded_at;
	const struct file_id *id = &search->id;

	/* Only ctime cannot be set back, but deleting a file changes it too. */
	if (limit &&
	    timespec_ns(file->stat.st_nlink ? file->stat.st_ctim : file->stat.st_mtim) > limit)
		return false;
	return id->inode == file->id.inode &&
	       ((id->major == file->id.major && id->minor == file->id.minor) || hides_device(file));
}

static bool is_anything(struct search *search, const struct elf_file *file)
{
	return true;
}

static bool search_vdso(struct search *search)
{
	struct elf_file file;

	/* Ours is the one of every 64-bit process on this kernel. */
	if (!search->id.build_id_len) {
		if (!search->store->live || search->wanted->at.start <= UINT32_MAX)
			return false;
		search->accepts = is_anything;
	}
	return (elf_file_open_vdso(&file) == 0 && search_judge(search, &file)) ||
	       search_indexes(search, "", "vdso");
}

static bool search_process(struct search *search)
{
	const struct wanted *wanted = search->wanted;

	return search->store->live && (search_try(search, "%s%s", search->roots[1], search->path) ||
				       search_try(search, "/proc/%u/exe", wanted->pid) ||
				       search_try(search, "/proc/%u/map_files/%" PRIx64 "-%" PRIx64,
						  wanted->pid, wanted->at.start, wanted->at.end));
}

static void report_failure(const struct search *search, int error, const struct file_id *refused)
{
	static const char advice[] = "put the original under a folder and name that with --symfs";
	const char *path = search->wanted->path;
	struct store *store = search->store;

	if (error == -ENOENT || error == -ENOTDIR)
		store_problem(store, path, "missing", "there is no such file%s%s; %s",
			      *store->symfs ? " under " : "", store->symfs, advice);
	else if (error != -ESTALE)
		store_problem(store, path, "unreadable", "%s; %s", elf_file_strerror(error),
			      advice);
	else if (search->id.build_id_len)
		store_problem(store, path, "changed", "its build id is %s, not %s; %s",
			      refused->build_id_len ? build_id_format(refused).s : "absent",
			      build_id_format(&search->id).s, advice);
	else if (search->id.inode)
		store_problem(store, path, "changed", "it was replaced after it was mapped; %s",
			      advice);
	else
		store_problem(store, path, "unchecked",
			      "the input has neither its build id nor its inode; %s", advice);
}

bool locate_binary(struct store *store, const struct wanted *wanted, bool report,
		   struct elf_file *ret)
{
	struct search search;
	struct file_id refused;
	int error;

	search_init(&search, store, wanted, ret);
	search.id = wanted->id;
	search.accepts = wanted->id.build_id_len ? has_build_id : has_inode;
	if (streq(wanted->path, "[vdso]"))
		return search_vdso(&search);
	if (wanted->path[0] != '/')
		return false;

	if (search_try(&search, "%s%s", store->symfs, search.path))
		return true;
	error = search.error;
	refused = search.refused;

	if (search_process(&search) || search_indexes(&search, "", "elf") ||
	    search_debuginfod(&search, "debuginfod_find_executable"))
		return true;
	if (!report)
		return false;

	/* A copy has another inode. Without a build id, all there is to go by is the user's word.
	 */
	search.accepts = is_anything;
	if (*store->symfs && !wanted->id.build_id_len &&
	    search_try(&search, "%s%s", store->symfs, search.path)) {
		store_problem(store, wanted->path, "unchecked",
			      "the input has no build id for it, so the copy under --symfs is "
			      "taken on trust");
		return true;
	}
	report_failure(&search, error, &refused);
	return false;
}

static bool has_crc(const struct elf_file *file, uint32_t expected)
{
	unsigned char block[64 * KIB];
	unsigned long crc = 0;
	ssize_t n;

	for (uint64_t at = 0; at < CRC_BYTES_MAX; at += (uint64_t)n) {
		n = pread(file->fd, block, sizeof(block), (off_t)at);
		if (n <= 0)
			return n == 0 && crc == expected;
		crc = crc32(crc, block, (unsigned int)n);
	}
	return false;
}

static bool is_debug_file(struct search *search, const struct elf_file *file)
{
	GElf_Shdr header;

	if (!elf_file_section(file, ".debug_info", &header) &&
	    !elf_file_section(file, ".zdebug_info", &header) &&
	    !elf_file_table(file, SHT_SYMTAB, &header))
		return false;
	return search->id.build_id_len ? has_build_id(search, file) : has_crc(file, search->crc);
}

/* The three places that gdb documents. */
static bool search_link(struct search *search, const char *link)
{
	const char *folder = search->path;
	int len = search->folder_len;

	for (size_t i = 0; i < search->n_roots; i++) {
		const char *root = search->roots[i];

		if (search_try(search, "%s%.*s/.debug/%s", root, len, folder, link) ||
		    search_try(search, "%s" DEBUG_ROOT "%.*s/%s", root, len, folder, link) ||
		    search_try(search, "%s%.*s/%s", root, len, folder, link))
			return true;
	}
	return false;
}

bool locate_debug(struct store *store, const struct wanted *wanted, const struct elf_file *binary,
		  struct elf_file *ret)
{
	const char *link = NULL;
	struct search search;
	GElf_Shdr header;

	search_init(&search, store, wanted, ret);
	search.id = binary->id;
	search.accepts = is_debug_file;
	if (section_data(elf_file_section(binary, ".gnu_debuglink", &header)))
		link = dwelf_elf_gnu_debuglink(binary->elf, &search.crc);

	return search_indexes(&search, ".debug", "debug") || (link && search_link(&search, link)) ||
	       search_debuginfod(&search, "debuginfod_find_debuginfo");
}

bool locate_shared_debug(struct store *store, const struct wanted *wanted, const char *link,
			 const struct file_id *id, struct elf_file *ret)
{
	struct search search;

	search_init(&search, store, wanted, ret);
	search.id = *id;
	search.accepts = has_build_id;

	for (size_t i = 0; link[0] == '/' && i < search.n_roots; i++)
		if (search_try(&search, "%s%s", search.roots[i], link))
			return true;
	return (link[0] != '/' && search_link(&search, link)) ||
	       search_indexes(&search, ".debug", "debug") ||
	       search_debuginfod(&search, "debuginfod_find_debuginfo");
}
