# SPDX-License-Identifier: MIT
proto_sources += files(
  'balance.c',
  'mappings.c',
  'snapshot.c',
  'stream.c',
  'task_announcer.c',
  'tasks.c',
  'wall_clock.c',
  'window_losses.c',
)
