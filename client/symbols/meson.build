# SPDX-License-Identifier: MIT
symbols_deps = [
  proto,
  dependency('libdw'),
  dependency('libelf'),
  dependency('zlib'),
  dependency('libzstd'),
  dependency('liblzma'),
  dependency('dl'),
  # Its header only: the library is loaded when DEBUGINFOD_URLS is set.
  dependency('libdebuginfod').partial_dependency(compile_args: true, includes: true),
  cc.find_library('iberty', has_headers: 'libiberty/demangle.h'),
  cc.find_library('Zydis', has_headers: 'Zydis/Zydis.h'),
]

symbols_sources = files(
  'binary.c',
  'breakpoint.c',
  'code.c',
  'compressed.c',
  'data.c',
  'debuginfo.c',
  'elf_file.c',
  'go.c',
  'jit.c',
  'kallsyms.c',
  'layout.c',
  'layout_path.c',
  'locate.c',
  'plt.c',
  'space.c',
  'split.c',
  'store.c',
  'symbols.c',
  'symfs.c',
  'symtab.c',
  'type_index.c',
  'types/catalog.c',
  'types/contents.c',
  'types/flow.c',
  'types/hints.c',
  'types/instruction.c',
  'types/route.c',
  'types/state.c',
  'types/step.c',
  'types/types.c',
  'types/value.c',
  'types/walk.c',
)

symbols = declare_dependency(
  link_with: static_library('symbols', symbols_sources, include_directories: '..',
    dependencies: symbols_deps),
  include_directories: '..',
  dependencies: symbols_deps)
dsctl_deps += symbols
