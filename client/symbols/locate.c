/* SPDX-License-Identifier: MIT */
#include "symbols/locate.h"

#include <dirent.h>
#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <elfutils/libdwelf.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <sys/vfs.h>
#include <zlib.h>

#include "symbols/containers.h"
#include "symbols/symfs.h"

#define DEBUG_ROOT "/usr/lib/debug"
#define USE_SYMFS "put the original under a folder and name that with --symfs"
#define CRC_BYTES_MAX (1024 * MIB)

struct search {
	struct store *store;
	const struct wanted *wanted;
	bool (*accepts)(void *search, struct elf_file *file);
	void *context; /* for accepts() */
	struct file_id id;
	uint32_t crc; /* of a debug file, for a binary without a build id */
	bool needs_dwarf; /* a debug file with only a symbol table would add nothing */
	bool in_layer; /* the candidate may lie beneath an overlay, which has a device of its own */
	struct elf_file *found;

	char path[PATH_MAX]; /* the binary's, without DELETED_SUFFIX */
	int folder_len;
	char process[32], process_root[32]; /* in /proc */
	const char *roots[3]; /* each stands for / */
	size_t n_roots;

	/* Why the search fails, going by the first candidate that was there. */
	int error; /* -ESTALE if it was refused */
	struct file_id refused;
	char denied[PATH_MAX]; /* the first candidate that we had no permission for */
	bool container_denied; /* a container's folder, which may not hold the file at all */
};

size_t path_length(const char *path)
{
	size_t len = strlen(path), suffix = strlen(DELETED_SUFFIX);

	return len > suffix && streq(path + len - suffix, DELETED_SUFFIX) ? len - suffix : len;
}

static bool has_exited(uint32_t tid)
{
	char path[32], target[1];

	snprintf(path, sizeof(path), "/proc/%u/exe", tid);
	return readlink(path, target, sizeof(target)) < 0;
}

uint32_t process_living_thread(uint32_t pid)
{
	const struct dirent *entry;
	uint32_t tid = 0;
	char path[32];
	DIR *threads;

	snprintf(path, sizeof(path), "/proc/%u/task", pid);
	threads = has_exited(pid) ? opendir(path) : NULL;
	if (!threads)
		return pid;
	while ((!tid || tid == pid) && (entry = readdir(threads)))
		tid = (uint32_t)strtoul(entry->d_name, NULL, 10);
	closedir(threads);
	return tid ?: pid;
}

static void search_init(struct search *search, struct store *store, const struct wanted *wanted,
			struct elf_file *ret)
{
	const char *slash;

	*search = (struct search){
		.store = store, .wanted = wanted, .context = search, .found = ret, .error = -ENOENT
	};
	snprintf(search->path, PATH_MAX, "%.*s", (int)MIN(path_length(wanted->path), PATH_MAX),
		 wanted->path);
	slash = strrchr(search->path, '/');
	search->folder_len = slash ? (int)(slash - search->path) : 0;

	if (*store->symfs)
		search->roots[search->n_roots++] = store->symfs;
	search->roots[search->n_roots++] = "";
}

/* Adds the living process's own view of the files. */
static bool search_add_process(struct search *search)
{
	uint32_t tid;

	if (!search->store->live)
		return false;
	tid = process_living_thread(search->wanted->pid);
	snprintf(search->process, sizeof(search->process), "/proc/%u", tid);
	snprintf(search->process_root, sizeof(search->process_root), "/proc/%u/root", tid);
	search->roots[search->n_roots++] = search->process_root;
	return true;
}

static bool search_judge(struct search *search, struct elf_file *file)
{
	if (search->accepts(search->context, file)) {
		*search->found = *file;
		return true;
	}
	if (search->error == -ENOENT) {
		search->error = -ESTALE;
		search->refused = file->id;
	}
	elf_file_close(file);
	return false;
}

PRINTF(2, 3) static bool search_try(struct search *search, const char *format, ...)
{
	struct elf_file file;
	char path[PATH_MAX];
	va_list args;
	int len, r;

	va_start(args, format);
	len = vsnprintf(path, sizeof(path), format, args);
	va_end(args);

	r = len < PATH_MAX ? elf_file_open(&file, path) : -ENAMETOOLONG;
	if (r == 0)
		return search_judge(search, &file);
	if ((r == -EACCES || r == -EPERM) && !*search->denied)
		memcpy(search->denied, path, sizeof(path));
	else if (search->error == -ENOENT && r != -ENOTDIR && r != -EACCES && r != -EPERM)
		search->error = r;
	return false;
}

static bool search_list(struct search *search, const struct symfs_file *file)
{
	for (; file; file = file->next)
		if (search_try(search, "%s", file->path))
			return true;
	return false;
}

/* At @path beneath each root. */
static bool search_roots(struct search *search, const char *path)
{
	for (size_t i = 0; i < search->n_roots; i++)
		if (search_try(search, "%s%s", search->roots[i], path))
			return true;
	return false;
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
	return home && access(home, X_OK) == 0 &&
	       search_try(search, "%s/.debug/.build-id/%.2s/%s/%s", home, id.s, id.s + 2, cached);
}

