# SPDX-License-Identifier: MIT
# dsctl links the same objects statically, so that it runs from wherever it is copied.
libdsd_objects = static_library('dsd-objects', 'client.c', 'record.c', 'stream.c',
  include_directories: client_includes, dependencies: proto, pic: true)
dsctl_deps += declare_dependency(link_with: libdsd_objects)

libdsd_map = meson.current_source_dir() / 'libdsd.map'
libdsd = shared_library('dsd', link_whole: libdsd_objects, dependencies: proto,
  link_args: '-Wl,--version-script=' + libdsd_map, link_depends: libdsd_map,
  version: '0.1.0', install: true)
libdsd_dep = declare_dependency(link_with: libdsd, include_directories: '.')

install_headers('dsd.h')
import('pkgconfig').generate(name: 'libdsd', description: 'Client of the dsd sampling daemon',
  libraries: ['-L${libdir}', '-ldsd'])
