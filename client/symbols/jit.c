/* SPDX-License-Identifier: MIT */
/*
 * A map has no build id and lies in a folder that everyone can write to, so its owner and its age
 * are checked. Its lines have no times either. In a live stream, a line was written after the last
 * read that did not find it, and by the file's mtime at the read that did. Where two lines claim
 * one address, that often tells which was in force at a sample; if not, the address has no name.
 */
#include "symbols/jit.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>

#include "base/file.h"
#include "symbols/locate.h"

#define MAP_BYTES_MAX (256 * MIB)
#define LINE_BYTES_MAX (8 * KIB)
#define CODE_BYTES_MAX (64 * MIB)
#define LINKS_MAX (2 * MIB)
#define CHAIN_MAX 1024
#define ANCESTORS_MAX 8
#define CLOCK_SLACK (2 * NS_PER_S)

struct entry {
	struct span span;
	struct span written; /* when, as far as is known */
	const struct function *function; /* once it has been looked up */
	char name[];
};

/* Puts an entry on the chain of one of its pages, newest first. */
struct link {
	struct link *older;
	struct entry *entry;
};

struct jit {
	struct store *store;
	struct jit *parent;
	uint32_t refs, depth;
	uint32_t pid;
	char name[32];
	int fd;
	bool refused;
	uint64_t checked_at; /* all that was written before this time has been read; 0 for never */
	uint64_t offset; /* of the first byte that has not been parsed */
	bool in_long_line;
	struct span written; /* when the lines that are being read were */

	struct store entries; /* used for its memory alone */
	struct table pages;
	size_t n_links;
	struct table codes; /* by address */
};

/* What /proc says of a living process. */
struct owner {
	uint32_t uid, inner_pid;
	uint64_t started_at; /* by the wall clock */
};

struct jit *jit_new(struct store *store, uint32_t pid, struct jit *parent)
{
	struct jit *jit = malloc(sizeof(*jit));

	*jit = (struct jit){ .store = store, .refs = 1, .pid = pid, .fd = -1 };
	if (parent && parent->depth < ANCESTORS_MAX) {
		jit->parent = parent;
		jit->depth = parent->depth + 1;
		parent->refs++;
	}
	snprintf(jit->name, sizeof(jit->name), "/tmp/perf-%u.map", pid);
	return jit;
}

static void jit_forget(struct jit *jit)
{
	store_done(&jit->entries);
	table_done(&jit->pages);
	jit->entries = (struct store){ 0 };
	jit->n_links = jit->offset = 0;
	jit->in_long_line = false;
}

struct jit *jit_unref(struct jit *jit)
{
	if (!jit || --jit->refs)
		return NULL;
	jit_unref(jit->parent);
	jit_forget(jit);
	table_done(&jit->codes);
	closep(&jit->fd);
	free(jit);
	return NULL;
}

static void jit_refuse(struct jit *jit, const char *kind, const char *why)
{
	store_problem(jit->store, jit->name, kind, "%s", why);
	jit_forget(jit);
	closep(&jit->fd);
	jit->refused = true;
}

/* The last number on the line of /proc/PID/status that begins with @key. */
static bool status_number(const char *status, const char *key, uint32_t *ret)
{
	const char *line = strstr(status, key), *end = line ? strchr(line + 1, '\n') : NULL;
	const char *tab = end ? memrchr(line, '\t', (size_t)(end - line)) : NULL;

	if (tab)
		*ret = (uint32_t)strtoul(tab, NULL, 10);
	return tab;
}

static bool read_owner(uint32_t pid, struct owner *ret)
{
	const int start_time_field = 22;
	CLEANUP(buf_done) struct buf text = { 0 };
	const char *field;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%u/status", pid);
	if (file_read(AT_FDCWD, path, MIB, &text) < 0 ||
	    !status_number(buf_string(&text), "\nUid:", &ret->uid))
		return false;
	if (!status_number(buf_string(&text), "\nNStgid:", &ret->inner_pid))
		ret->inner_pid = pid;

	snprintf(path, sizeof(path), "/proc/%u/stat", pid);
	if (file_read(AT_FDCWD, path, MIB, &text) < 0)
		return false;
	field = strrchr(buf_string(&text), ')');
	for (int i = 2; field && i < start_time_field; i++)
		field = strchr(field + 1, ' ');
	if (field)
		ret->started_at =
			clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_BOOTTIME) +
			strtoull(field, NULL, 10) * (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK));
	return field;
}

