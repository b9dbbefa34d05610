# SPDX-License-Identifier: MIT
proto_sources += files(
  'predicate.c',
  'view.c',
  'where.c',
  'where_glob.c',
  'where_match.c',
)
