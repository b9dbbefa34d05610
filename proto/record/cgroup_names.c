/* SPDX-License-Identifier: MIT */
/*
 * Where units or containers are nested, the outermost counts. That is the one that the machine's
 * own systemctl or container manager knows, and what runs inside cannot choose its name.
 */
#include "record/cgroup_names.h"

#include <ctype.h>

#include "record/fields.h"

#define ID_LENGTH 64
#define UNIT_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789:-_.\\@"

/* Copies the next component of *@path, if there is one. */
static bool next_component(const char **path, char ret[static NAME_MAX + 1])
{
	const char *start = *path + strspn(*path, "/");
	const size_t len = strcspn(start, "/");

	*path = start + len;
	*(char *)mempcpy(ret, start, len <= NAME_MAX ? len : 0) = '\0';
	return len;
}

/* The length of @name without @suffix; or 0 if it has another, or nothing before it. */
static size_t stem_length(const char *name, const char *suffix)
{
	const size_t len = strlen(name), n = strlen(suffix);

	return len > n && streq(name + len - n, suffix) ? len - n : 0;
}

static bool is_unit(const char *name)
{
	static const char *const kinds[] = { ".service", ".scope", ".socket", ".mount", ".swap" };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (stem_length(name, kinds[i]))
			return !name[strspn(name, UNIT_CHARACTERS)];
	return false;
}

/* systemd has only slices above a unit, and puts _ before a name that the kernel might use. */
static void find_unit(const char *path, char ret[static NAME_MAX + 1])
{
	char name[NAME_MAX + 1];

	while (next_component(&path, name) && stem_length(name, ".slice"))
		continue;
	snprintf(ret, NAME_MAX + 1, "%s", is_unit(name) ? name + (name[0] == '_') : "");
}

/* The id of an OCI runtime's container. Monitors, such as crio-conmon-ID, are not in it. */
static bool find_id(const char *name, char ret[static NAME_MAX + 1])
{
	static const char *const prefixes[] = { "",	 "docker-",	    "cri-containerd-",
						"crio-", "nerdctl-",	    "libpod-",
						"moby-", "libpod-payload-", "containerd-" };
	const size_t len = stem_length(name, ".scope") ?: strlen(name);
	const char *id = name + len - MIN(len, ID_LENGTH);
	/* SLICE:RUNTIME:ID is what becomes of a path for the systemd driver under cgroupfs. */
	bool known = id > name && id[-1] == ':';

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		known |= startswith(name, prefixes[i]) == id;
	if (!known || strspn(id, "0123456789abcdef") != ID_LENGTH)
		return false;
	*(char *)mempcpy(ret, id, ID_LENGTH) = '\0';
	return true;
}

/* The machine's name in a unit of systemd-nspawn, with \x2d and the like undone. */
static bool find_machine(const char *unit, char ret[static NAME_MAX + 1])
{
	const char *name = startswith(unit, "systemd-nspawn@") ?: startswith(unit, "machine-");
	const char *end = strrchr(unit, '.');

	if (!is_unit(unit))
		return false;
	for (name = name ?: unit; name < end; name++) {
		if (startswith(name, "\\x") && isxdigit(name[2]) && isxdigit(name[3])) {
			*ret++ = (char)strtoul((char[]){ name[2], name[3], '\0' }, NULL, 16);
			name += 3;
		} else {
			*ret++ = *name;
		}
	}
	*ret = '\0';
	return true;
}

static void find_container(const char *path, char ret[static NAME_MAX + 1])
{
	const bool machines = startswith(path, "/machine.slice/");
	const bool old_lxc = startswith(path, "/lxc/") || startswith(path, "/lxc.payload/");
	char names[2][NAME_MAX + 1] = { "", "" };

	ret[0] = '\0';
	for (size_t depth = 0; next_component(&path, names[depth % 2]); depth++) {
		const char *name = names[depth % 2], *parent = names[(depth + 1) % 2];
		const char *lxc = old_lxc && depth ? name : startswith(name, "lxc.payload.");

		if (lxc)
			snprintf(ret, NAME_MAX + 1, "%s", lxc);
		if (lxc || find_id(name, ret) ||
		    (machines && streq(name, "payload") && find_machine(parent, ret)))
			return;
	}
}

void cgroup_parts_find(const char *path, struct cgroup_parts *ret)
{
	find_unit(path, ret->unit);
	find_container(path, ret->container);
}

static struct text *hold_text(struct text_pool *texts, const char *s)
{
	return *s ? text_ref(text_pool_get(texts, s, strlen(s))) : NULL;
}

struct cgroup_names *cgroup_pool_get(struct table *pool, struct text_pool *texts, const char *path)
{
	CLEANUP(text_unrefp) struct text *text = hold_text(texts, path);
	struct cgroup_names *names =
		text ? table_ensure(pool, (uintptr_t)text, sizeof(*names)) : NULL;
	struct cgroup_parts parts;

	if (!names || names->refs++)
		return names;
	cgroup_parts_find(path, &parts);
	*names = (struct cgroup_names){
		.path = STEAL(text),
		.unit = hold_text(texts, parts.unit),
		.container = hold_text(texts, parts.container),
		.refs = 1,
	};
	names->has = HAS(CGROUP) | (names->unit ? HAS(UNIT) : 0) |
		     (names->container ? HAS(CONTAINER) : 0);
	return names;
}

void cgroup_pool_put(struct table *pool, struct cgroup_names *names)
{
	if (!names || --names->refs)
		return;
	table_remove(pool, (uintptr_t)names->path);
	if (!pool->count)
		table_done(pool);
	text_unref(names->path);
	text_unref(names->unit);
	text_unref(names->container);
	free(names);
}