static bool is_newer_than_recording(const struct jit *jit)
{
	const struct store *store = jit->store;
	struct statx stat;

	return store->recorded_at && statx(jit->fd, "", AT_EMPTY_PATH, STATX_BTIME, &stat) == 0 &&
	       (stat.stx_mask & STATX_BTIME) &&
	       (uint64_t)stat.stx_btime.tv_sec * NS_PER_S > store->recorded_at + CLOCK_SLACK;
}

static void jit_open(struct jit *jit)
{
	struct owner owner = { 0 };
	bool alive = jit->store->live && read_owner(jit->pid, &owner);
	char path[PATH_MAX];
	struct stat stat;
	bool copied = false;
	int fd = -EACCES;

	if (alive) {
		snprintf(path, sizeof(path), "/proc/%u/root/tmp/perf-%u.map",
			 process_living_thread(jit->pid), owner.inner_pid);
		fd = open_regular(path, O_NOFOLLOW, &stat);
	}
	if (fd == -EACCES || (fd == -ENOENT && owner.inner_pid == jit->pid)) {
		snprintf(path, sizeof(path), "%s%s", jit->store->symfs, jit->name);
		fd = open_regular(path, O_NOFOLLOW, &stat);
		copied = *jit->store->symfs && fd != -ENOENT;
		if (*jit->store->symfs && !copied)
			fd = open_regular(jit->name, O_NOFOLLOW, &stat);
	}
	if (fd < 0) {
		if (fd == -EACCES)
			jit_refuse(jit, "denied",
				   "you have no permission to read it; run as its owner or root");
		else if (fd != -ENOENT)
			jit_refuse(jit, "unreadable", elf_file_strerror(fd));
		return;
	}

	jit->fd = fd;
	if (stat.st_uid && stat.st_uid != geteuid() && stat.st_uid != owner.uid)
		jit_refuse(jit, "unchecked",
			   "it belongs to another user; if you trust it, make it yours with chown");
	else if (!copied && is_newer_than_recording(jit))
		jit_refuse(jit, "changed", "a later process with the same pid wrote it");
	else if (alive && timespec_ns(stat.st_mtim) + CLOCK_SLACK < owner.started_at)
		closep(&jit->fd); /* an earlier process left it, and this one may yet replace it */
}

static bool parse_hex(char **s, uint64_t *ret)
{
	if (!isxdigit((unsigned char)**s))
		return false;
	*ret = strtoull(*s, s, 16);
	if (**s != ' ')
		return false;
	*s += strspn(*s, " ");
	return true;
}

/* Skips a line that makes no sense. False if there is no room for more. */
static bool jit_add(struct jit *jit, char *line)
{
	struct entry *entry;
	uint64_t start, size;

	if (!parse_hex(&line, &start) || !parse_hex(&line, &size) || !*line || !size ||
	    size > CODE_BYTES_MAX || start + size < start)
		return true;

	entry = store_alloc(&jit->entries, sizeof(*entry) + strlen(line) + 1);
	entry->span = (struct span){ start, start + size };
	entry->written = jit->written;
	memcpy(entry->name, line, strlen(line));

	for (uint64_t page = start / PAGE_BYTES; page <= (start + size - 1) / PAGE_BYTES; page++) {
		struct link *link = store_alloc(&jit->entries, sizeof(*link));

		if (++jit->n_links > LINKS_MAX)
			return false;
		*link = (struct link){ table_get(&jit->pages, page), entry };
		table_put(&jit->pages, page, link);
	}
	return true;
}

