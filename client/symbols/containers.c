/* SPDX-License-Identifier: MIT */
#include "symbols/containers.h"

#include <sys/stat.h>

/* Where Docker, Podman and CRI-O, containerd and systemd-nspawn unpack their images. */
static const char *const image_folders[] = {
	"/var/lib/docker/overlay2/*/diff",
	"~/.local/share/docker/overlay2/*/diff",
	"/var/lib/containers/storage/overlay/*/diff",
	"~/.local/share/containers/storage/overlay/*/diff",
	"/var/lib/containerd/io.containerd.snapshotter.v1.*/snapshots/*/fs",
	"/var/lib/rancher/*/agent/containerd/io.containerd.snapshotter.v1.*/snapshots/*/fs",
	"/var/lib/machines/*",
};

/* One process for each mount namespace. */
static void add_running(glob_t *roots)
{
	CLEANUP(globfree) glob_t links = { 0 };
	CLEANUP(table_done) struct table seen = { 0 };

	glob("/proc/[1-9]*/ns/mnt", GLOB_NOSORT, NULL, &links);
	for (size_t i = 0; i < links.gl_pathc; i++) {
		struct stat namespace;
		char root[48];

		if (stat(links.gl_pathv[i], &namespace) < 0 || table_get(&seen, namespace.st_ino))
			continue;
		table_put(&seen, namespace.st_ino, roots);
		snprintf(root, sizeof(root), "%.*sroot",
			 (int)(strlen(links.gl_pathv[i]) - strlen("ns/mnt")), links.gl_pathv[i]);
		glob(root, GLOB_APPEND, NULL, roots);
	}
}

const glob_t *container_roots(struct store *store)
{
	glob_t *roots = &store->container_roots;

	if (store->has_container_roots)
		return roots;
	store->has_container_roots = true;
	for (size_t i = 0; i < ARRAY_SIZE(image_folders); i++)
		glob(image_folders[i], GLOB_TILDE | GLOB_NOSORT | (i ? GLOB_APPEND : 0), NULL,
		     roots);
	add_running(roots);
	return roots;
}
