# SPDX-License-Identifier: MIT
project('dsd', 'c', version: '0.2.0', license: 'MIT', meson_version: '>=0.61',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DDSD_VERSION="@0@"'.format(meson.project_version()),
  '-Wno-unused-parameter', '-Wno-missing-field-initializers',
  '-Wshadow', '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wformat=2', '-Wvla',
  cc.get_supported_arguments('-Wno-format-truncation'), '-fstack-protector-strong',
  language: 'c')

is_x86 = host_machine.cpu_family() == 'x86_64'
if not is_x86
  add_project_arguments('-fsigned-char', language: 'c')
endif

json_c = dependency('json-c', version: '>=0.14')
if json_c.version().version_compare('<0.15')
  add_project_arguments('-Djson_object_new_array_ext(n)=json_object_new_array()', language: 'c')
endif

zydis = cc.find_library('Zydis', has_headers: 'Zydis/Zydis.h', required: get_option('zydis'))
if zydis.found() and not cc.has_function('ZydisDecoderDecodeFull', dependencies: zydis)
  assert(not get_option('zydis').enabled(), 'dsd needs Zydis 4 or later')
  zydis = dependency('', required: false)
endif
summary('Types and members of data', zydis.found() ? 'yes' : 'no, since it takes Zydis 4')
summary('Allocation sites, DWARF stacks and registers', is_x86 ? 'yes' : 'no, only on x86-64')

subdir('proto')
subdir('daemon')
subdir('client')

dsd = executable('dsd', daemon_main, dependencies: daemon, install: true)
heap_library = []
if is_x86
  # Here, so that it lies beside dsctl. Programs load it, so no sanitizer may be in it.
  heap_library = shared_module('dsd-heap', preload_sources,
    include_directories: [client_includes, 'proto'], c_args: preload_c_args,
    link_args: preload_link_args, gnu_symbol_visibility: 'hidden',
    override_options: ['b_sanitize=none', 'b_coverage=false', 'optimization=2'],
    install: true, install_dir: preload_folder)
endif
dsctl = executable('dsctl', dsctl_sources + memory_source, include_directories: client_includes,
  dependencies: dsctl_deps, link_depends: heap_library, install: true)

subdir('systemd')
subdir('man')
if get_option('tests')
  subdir('examples')
endif
if get_option('tests') and is_x86
  subdir('tests')
endif
