# SPDX-License-Identifier: MIT
dsctl_deps += [dependency('libprotobuf-c'), dependency('zlib')]
dsctl_sources += files(
  'export.c',
  'flame.c',
  'folded.c',
  'heat.c',
  'html.c',
  'latencies.c',
  'perf.c',
  'perf_file.c',
  'perfdata_tmp.c',
  'pprof.c',
  'series.c',
  'stack_names.c',
  'stacks.c',
)

dsctl_sources += custom_target(input: 'pprof.proto', output: ['pprof.pb-c.c', 'pprof.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@',
    '@INPUT@'])

foreach part : ['page.css', 'page.html', 'page.js']
  dsctl_sources += custom_target(input: 'page' / part, output: part + '.inc',
    command: [embed, '@INPUT@', '@OUTPUT@'])
endforeach
