/* SPDX-License-Identifier: MIT */
/* Tasks, mappings, losses and raw data. */
#include <limits.h>

#include "base/units.h"
#include "base/base64.h"
#include "record/parse_private.h"

/* Walks the members of an object that have one of `names` and are not null. */
struct members {
	struct parser *parser;
	const char *const *names;
	size_t n_names;
	bool opened;
	uint64_t seen;
};

#define MEMBERS(parser, names)                   \
	{                                        \
		parser, names, ARRAY_SIZE(names) \
	}

/* The index of the next member, whose value the caller takes; or -1 at the end. */
static int members_next(struct members *members)
{
	struct parser *parser = members->parser;
	struct scan *scan = &parser->scan;

	while (!scan->expected) {
		int i;

		parser->member = NULL;
		if (!(members->opened ? scan_more(scan, '}') : scan_open(scan, '{')))
			break;
		members->opened = true;

		i = scan_find(scan_key(scan), members->names, members->n_names);
		if (i >= 0 && scan_peek(scan) != 'n') {
			parser->member = members->names[i];
			members->seen |= BIT(i);
			return i;
		}
		scan_skip(scan);
	}
	return -1;
}

static void members_require(struct members *members, uint64_t wanted)
{
	if (wanted & ~members->seen)
		members->parser->missing = members->names[__builtin_ctzll(wanted & ~members->seen)];
}

static void refuse(struct scan *scan, char *value, const char *expected)
{
	scan->at = value;
	scan_fail(scan, expected);
}

static uint32_t take_id(struct scan *scan)
{
	char *start = scan->at;
	uint64_t value = scan_uint(scan);

	if (value > UINT32_MAX)
		refuse(scan, start, "a number below 2^32");
	return (uint32_t)value;
}

bool parse_task(struct parser *parser, struct task_record *task)
{
	enum {
		CHANGE,
		TIME,
		PID,
		TID,
		PPID,
		PTID,
		COMM,
		CGROUP
	};
	static const char *const names[] = { "change", "time", "pid",  "tid",
					     "ppid",   "ptid", "comm", "cgroup" };
	struct members members = MEMBERS(parser, names);
	struct scan *scan = &parser->scan;
	int change = TASK_PRESENT;

	*task = (struct task_record){ .cgroup = "" };
	for (int member; (member = members_next(&members)) >= 0;) {
		if (member == CHANGE)
			change = scan_find(scan_string(scan), task_change_names, TASK_CHANGE_COUNT);
		else if (member == TIME)
			task->time = scan_uint(scan);
		else if (member == PID)
			task->pid = take_id(scan);
		else if (member == TID)
			task->tid = take_id(scan);
		else if (member == PPID)
			task->ppid = take_id(scan);
		else if (member == PTID)
			task->ptid = take_id(scan);
		else if (member == CGROUP)
			task->cgroup = scan_string(scan).s;
		else
			task->comm = scan_string(scan).s;
	}
	if (change < 0)
		return false;

	task->change = change;
	members_require(&members, BIT(CHANGE) | BIT(PID) | BIT(TID) |
					  (change == TASK_FORK ? BIT(PPID) | BIT(PTID) : 0));
	return true;
}

static uint32_t take_prot(struct scan *scan)
{
	char *start = scan->at;
	struct scan_string prot = scan_string(scan);
	uint32_t bits = MAP_PROT_KNOWN;
	bool valid = prot.len == 4;

	for (size_t i = 0; valid && i < 4; i++) {
		static const uint32_t flags[] = { MAP_READ, MAP_WRITE, MAP_EXEC, MAP_IS_SHARED };

		if (prot.s[i] == "rwxs"[i])
			bits |= flags[i];
		else
			valid = prot.s[i] == "---p"[i];
	}
	if (!valid)
		refuse(scan, start, "permissions such as \"r-xp\"");
	return bits;
}

static void take_build_id(struct scan *scan, struct file_id *id)
{
	char *start = scan->at;
	struct scan_string hex = scan_string(scan);
	const unsigned char *digits = (const void *)hex.s;

	if (hex.len % 2 || hex.len / 2 > BUILD_ID_MAX ||
	    hex.s[strspn(hex.s, "0123456789abcdefABCDEF")]) {
		refuse(scan, start, "up to 20 bytes in hex");
		return;
	}
	id->build_id_len = (uint8_t)(hex.len / 2);
	for (size_t i = 0; i < id->build_id_len; i++, digits += 2)
		id->build_id[i] = (uint8_t)((scan_hex_digits[digits[0]] - 1) << 4 |
					    (scan_hex_digits[digits[1]] - 1));
}

