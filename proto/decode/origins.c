/* SPDX-License-Identifier: MIT */
#include "decode/origins.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/file.h"

#define MOUNTINFO_MAX MIB
#define ORIGINS_MAX (128 * KIB) /* bytes of their texts; the oldest make room */
#define REREAD_NS (100 * NS_PER_MS)

/* The fields of a line of mountinfo. */
struct mount {
	char *device, *root, *at, *type, *options;
};

/* Turns \040 and the like back into bytes. */
static char *unescape(char *text)
{
	char *to = text;

	for (const char *from = text; *from; to++) {
		const bool escaped = *from == '\\' && strspn(from + 1, "01234567") >= 3;

		*to = (char)(escaped ? (from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0')
				     : *from);
		from += escaped ? 4 : 1;
	}
	*to = 0;
	return text;
}

/* Takes the next line off *@text, which it cuts up. */
static bool mount_next(char **text, struct mount *ret)
{
	for (char *line; (line = strsep(text, "\n"));) {
		char *rest = strstr(line, " - "), *fields[5];

		for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
			fields[i] = strsep(&line, " ");
		if (!rest || !line || line > rest)
			continue;
		rest += strlen(" - ");
		*ret = (struct mount){ fields[2], unescape(fields[3]), unescape(fields[4]),
				       strsep(&rest, " ") };
		strsep(&rest, " ");
		ret->options = rest;
		return true;
	}
	return false;
}

/* The rest of @path from the slash after @folder; or NULL if it is not under that. */
static const char *path_under(const char *path, const char *folder)
{
	const char *rest = streq(folder, "/") ? path : startswith(path, folder);

	return rest && (*rest == '/' || !*rest) ? rest : NULL;
}

void origins_done(struct origins *origins)
{
	json_object_put(origins->all);
	buf_done(&origins->mounts);
}

static void origins_add(struct origins *origins, const char *at, const char *device,
			const char *folder)
{
	CLEANUP(freep) char *key = NULL;
	struct json_object *origin;

	if (!at || !folder || *folder != '/' || strlen(at) + strlen(folder) > PATH_MAX)
		return;
	key = strdup_printf("%s\n%.32s\n%s", at, device ?: "", folder);
	origins->all = origins->all ?: json_object_new_object();
	origins->bytes += json_has(origins->all, key) ? 0 : strlen(key) + 64;
	json_object_object_del(origins->all, key);
	origin = json_set(origins->all, key, json_object_new_object());
	json_set_string(origin, "at", at);
	json_set_string(origin, "device", device);
	json_set_string(origin, "folder", folder);

	json_object_object_foreach(origins->all, oldest, value) {
		(void)value;
		if (origins->bytes <= ORIGINS_MAX)
			break;
		origins->bytes -= strlen(oldest) + 64;
		json_object_object_del(origins->all, oldest);
	}
}

static void origins_add_mount(struct origins *origins, struct mount *mount)
{
	origins_add(origins, mount->at, mount->device, mount->root);
	if (!streq(mount->type, "overlay"))
		return;
	for (char *option; (option = strsep(&mount->options, ","));) {
		const char *name = strsep(&option, "=");

		if (!startswith(name, "lowerdir") && !streq(name, "upperdir"))
			continue;
		for (char *layer; (layer = strsep(&option, ":"));) {
			CLEANUP(freep)
			char *folder = strdup_printf("%s%s", unescape(layer),
						     streq(mount->root, "/") ? "" : mount->root);

			origins_add(origins, mount->at, NULL, *layer ? folder : NULL);
		}
	}
}

static bool has_mounts_of(uint32_t pid, const char *other)
{
	struct stat ours, theirs;
	char path[48];

	snprintf(path, sizeof(path), "/proc/%u/ns/mnt", pid);
	return stat(path, &ours) == 0 && stat(other, &theirs) == 0 && ours.st_ino == theirs.st_ino;
}

/* The mounts of the host need no origins, so they are not read. */
static bool origins_read(struct origins *origins, uint32_t pid)
{
	char path[48], root[PATH_MAX] = "";

	origins->pid = 0;
	origins->mounts.len = 0;
	snprintf(path, sizeof(path), "/proc/%u/root", pid);
	if (readlink(path, root, sizeof(root) - 1) > 1)
		origins_add(origins, "/", NULL, root);
	snprintf(path, sizeof(path), "/proc/%u/mountinfo", pid);
	if (!has_mounts_of(pid, "/proc/1/ns/mnt") &&
	    file_read(AT_FDCWD, path, MOUNTINFO_MAX, &origins->mounts) < 0)
		return false;
	origins->pid = pid;
	origins->read_at = now_ns();
	return true;
}

bool origins_learn(struct origins *origins, uint32_t pid, const char *path)
{
	CLEANUP(freep) char *copy = NULL;
	struct mount mount, best = { 0 };

	if ((pid != origins->pid || now_ns() - origins->read_at > REREAD_NS) &&
	    !origins_read(origins, pid))
		return false;
	copy = strdup(buf_string(&origins->mounts));
	for (char *text = copy; mount_next(&text, &mount);)
		if (path_under(path, mount.at) && (!best.at || strlen(mount.at) >= strlen(best.at)))
			best = mount;
	if (best.at)
		origins_add_mount(origins, &best);
	return true;
}

void origins_to_header(const struct origins *origins, struct json_object *header)
{
	struct json_object *list;

	if (!origins->all)
		return;
	list = json_set(header, "origins", json_object_new_array());
	json_object_object_foreach(origins->all, key, origin) {
		(void)key;
		json_append(list, json_object_get(origin));
	}
}

void origins_from_header(struct origins *origins, struct json_object *header)
{
	struct json_object *history = json_get(header, "history", json_type_object);

	json_get_long(json_get(history, "holds", json_type_object), "since_realtime_ns",
		      &origins->since);
	json_for_each(origin, json_get(header, "origins", json_type_array))
		origins_add(origins, json_get_string(origin, "at"),
			    json_get_string(origin, "device"), json_get_string(origin, "folder"));
}

bool origins_search(const struct origins *origins, const char *path,
		    bool (*try)(void *context, const char *place, bool in_layer), void *context)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	CLEANUP(freep) struct mount *ours = NULL;
	size_t n = 0;

	if (!origins->all || file_read(AT_FDCWD, "/proc/self/mountinfo", 64 * MIB, &text) < 0)
		return false;
	for (char *rest = (char *)buf_string(&text);
	     array_grow(&ours, n) >= 0 && mount_next(&rest, &ours[n]);)
		n++;

	json_object_object_foreach(origins->all, key, origin) {
		const char *rest = path_under(path, json_get_string(origin, "at"));
		const char *device = json_get_string(origin, "device");
		const char *folder = json_get_string(origin, "folder");
		char inside[2 * PATH_MAX], place[3 * PATH_MAX];

		(void)key;
		if (!rest)
			continue;
		snprintf(inside, sizeof(inside), "%s%s", streq(folder, "/") ? "" : folder, rest);
		if (!device && try(context, inside, true))
			return true;
		for (size_t i = 0; device && i < n; i++) {
			rest = streq(ours[i].device, device) ? path_under(inside, ours[i].root)
							     : NULL;
			if (rest && snprintf(place, sizeof(place), "%s%s", ours[i].at, rest) > 0 &&
			    try(context, place, false))
				return true;
		}
	}
	return false;
}
