# SPDX-License-Identifier: MIT
proto_deps += dependency('libzstd')
proto_sources += files(
  'build_ids.c',
  'byte_reader.c',
  'dump.c',
  'perf/cgroups.c',
  'perf/deferred.c',
  'perf/events.c',
  'perf/features.c',
  'perf/file.c',
  'perf/head.c',
  'perf/order.c',
  'perf/scan.c',
  'perf/send.c',
  'perf/trace.c',
  'reader.c',
  'recording.c',
)
