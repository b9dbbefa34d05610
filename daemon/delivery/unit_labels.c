/* SPDX-License-Identifier: MIT */
/*
 * Outside user.slice, somebody other than root chooses a name in two places: in a cgroup that was
 * delegated to them, and as the instance of a template, which a socket's peer, a disk's label or a
 * rule of polkit can supply.
 */
#include "delivery/unit_labels.h"

#include <sys/stat.h>

#include "record/cgroup_names.h"

static bool has_suffix(const char *path, const char *suffix)
{
	const char *dot = strrchr(path, '.');

	return dot && streq(dot, suffix);
}

/* Whether nobody but root can have made the cgroups in @path. */
static bool only_root_writes(const char *root, const char *path)
{
	char folder[PATH_MAX];
	struct stat st;

	/* A file does not say who owned them. Any service but a container's may be a user's. */
	if (!root)
		return !has_suffix(path, ".service") || startswith(path, "/machine.slice/");
	if (snprintf(folder, sizeof(folder), "%s%s", root, path) >= (int)sizeof(folder))
		return false;
	/* A slice can go with its last unit. systemd delegates none. */
	if (lstat(folder, &st) < 0)
		return errno == ENOENT && has_suffix(path, ".slice");
	return st.st_uid == 0 && !(st.st_mode & (S_IWGRP | S_IWOTH));
}

void unit_labels_find(struct unit_labels *ret, const char *root, const char *path)
{
	struct cgroup_parts parts = { 0 };
	CLEANUP(buf_done) struct buf above = { 0 };
	char *instance;

	*ret = (struct unit_labels){ 0 };
	/* A path with ".." lies outside the daemon's cgroup namespace. */
	while (*path && !parts.container[0] && !startswith(path, "/..") &&
	       only_root_writes(root, buf_string(&above))) {
		const size_t len = 1 + strcspn(path + 1, "/");
		const bool had_unit = parts.unit[0];

		buf_add(&above, path, len);
		path += len;
		cgroup_parts_find(buf_string(&above), &parts);
		if (parts.container[0] || (parts.unit[0] && !had_unit)) {
			ret->cgroup.len = 0;
			buf_add(&ret->cgroup, above.data, above.len);
		}
	}

	instance = strchr(parts.unit, '@');
	if (instance) {
		const char *kind = strrchr(instance, '.');

		memmove(instance + 1, kind, strlen(kind) + 1);
	}
	buf_add_printable(&ret->unit, parts.unit);
	buf_add_printable(&ret->container, parts.container);
}

void unit_labels_done(struct unit_labels *labels)
{
	buf_done(&labels->unit);
	buf_done(&labels->container);
	buf_done(&labels->cgroup);
}
