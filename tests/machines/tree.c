/* SPDX-License-Identifier: MIT */
#include "tree.h"

#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/file.h"

struct tree {
	char root[32];
	char folder[128];
};

static int descriptions;

/* Early, since a daemon gives up the right to enter another user's home. */
__attribute__((constructor)) static void open_descriptions(void)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/tests/machines", getenv("DSD_SOURCE") ?: ".");
	descriptions = open(path, O_PATH | O_CLOEXEC);
}

static void tree_expand(struct tree *tree, const char *lines);

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

static void remove_all(const char *path)
{
	if (nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS))
		err(1, "cannot remove %s", path);
}

/* NOLINTNEXTLINE(misc-no-recursion): includes nest */
static void tree_include(struct tree *tree, const char *name, const char *suffix)
{
	CLEANUP(buf_done) struct buf text = { 0 };
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s%s", name, suffix);
	if (file_read(descriptions, path, MIB, &text) < 0)
		errx(1, "cannot read tests/machines/%s; set DSD_SOURCE", path);
	tree_expand(tree, buf_string(&text));
}

static void tree_write(const struct tree *tree, char *line)
{
	const char *name = strsep(&line, " "), *how = strsep(&line, " ");
	char path[PATH_MAX];
	FILE *file;

	if (!line)
		errx(1, "the line of %s has no value", name);
	snprintf(path, sizeof(path), "%s/%s/%s", tree->root, tree->folder, name);
	for (char *slash = path + strlen(tree->root); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
	file = fopen(path, streq(how, "+=") ? "ae" : "we");
	if (!file || fprintf(file, "%s\n", line) < 0 || fclose(file))
		err(1, "cannot write %s", path);
}

/* NOLINTNEXTLINE(misc-no-recursion): includes nest */
static void tree_expand(struct tree *tree, const char *lines)
{
	CLEANUP(freep) char *copy = strdup(lines);
	char *rest = copy, path[PATH_MAX];

	for (char *line; (line = strsep(&rest, "\n"));) {
		const char *pmu = startswith(line, "[pmu ");

		if (*line == '[') {
			line[strcspn(line, "]")] = '\0';
			snprintf(tree->folder, sizeof(tree->folder), "%s%s",
				 pmu ? "sys/bus/event_source/devices/" : "", pmu ?: line + 1);
		} else if (startswith(line, "include ")) {
			tree_include(tree, line + strlen("include "), "");
		} else if (startswith(line, "remove ")) {
			snprintf(path, sizeof(path), "%s/%s/%s", tree->root, tree->folder,
				 line + strlen("remove "));
			remove_all(path);
		} else if (*line && *line != '#') {
			tree_write(tree, line);
		}
	}
}

struct machine *tree_machine(const char *name, const char *changes)
{
	struct tree tree = { .root = "/tmp/dsd-machine-XXXXXX" };
	struct machine *machine;
	struct error error;

	if (!mkdtemp(tree.root))
		err(1, "cannot make %s", tree.root);
	tree_include(&tree, name, ".machine");
	tree_expand(&tree, changes ?: "");
	if (machine_new(&machine, tree.root, &error) < 0)
		errx(1, "%s", error.message);
	remove_all(tree.root);
	return machine;
}
