# SPDX-License-Identifier: MIT
dsctl_sources += files(
  'command.c',
  'exec_stop.c',
  'input.c',
  'live.c',
  'read_ahead.c',
  'rpc.c',
  'stages/build_ids.c',
  'stages/filter.c',
  'stages/symbols.c',
  'stages/tasks.c',
  'stages/warnings.c',
)
