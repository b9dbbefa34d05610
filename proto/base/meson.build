# SPDX-License-Identifier: MIT
proto_sources += files(
  'base64.c',
  'buf.c',
  'check.c',
  'cpuset.c',
  'error.c',
  'file.c',
  'json.c',
  'span_tree.c',
  'table.c',
  'text.c',
  'units.c',
)
