# SPDX-License-Identifier: MIT
proto_sources += files(
  'encode.c',
  'fields.c',
  'mem.c',
  'record.c',
  'where.c',
  'where_glob.c',
  'where_match.c',
  'where_test.c',
)
