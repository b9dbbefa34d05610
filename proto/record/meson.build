# SPDX-License-Identifier: MIT
proto_sources += files(
  'encode.c',
  'fields.c',
  'mem.c',
  'parse.c',
  'parse_control.c',
  'parse_sample.c',
  'record.c',
  'scan.c',
)
