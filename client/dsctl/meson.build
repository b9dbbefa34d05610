# SPDX-License-Identifier: MIT
dsctl_deps += dependency('libzstd')
dsctl_sources += files(
  'args.c',
  'diag.c',
  'grid.c',
  'help.c',
  'main.c',
  'output.c',
)
