# SPDX-License-Identifier: MIT
proto_sources += files(
  'cgroup_names.c',
  'encode.c',
  'fields.c',
  'mem.c',
  'parse.c',
  'parse_control.c',
  'parse_quick.c',
  'parse_sample.c',
  'record.c',
  'scan.c',
)
