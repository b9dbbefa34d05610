# SPDX-License-Identifier: MIT
proto_sources += files(
  'buf.c',
  'check.c',
  'cpuset.c',
  'error.c',
  'file.c',
  'json.c',
  'json_read.c',
  'table.c',
  'text.c',
  'units.c',
)
