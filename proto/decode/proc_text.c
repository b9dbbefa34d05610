/* SPDX-License-Identifier: MIT */
#include "decode/proc_text.h"

#include "arch/arch.h"

/* Reads a number and the character after it, which must be @then; else clears *@at. */
static uint64_t maps_number(char **at, int base, char then)
{
	uint64_t value = *at ? strtoull(*at, at, base) : 0;

	*at = *at && **at == then ? *at + 1 : NULL;
	return value;
}

/* A newline is the one character that the kernel escapes there. */
static void maps_unescape(char *path)
{
	while ((path = strstr(path, "\\012"))) {
		*path++ = '\n';
		memmove(path, path + 3, strlen(path + 3) + 1);
	}
}

/* START-END rwxp OFFSET MAJOR:MINOR INODE PATH */
bool maps_parse_line(char *line, struct map_record *map)
{
	char *at = line;

	map->start = maps_number(&at, 16, '-');
	map->end = maps_number(&at, 16, ' ');
	if (!at || strnlen(at, 5) < 5)
		return false;
	map->prot = MAP_PROT_KNOWN | (at[0] == 'r' ? MAP_READ : 0) |
		    (at[1] == 'w' ? MAP_WRITE : 0) | (at[2] == 'x' ? MAP_EXEC : 0) |
		    (at[3] == 's' ? MAP_IS_SHARED : 0);
	at += 5;
	map->offset = maps_number(&at, 16, ' ');
	map->id.major = (uint32_t)maps_number(&at, 16, ':');
	map->id.minor = (uint32_t)maps_number(&at, 16, ' ');
	map->id.inode = maps_number(&at, 10, ' ');
	if (!at)
		return false;

	at += strspn(at, " ");
	maps_unescape(at);
	map->path = *at ? at : PATH_ANONYMOUS;
	return map->start < KERNEL_START; /* [vsyscall] is the kernel's */
}

/* ADDRESS TYPE NAME, and for a module a tab and its name. */
bool kallsyms_parse_line(char *line, struct kallsyms_line *ret)
{
	uint64_t address = 0;
	size_t len;

	/* strtoull() would take as long as all the rest. */
	for (; *line >= '0'; line++)
		address = address << 4 | (uint64_t)((*line & 0xf) + 9 * (*line > '9'));
	len = strcspn(line, "\t\n");
	if (len < 4)
		return false;

	*ret = (struct kallsyms_line){ address, strchr("tTwW", line[1]), line + 3, len - 3,
				       line[len] == '\t' ? line + len + 1 : NULL };
	line[len] = '\0';
	return true;
}
