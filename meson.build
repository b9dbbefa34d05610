# SPDX-License-Identifier: MIT
project('dsd', 'c', version: '0.1.0', license: 'MIT', meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DDSD_VERSION="@0@"'.format(meson.project_version()),
  '-Wno-unused-parameter', '-Wno-missing-field-initializers',
  '-Wshadow', '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wformat=2', '-Wvla',
  cc.get_supported_arguments('-Wno-format-truncation'), '-fstack-protector-strong',
  language: 'c')

json_c = dependency('json-c')

subdir('proto')
subdir('daemon')
subdir('client')

dsd = executable('dsd', daemon_main, dependencies: daemon, install: true)
# Here, so that it lies beside dsctl. Programs load it, so no sanitizer may be in it.
heap_library = shared_module('dsd-heap', preload_sources,
  include_directories: [client_includes, 'proto'], c_args: preload_c_args,
  link_args: preload_link_args, gnu_symbol_visibility: 'hidden',
  override_options: ['b_sanitize=none', 'b_coverage=false', 'optimization=2'],
  install: true, install_dir: preload_folder)
dsctl = executable('dsctl', dsctl_sources + memory_source, include_directories: client_includes,
  dependencies: dsctl_deps, link_depends: heap_library, install: true)

subdir('systemd')
subdir('man')
if get_option('tests')
  subdir('examples')
  subdir('tests')
endif
