# SPDX-License-Identifier: MIT
proto_sources += files(
  'balance.c',
  'herald.c',
  'stream.c',
  'tasks.c',
  'view.c',
)
