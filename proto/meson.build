# SPDX-License-Identifier: MIT
# Each folder adds to these.
proto_sources = []
proto_deps = [json_c]

subdir('base')
subdir('arch')
subdir('schema')
subdir('record')
subdir('filter')
subdir('spec')
subdir('pmu')
subdir('decode')
subdir('stream')
subdir('file')

proto_includes = include_directories('.')
proto = declare_dependency(
  link_with: static_library('proto', proto_sources, include_directories: proto_includes,
    dependencies: proto_deps, gnu_symbol_visibility: 'hidden', pic: true),
  include_directories: proto_includes,
  dependencies: proto_deps)

# The sanitizers have their own allocator, which also ends the program when it fails.
memory_source = get_option('b_sanitize') == 'none' ? files('base/memory.c') : []
