# SPDX-License-Identifier: MIT
proto_sources += files(
  'cursor.c',
  'dump_read.c',
  'dump_write.c',
  'memory.c',
  'pebs.c',
  'refusal.c',
)
