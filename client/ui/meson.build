# SPDX-License-Identifier: MIT
dsctl_deps += dependency('libzstd')
dsctl_sources += files(
  'diag.c',
  'grid.c',
  'interrupt.c',
  'output.c',
  'sheet.c',
)
