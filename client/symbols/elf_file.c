/* SPDX-License-Identifier: MIT */
#include "symbols/elf_file.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "base/file.h"

#define NOTES_BYTES_MAX (4 * KIB)
#define NOTE_RUNS_MAX 16

int open_regular(const char *path, int flags, struct stat *ret_stat)
{
	CLEANUP(closep) int fd = -1;

	if (fstatat(AT_FDCWD, path, ret_stat, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0) < 0)
		return -errno;
	if (!S_ISREG(ret_stat->st_mode))
		return -EMEDIUMTYPE;

	fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | flags);
	if (fd < 0 || fstat(fd, ret_stat) < 0)
		return -errno;
	return S_ISREG(ret_stat->st_mode) ? STEAL_FD(fd) : -EMEDIUMTYPE;
}

const char *elf_file_strerror(int code)
{
	switch (code) {
	case -EMEDIUMTYPE:
		return "it is not a regular file";
	case -ENOEXEC:
		return "it is not an ELF file, or a corrupt one";
	case -EFBIG:
		return "one of its tables is larger than 256 MiB";
	default:
		return strerror(-code);
	}
}

void build_id_from_notes(const void *notes, size_t size, size_t align, struct file_id *id)
{
	const char *bytes = notes;
	Elf64_Nhdr note;

	for (size_t at = 0; at + sizeof(note) <= size;) {
		size_t name = at + sizeof(note), value;

		memcpy(&note, bytes + at, sizeof(note));
		value = (name + note.n_namesz + align - 1) & ~(align - 1);
		if (value + note.n_descsz > size)
			return;
		if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof("GNU") &&
		    !memcmp(bytes + name, "GNU", sizeof("GNU"))) {
			id->build_id_len = (uint8_t)MIN(note.n_descsz, BUILD_ID_MAX);
			memcpy(id->build_id, bytes + value, id->build_id_len);
			return;
		}
		at = (value + note.n_descsz + align - 1) & ~(align - 1);
	}
}

static void read_notes(struct elf_file *file, uint64_t offset, uint64_t size, uint64_t align)
{
	char notes[NOTES_BYTES_MAX];
	ssize_t n = pread(file->fd, notes, MIN(size, sizeof(notes)), (off_t)offset);

	if (n > 0)
		build_id_from_notes(notes, (size_t)n, align == 8 ? 8 : 4, &file->id);
}

/* Sections first: the program headers of a separate debug file describe another file. */
static void read_build_id(struct elf_file *file)
{
	int runs = 0;
	GElf_Shdr section;
	GElf_Phdr segment;

	for (Elf_Scn *scn = NULL; !file->id.build_id_len && (scn = elf_nextscn(file->elf, scn));)
		if (gelf_getshdr(scn, &section) && section.sh_type == SHT_NOTE &&
		    runs++ < NOTE_RUNS_MAX)
			read_notes(file, section.sh_offset, section.sh_size, section.sh_addralign);

	runs = 0;
	for (int i = 0; !file->id.build_id_len && gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_NOTE && runs++ < NOTE_RUNS_MAX)
			read_notes(file, segment.p_offset, segment.p_filesz, segment.p_align);
}

/* libelf allocates for every header at once, and extended counts go up to 2^32. */
static bool header_is_sane(int fd)
{
	union {
		Elf32_Ehdr narrow;
		Elf64_Ehdr wide;
	} h;

	if (pread(fd, &h, sizeof(h), 0) != sizeof(h) ||
	    memcmp(h.wide.e_ident, ELFMAG, SELFMAG) != 0 || h.wide.e_ident[EI_DATA] != ELFDATA2LSB)
		return false;
	if (h.wide.e_ident[EI_CLASS] == ELFCLASS32)
		return h.narrow.e_phnum != PN_XNUM && (h.narrow.e_shnum || !h.narrow.e_shoff);
	return h.wide.e_phnum != PN_XNUM && (h.wide.e_shnum || !h.wide.e_shoff);
}

