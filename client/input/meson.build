# SPDX-License-Identifier: MIT
dsctl_sources += files(
  'command.c',
  'exec_stop.c',
  'input.c',
  'live.c',
  'rpc.c',
  'symbolizer.c',
  'warnings.c',
)
