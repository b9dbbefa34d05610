/* SPDX-License-Identifier: MIT */
#include "symbols/compressed.h"

#include <libdeflate.h>
#include <lzma.h>
#include <sys/mman.h>
#include <zstd.h>

#include "base/file.h"

#define COMPRESS_ZSTD 2 /* ELFCOMPRESS_ZSTD, which glibc names since 2.37 */

static bool decompress(uint32_t type, void *to, size_t size, const void *from, size_t len)
{
	struct libdeflate_decompressor *zlib;
	bool whole;

	if (type != ELFCOMPRESS_ZLIB)
		return type == COMPRESS_ZSTD && ZSTD_decompress(to, size, from, len) == size;
	zlib = libdeflate_alloc_decompressor();
	whole = libdeflate_zlib_decompress(zlib, from, len, to, size, NULL) == LIBDEFLATE_SUCCESS;
	libdeflate_free_decompressor(zlib);
	return whole;
}

/* libelf keeps what it has read until the file is closed, but the pages need not stay. */
static void discard_pages(char *data, size_t size)
{
	const size_t page = (size_t)getpagesize(), skip = -(uintptr_t)data % page;

	if (size > skip)
		madvise(data + skip, (size - skip) / page * page, MADV_DONTNEED);
}

/* elfutils takes over twice as long for zlib, and reads zstd only in some builds since 0.189. */
static int inflate_section(struct elf_file *file, Elf_Scn *section, GElf_Shdr *header)
{
	const size_t skip = gelf_fsize(file->elf, ELF_T_CHDR, 1, EV_CURRENT);
	Elf_Data *data = elf_getdata(section, NULL), *raw = elf_rawdata(section, NULL);
	CLEANUP(freep) char *plain = NULL;
	GElf_Chdr compression;

	if (!data || !raw || !gelf_getchdr(section, &compression))
		return -ENOEXEC;
	plain = malloc(compression.ch_size + 1);
	array_grow(&file->inflated, file->n_inflated);
	if (!decompress(compression.ch_type, plain, compression.ch_size, (char *)data->d_buf + skip,
			data->d_size - skip))
		return -ENOEXEC;

	discard_pages(data->d_buf, data->d_size);
	data->d_buf = raw->d_buf = file->inflated[file->n_inflated++] = STEAL(plain);
	data->d_size = raw->d_size = compression.ch_size;
	data->d_type = ELF_T_BYTE;
	header->sh_flags &= ~(uint64_t)SHF_COMPRESSED;
	gelf_update_shdr(section, header);
	return 0;
}

int elf_file_inflate_dwarf(struct elf_file *file)
{
	GElf_Shdr header;
	int r = 0;

	for (Elf_Scn *section = NULL; r == 0 && (section = elf_nextscn(file->elf, section));)
		if (strstr(elf_file_section_name(file, section, &header), "debug") &&
		    (header.sh_flags & SHF_COMPRESSED))
			r = inflate_section(file, section, &header);
	return r;
}

static int inflate_xz(const Elf_Data *data, int fd)
{
	CLEANUP(lzma_end) lzma_stream stream = { .next_in = data->d_buf, .avail_in = data->d_size };
	lzma_ret state = lzma_stream_decoder(&stream, SECTION_BYTES_MAX, 0);
	uint8_t block[64 * KIB];
	int r = 0;

	while (r == 0 && state == LZMA_OK) {
		stream.next_out = block;
		stream.avail_out = sizeof(block);
		state = lzma_code(&stream, LZMA_FINISH);
		r = stream.total_out > SECTION_BYTES_MAX
			    ? -EFBIG
			    : file_write_all(fd, block, sizeof(block) - stream.avail_out);
	}
	return r ?: state == LZMA_STREAM_END ? 0 : -ENOEXEC;
}

int elf_file_open_minidebug(struct elf_file *ret, const struct elf_file *file)
{
	const Elf_Data *data = section_data(elf_file_section(file, ".gnu_debugdata", NULL));
	CLEANUP(closep) int fd = -1;
	int r;

	if (!data)
		return -ENOENT;
	fd = memfd_create("minidebug", MFD_CLOEXEC);
	r = fd < 0 ? -errno : inflate_xz(data, fd);
	if (r == 0)
		r = elf_file_adopt(ret, STEAL_FD(fd));
	if (r == 0)
		ret->omits_exports = true;
	return r;
}