/* libelf reads these whole, and inflates them, as soon as one entry is asked for. */
static int check_tables(Elf *elf)
{
	uint64_t strings = 0;
	GElf_Shdr header;

	for (Elf_Scn *scn = NULL; (scn = elf_nextscn(elf, scn));) {
		if (!gelf_getshdr(scn, &header))
			return -ENOEXEC;
		if (header.sh_type != SHT_STRTAB && header.sh_type != SHT_SYMTAB &&
		    header.sh_type != SHT_DYNSYM && header.sh_type != SHT_GROUP)
			continue;
		if (header.sh_flags & SHF_COMPRESSED)
			return -ENOEXEC;
		strings += header.sh_type == SHT_STRTAB ? header.sh_size : 0;
		if (header.sh_size > SECTION_BYTES_MAX || strings > 2 * SECTION_BYTES_MAX)
			return -EFBIG;
	}
	return 0;
}

int elf_file_adopt(struct elf_file *ret, int fd)
{
	struct elf_file file = { .fd = fd };
	int r;

	elf_version(EV_CURRENT);
	if (header_is_sane(fd))
		file.elf = elf_begin(fd, ELF_C_READ, NULL);
	r = file.elf && elf_kind(file.elf) == ELF_K_ELF ? check_tables(file.elf) : -ENOEXEC;
	if (r < 0) {
		elf_end(file.elf);
		close(fd);
		return r;
	}

	read_build_id(&file);
	*ret = file;
	return 0;
}

int elf_file_open(struct elf_file *ret, const char *path)
{
	struct stat status;
	const int fd = open_regular(path, 0, &status), r = fd < 0 ? fd : elf_file_adopt(ret, fd);

	if (r < 0)
		return r;
	ret->stat = status;
	ret->id.inode = status.st_ino;
	ret->id.major = major(status.st_dev);
	ret->id.minor = minor(status.st_dev);
	return 0;
}

int elf_file_open_vdso(struct elf_file *ret)
{
	const Elf64_Ehdr *image = (const void *)getauxval(AT_SYSINFO_EHDR);
	CLEANUP(closep) int fd = -1;
	int r;

	if (!image)
		return -ENOENT;
	fd = memfd_create("vdso", MFD_CLOEXEC);
	if (fd < 0)
		return -errno;

	/* The section headers come last. */
	r = file_write_all(fd, image, image->e_shoff + (size_t)image->e_shnum * image->e_shentsize);
	return r < 0 ? r : elf_file_adopt(ret, STEAL_FD(fd));
}

void elf_file_detach(struct elf_file *file)
{
	if (!file->elf)
		return;
	elf_cntl(file->elf, ELF_C_FDDONE);
	closep(&file->fd);
}

void elf_file_close(struct elf_file *file)
{
	elf_file_detach(file);
	elf_end(STEAL(file->elf));
	while (file->n_inflated)
		free(file->inflated[--file->n_inflated]);
	free(STEAL(file->inflated));
}

const char *elf_file_section_name(const struct elf_file *file, Elf_Scn *scn, GElf_Shdr *ret_header)
{
	size_t names;

	if (!gelf_getshdr(scn, ret_header) || ret_header->sh_type == SHT_NOBITS ||
	    elf_getshdrstrndx(file->elf, &names) < 0)
		return "";
	return elf_strptr(file->elf, names, ret_header->sh_name) ?: "";
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *ret_header)
{
	for (Elf_Scn *scn = NULL; file->elf && (scn = elf_nextscn(file->elf, scn));)
		if (streq(elf_file_section_name(file, scn, ret_header ?: &(GElf_Shdr){ 0 }), name))
			return scn;
	return NULL;
}

Elf_Scn *elf_file_dwarf(const struct elf_file *file, const char *name)
{
	char packed[32];

	snprintf(packed, sizeof(packed), ".z%s", name + 1);
	return elf_file_section(file, name, NULL) ?: elf_file_section(file, packed, NULL);
}

