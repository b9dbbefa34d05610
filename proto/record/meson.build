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
  'where.c',
  'where_glob.c',
  'where_match.c',
  'where_test.c',
)
