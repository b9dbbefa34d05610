/* SPDX-License-Identifier: MIT */
/*
 * The kernel's own lines of /proc/kallsyms, "ADDRESS TYPE NAME", come by address. Few are needed,
 * so they are searched as text. Modules and BPF programs follow, but they come and go, so today's
 * table says nothing about their past.
 */
#include "symbols/kallsyms.h"

#include <fcntl.h>

#include "base/file.h"
#include "decode/proc_text.h"
#include "symbols/elf_file.h"

#define PERF_KERNEL_NAME "[kernel.kallsyms]"
#define READ_SIZE (8 * KIB)

struct kallsyms {
	struct store *store;
	struct file_id id;
	struct span text;
	char anchor[32]; /* how the line of the symbol ends whose address perf noted, */
	uint64_t anchor_address; /* and that address */
	bool tried;
	int fd; /* while there is more to read */
	struct buf lines;
	size_t whole; /* the length of the whole lines among those */
	struct table functions; /* by their address */
	struct table codes; /* by address */
};

struct kallsyms *kallsyms_new(struct store *store, const struct map_record *map)
{
	const char *anchor = startswith(map->path, PERF_KERNEL_NAME);
	struct kallsyms *kallsyms;

	if (!anchor && !streq(map->path, "[kernel]"))
		return NULL;
	kallsyms = malloc(sizeof(*kallsyms));
	*kallsyms = (struct kallsyms){
		.store = store,
		.id = map->id,
		.fd = -1,
		.text = { map->start, map->end },
		.anchor_address = map->offset ?: map->start,
	};
	snprintf(kallsyms->anchor, sizeof(kallsyms->anchor), " %s\n",
		 anchor && *anchor ? anchor : "_text");
	return kallsyms;
}

struct kallsyms *kallsyms_free(struct kallsyms *kallsyms)
{
	if (!kallsyms)
		return NULL;
	closep(&kallsyms->fd);
	buf_done(&kallsyms->lines);
	table_done(&kallsyms->functions);
	table_done(&kallsyms->codes);
	free(kallsyms);
	return NULL;
}

static bool is_running_kernel(const struct file_id *id)
{
	CLEANUP(buf_done) struct buf notes = { 0 };
	struct file_id running = { 0 };

	if (file_read(AT_FDCWD, "/sys/kernel/notes", MIB, &notes) == 0)
		build_id_from_notes(notes.data, notes.len, 4, &running);
	return build_id_equal(id, &running);
}

/* Where the line begins that holds the byte @at. */
static size_t line_start(const struct kallsyms *kallsyms, size_t at)
{
	const char *newline = memrchr(kallsyms->lines.data, '\n', at);

	return newline ? (size_t)(newline + 1 - kallsyms->lines.data) : 0;
}

static uint64_t line_address(const struct kallsyms *kallsyms, size_t at)
{
	return strtoull(kallsyms->lines.data + line_start(kallsyms, at), NULL, 16);
}

/* The kernel is slow to write the table, so it is read only as far as needed. */
static void read_more(struct kallsyms *kallsyms)
{
	struct buf *lines = &kallsyms->lines;
	char *to = buf_reserve(lines, READ_SIZE);
	const ssize_t n = TEMP_FAILURE_RETRY(read(kallsyms->fd, to, READ_SIZE));
	const char *end =
		n > 0 ? memchr(to, '\t', (size_t)n) : to; /* a module's name follows a tab */

	buf_commit(lines, end ?: to + n);
	kallsyms->whole = line_start(kallsyms, lines->len);
	if (end)
		closep(&kallsyms->fd);
}

static bool is_anchored(struct kallsyms *kallsyms)
{
	while (kallsyms->fd >= 0) {
		const size_t seen = kallsyms->whole;
		const char *found;

		read_more(kallsyms);
		found = memmem(kallsyms->lines.data + seen, kallsyms->whole - seen,
			       kallsyms->anchor, strlen(kallsyms->anchor));
		if (found)
			return kallsyms->anchor_address &&
			       line_address(kallsyms, (size_t)(found - kallsyms->lines.data)) ==
				       kallsyms->anchor_address;
	}
	return false;
}

static void kallsyms_load(struct kallsyms *kallsyms)
{
	struct store *store = kallsyms->store;

	kallsyms->tried = true;
	if (kallsyms->id.build_id_len ? !is_running_kernel(&kallsyms->id) : !store->same_release) {
		store_problem(store, "[kernel]", "changed",
			      "the input is not of the running kernel; read it on the machine that "
			      "made it");
		return;
	}
	kallsyms->fd = open("/proc/kallsyms", O_RDONLY | O_CLOEXEC);
	if (!is_anchored(kallsyms)) {
		closep(&kallsyms->fd);
		kallsyms->whole = 0;
		store_problem(store, "[kernel]", "unreadable",
			      "/proc/kallsyms hides its addresses, or they have moved with a "
			      "reboot; try as root");
	} else if (!kallsyms->id.build_id_len) {
		store_problem(store, "[kernel]", "unchecked",
			      "the input has no build id for it, so the running kernel is used, "
			      "which has its release and its address");
	}
}

/* The start of the first line above @address; `whole` if there is none. */
static size_t first_line_above(struct kallsyms *kallsyms, uint64_t address)
{
	size_t low = 0, high;

	while (kallsyms->fd >= 0 && line_address(kallsyms, kallsyms->whole - 1) <= address)
		read_more(kallsyms);
	for (high = kallsyms->whole; low < high;) {
		const size_t middle = low + (high - low) / 2;

		if (line_address(kallsyms, middle) <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* A function ends at the next symbol of any type. Of aliases, perf shows the last. */
static const struct function *find_function(struct kallsyms *kallsyms, uint64_t address)
{
	size_t at = first_line_above(kallsyms, address);
	const struct function *function;
	struct span span;

	if (!at || at == kallsyms->whole)
		return NULL;
	span = (struct span){ line_address(kallsyms, at - 1), line_address(kallsyms, at) };
	function = table_get(&kallsyms->functions, span.start);
	while (!function && at && line_address(kallsyms, at - 1) == span.start) {
		const size_t end = at;
		CLEANUP(freep) char *text = NULL;
		struct kallsyms_line line;

		at = line_start(kallsyms, end - 1);
		text = strndup(kallsyms->lines.data + at, end - at);
		if (kallsyms_parse_line(text, &line) && line.is_code) {
			function = store_symbol(kallsyms->store, "[kernel]", line.name, span);
			table_put(&kallsyms->functions, span.start, (void *)function);
		}
	}
	return function;
}

const struct code *kallsyms_code(struct kallsyms *kallsyms, uint64_t address)
{
	struct code *code = table_get(&kallsyms->codes, address);
	const struct function *function;

	if (code || !span_holds(&kallsyms->text, address))
		return code;
	if (!kallsyms->tried)
		kallsyms_load(kallsyms);
	function = find_function(kallsyms, address);
	if (!function)
		return NULL;
	code = store_put(kallsyms->store, &kallsyms->codes, address, sizeof(*code));
	*code = (struct code){ .function = function, .address = address };
	return code;
}