Elf_Scn *elf_file_table(const struct elf_file *file, uint32_t type, GElf_Shdr *ret_header)
{
	ret_header = ret_header ?: &(GElf_Shdr){ 0 };
	for (Elf_Scn *scn = NULL; file->elf && (scn = elf_nextscn(file->elf, scn));)
		if (gelf_getshdr(scn, ret_header) && ret_header->sh_type == type)
			return scn;
	return NULL;
}

Elf_Data *section_data(Elf_Scn *section)
{
	GElf_Shdr header;
	Elf_Data *data;

	if (!section || !gelf_getshdr(section, &header) || header.sh_size > SECTION_BYTES_MAX)
		return NULL;
	data = elf_getdata(section, NULL);
	return data && data->d_buf ? data : NULL;
}

bool elf_file_strings_end(const struct elf_file *file)
{
	GElf_Shdr header;

	for (Elf_Scn *scn = NULL; (scn = elf_nextscn(file->elf, scn));) {
		const char *name = elf_file_section_name(file, scn, &header);
		const Elf_Data *data;

		if (!strstr(name, "debug") || !strstr(name, "_str") || strstr(name, "_offsets"))
			continue;
		data = elf_getdata(scn, NULL);
		if (data && data->d_buf && data->d_size && ((char *)data->d_buf)[data->d_size - 1])
			return false;
	}
	return true;
}

void elf_file_hide_unused_dwarf(const struct elf_file *file, bool keep_locations)
{
	static const char *const unused[] = {
		".debug_loc",	  ".debug_loclists", ".debug_macro",
		".debug_macinfo", ".debug_pubnames", ".debug_pubtypes"
	};
	GElf_Shdr header;

	for (size_t i = 0; i < ARRAY_SIZE(unused); i++) {
		Elf_Scn *section = elf_file_section(file, unused[i], &header);

		header.sh_type = SHT_NOBITS;
		if (section && !(keep_locations && startswith(unused[i], ".debug_loc")))
			gelf_update_shdr(section, &header);
	}
}

/* Reads the header of a compressed section itself, since libelf would read all the rest too. */
static uint64_t inflated_size(const struct elf_file *file, const char *name,
			      const GElf_Shdr *header)
{
	union {
		Elf32_Chdr narrow;
		Elf64_Chdr wide;
		char gnu[12]; /* "ZLIB", and the size with its high byte first */
	} h;
	uint64_t size;

	if (pread(file->fd, &h, sizeof(h), (off_t)header->sh_offset) != sizeof(h))
		return 0;
	if (header->sh_flags & SHF_COMPRESSED)
		return gelf_getclass(file->elf) == ELFCLASS32 ? h.narrow.ch_size : h.wide.ch_size;
	memcpy(&size, h.gnu + 4, sizeof(size));
	return strstr(name, ".zdebug") ? be64toh(size) : 0;
}

uint64_t elf_file_dwarf_size(const struct elf_file *file)
{
	uint64_t total = 0;
	GElf_Shdr header;

	for (Elf_Scn *scn = NULL; (scn = elf_nextscn(file->elf, scn));) {
		const char *name = elf_file_section_name(file, scn, &header);
		uint64_t inflated;

		if (!strstr(name, "debug"))
			continue;
		inflated = inflated_size(file, name, &header);
		if (__builtin_add_overflow(total, MAX(inflated, header.sh_size), &total))
			return UINT64_MAX;
	}
	return total;
}

struct build_id_text build_id_format(const struct file_id *id)
{
	struct build_id_text text = { "" };

	for (size_t i = 0; i < id->build_id_len; i++)
		snprintf(text.s + 2 * i, 3, "%02x", id->build_id[i]);
	return text;
}

/* Older versions of perf pad every id to 20 bytes with zeros. */
bool build_id_equal(const struct file_id *a, const struct file_id *b)
{
	for (size_t i = 0; i < BUILD_ID_MAX; i++)
		if ((i < a->build_id_len ? a->build_id[i] : 0) !=
		    (i < b->build_id_len ? b->build_id[i] : 0))
			return false;
	return a->build_id_len && b->build_id_len;
}
