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
dsctl = executable('dsctl', dsctl_sources, include_directories: client_includes,
  dependencies: dsctl_deps, install: true)

subdir('systemd')
subdir('man')
if get_option('tests')
  subdir('examples')
  subdir('tests')
endif
