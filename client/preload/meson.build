# SPDX-License-Identifier: MIT
preload_program_source = files('program.c')
preload_cfi_source = files('cfi.c')
preload_sources = preload_program_source + preload_cfi_source + files(
  'exec.c', 'hooks.c', 'mlockall.c', 'operators.c', 'unwind.c', 'writer.c')
preload_c_args = ['-fno-plt', '-fno-stack-protector', '-fno-builtin-malloc', '-fno-sanitize=all']
# A program is to load no library for this one's sake, and to see none of libgcc's names in it.
preload_link_args = ['-static-libgcc', '-Wl,--exclude-libs,ALL', '-Wl,-z,now', '-fno-sanitize=all']
# operators.c takes the addresses of its own functions, and writes to the page of their symbols.
preload_link_args += ['-Wl,-Bsymbolic-functions', '-Wl,-z,separate-code']

preload_folder = get_option('prefix') / get_option('libdir') / 'dsd'
preload_from_bindir = get_option('libdir') / 'dsd'
foreach part : get_option('bindir').split('/')
  preload_from_bindir = '..' / preload_from_bindir
endforeach
configure_file(output: 'folders.h', configuration: {
  'PRELOAD_FOLDER': '"@0@"'.format(preload_folder),
  'PRELOAD_FROM_BINDIR': '"@0@"'.format(preload_from_bindir),
})
