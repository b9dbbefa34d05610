# SPDX-License-Identifier: MIT
proto_sources += files(
  'ds/cursor.c',
  'ds/dump_write.c',
  'ds/memory.c',
  'ds/pebs.c',
  'ds/refusal.c',
  'origins.c',
  'perf.c',
  'proc_text.c',
  'sideband.c',
)
