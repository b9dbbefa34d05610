# SPDX-License-Identifier: MIT
dsctl_deps += dependency('libzstd')
dsctl_sources += files(
  'date.c',
  'diag.c',
  'interrupt.c',
  'output.c',
  'sheet.c',
  'shorten.c',
  'units.c',
)
