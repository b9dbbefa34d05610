// SPDX-License-Identifier: MIT
#include "preload/program.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#define SCRIPT_DEPTH_MAX 4
#define HEAD_BYTES 256 /* as much of a script as the kernel reads */
#define SHELL_LINE "#!/bin/sh"
#define GO_NOTE "\4\0\0\0Go\0" /* its type and name */
#define FOREIGN "is no 64-bit program for this system's glibc"

static const char *search_path(void)
{
	return getenv("PATH") ?: "/bin:/usr/bin";
}

size_t program_room(const char *name)
{
	return MIN(strlen(search_path()) + strlen(name) + 2, PATH_MAX);
}

const char *program_find(const char *name, char *room, size_t size)
{
	if (strchr(name, '/'))
		return name;
	for (const char *folder = search_path(), *end;; folder = end + 1) {
		const size_t len = strcspn(folder, ":");
		struct stat status;

		end = folder + len;
		*room = '\0';
		if (len + strlen(name) + 2 <= size)
			memcpy(stpcpy(mempcpy(room, folder, len), len ? "/" : ""), name,
			       strlen(name) + 1);
		if (!*end ||
		    (!access(room, X_OK) && !stat(room, &status) && S_ISREG(status.st_mode)))
			return room;
	}
}

/* System calls are made directly, since libc's would let the thread be cancelled. */
static bool read_at(long fd, uint64_t offset, void *to, size_t size)
{
	memset(to, 0, size);
	return syscall(SYS_pread64, fd, to, size, offset) > 0;
}

/* Go starts its children without libc, and a static program may, so neither could check them. */
static const char *elf_obstacle(long fd, struct file_identity linker)
{
	const char *obstacle = "is linked statically";
	char bytes[HEAD_BYTES + 1] = "";
	struct stat status;
	Elf64_Ehdr head;
	Elf64_Phdr part;

	if (!read_at(fd, 0, &head, sizeof(head)) || memcmp(head.e_ident, ELFMAG, SELFMAG) != 0 ||
	    head.e_ident[EI_CLASS] != ELFCLASS64 || head.e_machine != EM_X86_64)
		return FOREIGN;
	for (size_t i = 0; i < head.e_phnum; i++) {
		if (!read_at(fd, head.e_phoff + i * sizeof(part), &part, sizeof(part)) ||
		    (part.p_type != PT_INTERP && part.p_type != PT_NOTE) ||
		    !read_at(fd, part.p_offset, bytes, HEAD_BYTES))
			continue;
		if (part.p_type == PT_INTERP)
			obstacle = stat(bytes, &status) || status.st_dev != linker.device ||
						   status.st_ino != linker.inode
					   ? FOREIGN
					   : NULL;
		else if (memmem(bytes, HEAD_BYTES, GO_NOTE, sizeof(GO_NOTE)))
			return "is a Go program, whose objects do not come from malloc";
	}
	return obstacle;
}

static bool gains_privileges(const char *path, const struct stat *status)
{
	return ((status->st_mode & S_ISUID) && status->st_uid != getuid()) ||
	       ((status->st_mode & S_ISGID) && status->st_gid != getgid()) ||
	       (getuid() && getxattr(path, "security.capability", NULL, 0) > 0);
}

const char *program_obstacle(const char *path, struct file_identity linker)
{
	char line[HEAD_BYTES + 1] = "";

	for (int depth = 0; depth <= SCRIPT_DEPTH_MAX; depth++) {
		const char *obstacle;
		struct stat status;
		long fd = -1;

		if (!stat(path, &status) && S_ISREG(status.st_mode))
			fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
		if (fd < 0)
			return "cannot be read";
		obstacle = gains_privileges(path, &status) ? "is setuid, setgid or has capabilities"
							   : elf_obstacle(fd, linker);
		read_at(fd, 0, line, HEAD_BYTES);
		syscall(SYS_close, fd);
		/* execvp() gives text without #! to the shell. */
		if (!startswith(line, "#!") && !startswith(line, ELFMAG) &&
		    (strchr(line, '\n') || strlen(line) == HEAD_BYTES))
			memcpy(line, SHELL_LINE, sizeof(SHELL_LINE));
		if (!startswith(line, "#!"))
			return obstacle;
		path = line + 2 + strspn(line + 2, " \t");
		line[path - line + strcspn(path, " \t\n")] = '\0';
	}
	return FOREIGN;
}