static bool search_symfs(struct search *search)
{
	return search->id.build_id_len &&
	       search_list(search, symfs_with_build_id(search->store, &search->id));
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

static bool has_build_id(void *context, struct elf_file *file)
{
	return build_id_equal(&((struct search *)context)->id, &file->id);
}

/* A separate debug file has the build id too, but not the code. */
static bool is_binary(void *context, struct elf_file *file)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
		if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_EXECINSTR) &&
		    header.sh_type == SHT_NOBITS)
			return false;
	return has_build_id(context, file);
}

/* On these file systems stat() gives another device than the kernel's record of a mapping. */
static bool hides_device(const struct elf_file *file)
{
	struct statfs fs;

	return fstatfs(file->fd, &fs) == 0 &&
	       (fs.f_type == OVERLAYFS_SUPER_MAGIC || fs.f_type == BTRFS_SUPER_MAGIC);
}

/* A rebuilt file often gets the number of the inode that it replaced, so time counts too. */
static bool has_inode(void *context, struct elf_file *file)
{
	const struct search *search = context;
	uint64_t limit = search->wanted->mapped_at ?: search->store->recorded_at;
	const struct file_id *id = &search->id;

	if (id->mtime && id->mtime != timespec_ns(file->stat.st_mtim))
		return false;
	/* Only ctime cannot be set back, but deleting a file changes it too. */
	if (limit &&
	    timespec_ns(file->stat.st_nlink ? file->stat.st_ctim : file->stat.st_mtim) > limit)
		return false;
	return id->inode == file->id.inode &&
	       ((id->major == file->id.major && id->minor == file->id.minor) || search->in_layer ||
		hides_device(file));
}

static bool is_anything(void *context, struct elf_file *file)
{
	return true;
}

static bool search_vdso(struct search *search)
{
	struct elf_file file;

	/* Ours is the one of every 64-bit process on this kernel. */
	if (!search->id.build_id_len) {
		if (!(search->store->live || search->store->same_release) ||
		    search->wanted->at.start <= UINT32_MAX)
			return false;
		if (!search->store->live)
			store_problem(search->store, "[vdso]", "unchecked",
				      "the input has no build id for it, so that of the running "
				      "kernel is used, which has the same release");
		search->accepts = is_anything;
	}
	return (elf_file_open_vdso(&file) == 0 && search_judge(search, &file)) ||
	       search_indexes(search, "", "vdso") || search_symfs(search);
}

static bool search_held(struct search *search)
{
	bool found = false;
	size_t cursor = 0;

	for (int fd; !found && (fd = held_files_next(search->store->held, search->wanted->path,
						     &cursor)) >= 0;
	     close(fd))
		found = search_try(search, "/proc/self/fd/%d", fd);
	return found;
}

/* What is found here under another name says nothing about why the search fails. */
static bool search_process(struct search *search)
{
	const struct span at = search->wanted->at;
	int error;

	if (!search_add_process(search))
		return false;
	if (search_try(search, "%s%s", search->process_root, search->path))
		return true;
	error = search->error;
	if (search_try(search, "%s/exe", search->process) ||
	    search_try(search, "%s/map_files/%" PRIx64 "-%" PRIx64, search->process, at.start,
		       at.end))
		return true;
	search->error = error;
	return false;
}

static bool search_try_origin(void *context, const char *place, bool in_layer)
{
	struct search *search = context;

	search->in_layer = in_layer;
	return search_try(search, "%s", place);
}

/* Outside a container, at what is @path inside. Other images may have another file there. */
static bool search_containers(struct search *from, const char *path, bool everywhere)
{
	struct search search = *from;
	struct store *store = search.store;
	struct wanted wanted = *search.wanted;
	const glob_t *roots;

	/* A newer image may have got the inode of one that was removed. */
	wanted.mapped_at = wanted.mapped_at ?: (uint64_t)store->origins.since;
	search.wanted = &wanted;
	search.context = &search;
	if (store->live)
		origins_learn(&store->origins, search.wanted->pid, search.path);
	if (origins_search(&store->origins, path, search_try_origin, &search))
		return true;
	from->container_denied |= *search.denied != '\0';
	roots = everywhere ? container_roots(store) : NULL;
	for (size_t i = 0; roots && i < roots->gl_pathc; i++)
		if (search_try(&search, "%s%s", roots->gl_pathv[i], path))
			return true;
	return false;
}