/* Parses the whole lines up to @size. The last one may still be being written. */
static bool jit_read(struct jit *jit, uint64_t size)
{
	char block[LINE_BYTES_MAX];

	while (jit->offset < size) {
		ssize_t n = pread(jit->fd, block, sizeof(block), (off_t)jit->offset);
		char *line = block, *end;

		if (n <= 0)
			break;
		for (; (end = memchr(line, '\n', (size_t)(block + n - line))); line = end + 1) {
			*end = '\0';
			if (!jit->in_long_line && !jit_add(jit, line))
				return false;
			jit->in_long_line = false;
		}

		if (line == block && (size_t)n < sizeof(block))
			break;
		jit->in_long_line = line == block;
		jit->offset += (uint64_t)(line == block ? n : line - block);
	}
	return true;
}

static void jit_refresh(struct jit *jit)
{
	struct stat stat;

	jit->written = (struct span){ jit->checked_at, UINT64_MAX };
	jit->checked_at = now_ns();
	if (jit->fd >= 0 && jit->store->live && fstat(jit->fd, &stat) == 0 && !stat.st_nlink) {
		/* It was deleted. What it said holds until another takes its place. */
		int deleted = STEAL_FD(jit->fd);

		jit_open(jit);
		if (jit->fd < 0 && !jit->refused) {
			jit->fd = deleted;
		} else {
			close(deleted);
			jit_forget(jit);
		}
	} else if (jit->fd < 0) {
		jit_open(jit);
	}
	if (jit->fd < 0 || fstat(jit->fd, &stat) < 0)
		return;

	if (jit->store->live) {
		const uint64_t now = clock_ns(CLOCK_REALTIME), mtime = timespec_ns(stat.st_mtim);
		const uint64_t age = now - MIN(now, mtime), uptime = now_ns();

		jit->written.end = uptime - MIN(uptime, age);
	}
	if ((uint64_t)stat.st_size < jit->offset)
		jit_forget(jit);
	if ((uint64_t)stat.st_size > MAP_BYTES_MAX || !jit_read(jit, (uint64_t)stat.st_size))
		jit_refuse(jit, "unreadable",
			   "it is larger than 256 MiB or has over 2 million entries; restart the "
			   "program for a fresh one");
	if (!jit->store->live)
		closep(&jit->fd);
}

/* With a @time of 0, every line may have been in force. */
static struct entry *jit_find(const struct jit *jit, uint64_t address, uint64_t time)
{
	const struct link *link = table_get(&jit->pages, address / PAGE_BYTES);
	struct entry *found = NULL;

	for (int i = 0; link && i < CHAIN_MAX; link = link->older, i++) {
		if (!span_holds(&link->entry->span, address) ||
		    (time && time < link->entry->written.start))
			continue;
		if (found && !streq(found->name, link->entry->name)) {
			store_problem(
				jit->store, jit->name, "unchecked",
				"it gives some addresses to several functions, and those have "
				"no name%s",
				jit->store->live ? " just before they change"
						 : "; record with --symbols");
			return NULL;
		}
		found = found ?: link->entry;
		if (time && link->entry->written.end <= time)
			break;
	}
	return found;
}

static struct entry *jit_look_up(struct jit *jit, uint64_t address, uint64_t time, bool own)
{
	const bool live = jit->store->live;

	if (!jit->refused && (!jit->checked_at || (live && (!time || time >= jit->checked_at))))
		jit_refresh(jit);
	/* What a parent compiles after the fork does not replace the child's copy. */
	return jit_find(jit, address, own && live ? time ?: jit->checked_at : 0);
}

const struct code *jit_code(struct jit *jit, uint64_t address, uint64_t time, bool inherited)
{
	struct entry *entry = jit_look_up(jit, address, time, true);
	struct code *code;

	while (!entry && inherited && jit->parent) {
		jit = jit->parent;
		entry = jit_look_up(jit, address, time, false);
	}
	if (!entry)
		return NULL;
	/* A method that was compiled several times has several entries, and is one function. */
	if (!entry->function)
		entry->function = store_function(jit->store, store_text(jit->store, "[jit]"),
						 store_demangled(jit->store, entry->name));

	code = table_get(&jit->codes, address);
	if (code && code->function == entry->function)
		return code;
	code = store_put(jit->store, &jit->codes, address, sizeof(*code));
	*code = (struct code){ .function = entry->function, .address = address };
	return code;
}