static void take_device(struct scan *scan, struct file_id *id)
{
	char *start = scan->at, *colon;
	const char *device = scan_string(scan).s;
	uint64_t major, minor;

	colon = strchr(device, ':');
	if (colon)
		*colon = '\0';
	if (!colon || parse_uint(device, "", &major, NULL) < 0 ||
	    parse_uint(colon + 1, "", &minor, NULL) < 0 || (major | minor) > UINT32_MAX) {
		refuse(scan, start, "a device such as \"8:1\"");
		return;
	}
	id->major = (uint32_t)major;
	id->minor = (uint32_t)minor;
}

static uint64_t take_large_number(struct scan *scan)
{
	char *start = scan->at;
	uint64_t number = 0;

	if (scan_peek(scan) != '"')
		return scan_uint(scan);
	if (parse_uint(scan_string(scan).s, "", &number, NULL) < 0)
		refuse(scan, start, "a number in a string");
	return number;
}

bool parse_map(struct parser *parser, struct map_record *map)
{
	enum {
		TIME,
		PID,
		START,
		END,
		OFFSET,
		PROT,
		PATH,
		BUILD_ID,
		DEVICE,
		FROM,
		MTIME,
		INODE
	};
	static const char *const names[] = {
		"time", "pid",	    "start",  "end",  "offset", "prot",
		"path", "build_id", "device", "from", "mtime",	"inode"
	};
	struct members members = MEMBERS(parser, names);
	struct scan *scan = &parser->scan;

	*map = (struct map_record){ .pid = KERNEL_PID };
	for (int member; (member = members_next(&members)) >= 0;) {
		if (member == TIME)
			map->time = scan_uint(scan);
		else if (member == PID)
			map->pid = take_id(scan);
		else if (member == START)
			map->start = scan_hex(scan);
		else if (member == END)
			map->end = scan_hex(scan);
		else if (member == OFFSET)
			map->offset = scan_hex(scan);
		else if (member == PROT)
			map->prot = take_prot(scan);
		else if (member == PATH)
			map->path = scan_string(scan).s;
		else if (member == BUILD_ID)
			take_build_id(scan, &map->id);
		else if (member == DEVICE)
			take_device(scan, &map->id);
		else if (member == FROM)
			map->from = scan_hex(scan);
		else if (member == MTIME)
			map->id.mtime = take_large_number(scan);
		else
			map->id.inode = take_large_number(scan);
	}
	members_require(&members, BIT(START) | BIT(END) | BIT(OFFSET) | BIT(PATH));
	return true;
}

bool parse_lost(struct parser *parser, struct lost_record *lost)
{
	enum {
		GEN,
		TIME,
		CPU,
		STAGE,
		COUNT
	};
	static const char *const names[] = { "gen", "time", "cpu", "stage", "count" };
	struct members members = MEMBERS(parser, names);
	struct scan *scan = &parser->scan;
	int stage = STAGE_HARDWARE;

	*lost = (struct lost_record){ .cpu = -1 };
	for (int member; (member = members_next(&members)) >= 0;) {
		char *start = scan->at;

		if (member == GEN)
			lost->gen = scan_uint(scan);
		else if (member == TIME)
			lost->time = scan_uint(scan);
		else if (member == COUNT)
			lost->count = scan_uint(scan);
		else if (member == CPU && (lost->cpu = (int)take_id(scan)) < 0)
			refuse(scan, start, "a number below 2^31");
		/* To skip a loss would hide it, so here an unknown word is an error. */
		else if (member == STAGE &&
			 (stage = scan_find(scan_string(scan), stage_names, STAGE_COUNT)) < 0)
			refuse(scan, start, "\"hardware\", \"kernel\" or \"client\"");
	}
	lost->stage = MAX(stage, 0);
	members_require(&members, BIT(STAGE));
	return true;
}

bool parse_raw(struct parser *parser, struct raw_record *raw)
{
	static const char *const names[] = { "data" };
	struct members members = MEMBERS(parser, names);
	struct scan *scan = &parser->scan;

	while (members_next(&members) >= 0) {
		char *start = scan->at;
		struct scan_string data = scan_string(scan);

		*raw = (struct raw_record){ data.s,
					    (size_t)base64_decode((char *)data.s, data.len) };
		if (raw->len > RAW_RECORD_MAX)
			refuse(scan, start, "up to 256 KiB in base64");
	}
	members_require(&members, BIT(0));
	return true;
}