static void report_failure(const struct search *search)
{
	const char *advice = search->container_denied
				     ? "run as root if it is a container's, or " USE_SYMFS
				     : USE_SYMFS;
	const char *path = search->wanted->path;
	struct store *store = search->store;

	if (*search->denied)
		store_problem(store, path, "denied",
			      "you have no permission to read %s; run as %s, or put a copy under a "
			      "folder and name that with --symfs",
			      streq(search->denied, path) ? "it" : search->denied,
			      strstr(search->denied, "/map_files/") ? "root" : "its owner or root");
	else if (search->error == -ENOENT && search->container_denied)
		store_problem(store, path, "missing",
			      "there is no such file outside the containers' folders, and you have "
			      "no permission to read those; %s",
			      advice);
	else if (search->error == -ENOENT)
		store_problem(store, path, "missing", "there is no such file%s%s; %s",
			      *store->symfs ? ", here or under " : "", store->symfs, advice);
	else if (search->error != -ESTALE)
		store_problem(store, path, "unreadable", "%s; %s", elf_file_strerror(search->error),
			      advice);
	else if (build_id_equal(&search->id, &search->refused))
		store_problem(store, path, "missing", "only its debug file was found; %s", advice);
	else if (search->id.build_id_len)
		store_problem(store, path, "changed", "its build id is %s, not %s; %s",
			      search->refused.build_id_len ? build_id_format(&search->refused).s
							   : "absent",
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

	search_init(&search, store, wanted, ret);
	search.id = wanted->id;
	search.accepts = wanted->id.build_id_len ? is_binary : has_inode;
	if (streq(wanted->path, "[vdso]"))
		return search_vdso(&search);
	if (wanted->path[0] != '/')
		return false;

	if (search_roots(&search, search.path) || search_held(&search) || search_process(&search) ||
	    search_containers(&search, search.path, false))
		return true;
	if (!report)
		return false;
	if (search_indexes(&search, "", "elf") || search_symfs(&search) ||
	    (wanted->id.build_id_len && search_containers(&search, search.path, true)) ||
	    search_debuginfod(&search, "debuginfod_find_executable"))
		return true;

	/* A copy has another inode, so without a build id there is only the user's word for it. */
	search.accepts = is_anything;
	if (*store->symfs && !wanted->id.build_id_len &&
	    search_try(&search, "%s%s", store->symfs, search.path)) {
		store_problem(store, wanted->path, "unchecked",
			      "the input has no build id for it, so the copy under --symfs is "
			      "taken on trust");
		return true;
	}
	report_failure(&search);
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

static bool is_debug_file(void *context, struct elf_file *file)
{
	struct search *search = context;

	if (!elf_file_dwarf(file, ".debug_info") &&
	    (search->needs_dwarf || !elf_file_table(file, SHT_SYMTAB, NULL)))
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

static bool search_container_index(struct search *search)
{
	const struct build_id_text id = build_id_format(&search->id);
	char path[PATH_MAX];

	snprintf(path, sizeof(path), DEBUG_ROOT "/.build-id/%.2s/%s.debug", id.s, id.s + 2);
	return search->id.build_id_len && search_containers(search, path, false);
}

bool locate_debug(struct store *store, const struct wanted *wanted, const struct elf_file *binary,
		  struct elf_file *ret)
{
	const char *link = NULL;
	struct search search;

	search_init(&search, store, wanted, ret);
	search_add_process(&search);
	search.id = binary->id;
	search.accepts = is_debug_file;
	search.needs_dwarf = elf_file_table(binary, SHT_SYMTAB, NULL) &&
			     !elf_file_section(binary, ".debug_info", NULL);
	if (section_data(elf_file_section(binary, ".gnu_debuglink", NULL)))
		link = dwelf_elf_gnu_debuglink(binary->elf, &search.crc);

	if (search_indexes(&search, ".debug", "debug") || (link && search_link(&search, link)) ||
	    search_symfs(&search) || search_container_index(&search) ||
	    search_debuginfod(&search, "debuginfod_find_debuginfo"))
		return true;

	/* A folder that cannot be searched, such as another user's root, may hold no such file. */
	if (*search.denied && access(search.denied, F_OK) == 0)
		store_problem(store, wanted->path, "denied",
			      "you have no permission to read its debug file %s; run as its owner "
			      "or root",
			      search.denied);
	return false;
}

bool locate_shared_debug(struct store *store, const struct wanted *wanted, const char *link,
			 const struct file_id *id, struct elf_file *ret)
{
	struct search search;

	search_init(&search, store, wanted, ret);
	search_add_process(&search);
	search.id = *id;
	search.accepts = has_build_id;

	return (link[0] == '/' ? search_roots(&search, link) : search_link(&search, link)) ||
	       search_indexes(&search, ".debug", "debug") || search_symfs(&search) ||
	       search_debuginfod(&search, "debuginfod_find_debuginfo");
}

bool locate_split(struct store *store, const struct wanted *wanted, const char *name,
		  const char *folder, bool (*accepts)(void *context, struct elf_file *file),
		  void *context)
{
	CLEANUP(elf_file_close) struct elf_file file = { 0 };
	struct search search;

	search_init(&search, store, wanted, &file);
	search_add_process(&search);
	search.accepts = accepts;
	search.context = context;

	for (size_t i = 0; i < search.n_roots; i++)
		if (search_try(&search, "%s%s/%s", search.roots[i],
			       name[0] != '/' && folder ? folder : "", name))
			return true;
	return search_link(&search, name) || search_link(&search, basename(name)) ||
	       search_list(&search, symfs_with_name(store, basename(name)));
}
