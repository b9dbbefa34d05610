# SPDX-License-Identifier: MIT
dsctl_deps += dependency('libzstd')
dsctl_sources += files(
  'args.c',
  'checks.c',
  'command.c',
  'control.c',
  'decode.c',
  'diag.c',
  'doctor.c',
  'events.c',
  'grid.c',
  'help.c',
  'input.c',
  'interrupt.c',
  'live.c',
  'main.c',
  'narrator.c',
  'output.c',
  'record.c',
  'relay.c',
  'rpc.c',
  'status.c',
)
