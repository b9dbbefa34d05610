# SPDX-License-Identifier: MIT
proto_sources += files(
  'balance.c',
  'stream.c',
  'task_announcer.c',
  'tasks.c',
  'wall_clock.c',
)
