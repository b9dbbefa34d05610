# SPDX-License-Identifier: MIT
proto_sources += files(
  'encode.c',
  'fields.c',
  'mem.c',
  'record.c',
)
